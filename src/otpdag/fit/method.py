"""Methods and recipes.

A recipe is how one method fits one kind of model: its default settings, and a function that builds its module. A method
object names a recipe, and holds the user's changes to it.
"""

import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import takewhile
from typing import Any

from otpdag.errors import InputError, check_whole, unknown
from otpdag.fit.learner import Learner
from otpdag.fit.settings import PARTS, Settings, describe, simplified
from otpdag.revisions import method_revision

_FIELDS = [setting.name for setting in fields(Settings) if setting.compare]
_ALWAYS_RECORDED = list(takewhile(lambda name: name not in PARTS, _FIELDS))


@dataclass(frozen=True)
class Recipe:
    build: Callable[[Any, Settings], Learner]  # makes the module from the estimator's problem
    defaults: Settings
    fixed: Collection[str] = ()  # parts that the user may not replace, since the others depend on them
    automatic: Collection[str] = ()  # settings whose default, None here, comes from the data
    adaptive: Collection[str] = ()  # settings whose default the fit may change, unless the user has set them
    least_epsilon: float = 0.0
    text: Mapping[str, Any] = field(default_factory=dict)  # the defaults under reading="text"

    def under(self, reading: str | None) -> Settings:
        return replace(self.defaults, **self.text) if reading == "text" else self.defaults

    def module(self, problem: Any, settings: Settings) -> Learner:
        module, usual = self.build(problem, settings), self.under(settings.reading)
        module.problem = problem
        module.usual_steps = (usual.epochs or 0) * module.batches.per_epoch or usual.max_steps or module.usual_steps
        return module


class Method:
    """The base class of methods. Its arguments are those of `OTP`."""

    built_in: str  # its key in an estimator's `recipes`

    def __init__(self, name: str | None = None, revision: int | None = None, **choices: Any) -> None:
        self.name, self.choices = name or self.built_in, choices
        self.revision = revision
        check_whole("revision", 1 if revision is None else revision)
        for key in choices.keys() - set(_FIELDS):
            raise unknown("setting", key, _FIELDS)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def __str__(self) -> str:
        return self.name

    def recipe(self, recipes: Mapping[str, Recipe]) -> Recipe | None:
        """This method's recipe among those of an estimator, or None if it cannot fit that model."""
        return recipes.get(self.built_in)

    def settings(self, recipe: Recipe, overrides: Mapping[str, Any]) -> Settings:
        """The recipe's defaults, changed by the method's choices and then by each override that is not None."""
        pairs = (*self.choices.items(), *overrides.items())
        given = {name: simplified(name, value) for name, value in pairs if value is not None}
        defaults = recipe.under(given.get("reading"))
        for name, value in given.items():
            default = getattr(defaults, name)
            if default is None and name not in ("max_steps", "epochs", *recipe.automatic):
                raise InputError(f"Method {self.name!r} has no setting {name!r}; leave it unset.")
            if name in recipe.fixed and value != default:
                raise InputError(
                    f"Method {self.name!r} works only with {name}={default!r} here, not {describe(value)!r}. "
                    "Method 'otp_amortised' takes others."
                )
            if name in PARTS and value != default and not callable(value) and str(value) not in PARTS[name]:
                raise InputError(f"{unknown(name, value, PARTS[name])} A callable of your own works too.")
        settings = replace(defaults, **given, given=frozenset(given))
        settings = settings.adapted(max_steps=None) if "epochs" in given else settings
        return (
            replace(settings, epsilon=max(given["epsilon"], recipe.least_epsilon)) if "epsilon" in given else settings
        )

    def caution(self) -> None:
        """Say what a user should know before trusting this method on data of their own."""
        if self.built_in == "otp_paper":
            warnings.warn(
                "otp_paper is the paper's recipe, untuned, and is for checking the paper. Its objective rewards "
                "reconstruction alone, so spreads come out far too small, and other estimates are biased. For your own "
                "data, use otp or otp_amortised.",
                stacklevel=4,
            )

    def revision_for(self, task: str, data: str = "") -> int:
        return self.revision or method_revision(self.built_in, task, data)

    def summary(self, recipe: Recipe, settings: Settings) -> dict[str, Any]:
        """The settings that a run's record keeps. Default parts are left out, since the revision identifies them."""
        defaults = recipe.under(settings.reading)
        changed = [name for name in _FIELDS if getattr(settings, name) != getattr(defaults, name)]
        values = {name: describe(getattr(settings, name)) for name in _ALWAYS_RECORDED + changed}
        pinned = [name for name in recipe.adaptive if name in settings.given and name not in changed]
        return {"name": self.name} | values | ({"pinned": " ".join(pinned)} if pinned else {})


class OTP(Method):
    """The default method, "otp". It computes the backward map exactly where it can, and then trains no network.

    For topics, HMMs and graphs, its final steps are those of EM.

    Parameters
    ----------
    name : str, optional
        The name in records and tables. Give a changed method a name of its own, so that it gets its own rows.
    revision : int, optional
        Raise it after changing the code of your own parts, so that a sweep repeats this method's runs.
    **choices
        Settings and parts, such as `eta` or `divergence`, that replace the method's defaults for every model.

    Examples
    --------
    >>> from otpdag import PoissonHMM
    >>> from otpdag.methods import OTP
    >>> method = OTP("two_starts", n_init=2)
    >>> model = PoissonHMM(2, method=method, random_state=0).fit([2] * 30 + [20] * 30)
    >>> sorted(model.lambdas_.round().ravel().tolist())
    [2.0, 20.0]
    """

    built_in = "otp"


class AmortisedOTP(Method):
    """The method "otp_amortised", which is the paper's algorithm with a few repairs.

    A network is the backward map, every step is a gradient step, and the push-forward term acts until the last one.

    Parameters
    ----------
    name : str, optional
        The name in records and tables. Give a changed method a name of its own, so that it gets its own rows.
    revision : int, optional
        Raise it after changing the code of your own parts, so that a sweep repeats this method's runs.
    **choices
        Settings and parts, such as `eta` or `divergence`, that replace the method's defaults for every model.

    Examples
    --------
    >>> from otpdag import PoissonHMM
    >>> from otpdag.methods import AmortisedOTP
    >>> method = AmortisedOTP("with_mmd", divergence="mmd", eta=2.0)
    >>> PoissonHMM(2, method=method)
    PoissonHMM(method=AmortisedOTP('with_mmd'), n_components=2)
    """

    built_in = "otp_amortised"


class PaperOTP(Method):
    """The method "otp_paper", which is the recipe behind the published numbers, without any tuning.

    Where the authors' released code differs from their text, it follows the code, unless `reading="text"`.

    Parameters
    ----------
    name : str, optional
        The name in records and tables. Give a changed method a name of its own, so that it gets its own rows.
    revision : int, optional
        Raise it after changing the code of your own parts, so that a sweep repeats this method's runs.
    **choices
        Settings and parts, such as `eta` or `divergence`, that replace the method's defaults for every model.

    Examples
    --------
    >>> from otpdag import PoissonHMM
    >>> from otpdag.methods import PaperOTP
    >>> PoissonHMM(4, method=PaperOTP("as_written", reading="text"))
    PoissonHMM(method=PaperOTP('as_written'))
    """

    built_in = "otp_paper"


class ByName(Method):
    """Any method that an estimator lists in its `recipes`, such as a built-in baseline.

    Parameters
    ----------
    recipe : str
        The built-in name, such as "batch_em", "svi", "map" or "vqvae".
    name : str, optional
        The name in records and tables. Give a changed method a name of its own, so that it gets its own rows.
    revision : int, optional
        Raise it after changing the code of your own parts, so that a sweep repeats this method's runs.
    **choices
        Settings and parts, such as `eta` or `divergence`, that replace the method's defaults for every model.

    Examples
    --------
    >>> from otpdag import PoissonHMM
    >>> from otpdag.methods import ByName
    >>> method = ByName("batch_em", "em_one_start", n_init=1)
    >>> model = PoissonHMM(2, method=method, random_state=0).fit([2] * 30 + [20] * 30)
    >>> sorted(model.lambdas_.round().ravel().tolist())
    [2.0, 20.0]
    """

    def __init__(self, recipe: str, name: str | None = None, revision: int | None = None, **choices: Any) -> None:
        self.built_in = recipe
        super().__init__(name, revision, **choices)
