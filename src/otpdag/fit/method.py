"""A method names a recipe of settings and parts, and the user's changes to it. Each model lists its recipes."""

import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import takewhile
from typing import Any

from otpdag.errors import InputError, check_whole, unknown
from otpdag.fit.learner import Learner
from otpdag.fit.settings import PARTS, Settings, describe, simplified
from otpdag.revisions import method_revision

_FIELDS = [each.name for each in fields(Settings) if each.compare]
_ALWAYS_RECORDED = list(takewhile(lambda name: name not in PARTS, _FIELDS))


@dataclass(frozen=True)
class Recipe:
    build: Callable[[Any, Settings], Learner]  # from the estimator's problem
    defaults: Settings
    fixed: Collection[str] = ()  # parts that the others depend on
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
    """`choices` are parts and settings, which replace the defaults of the recipe for every model.

    Under a `name` of its own, a changed method has its own rows in the tables. Raise `revision` after changing
    the code behind it, and its cells are run again.
    """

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
        """Its own, among those of an estimator; None if it cannot fit that model."""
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
        """What a record keeps. The revision stands for the default parts."""
        defaults = recipe.under(settings.reading)
        changed = [name for name in _FIELDS if getattr(settings, name) != getattr(defaults, name)]
        values = {name: describe(getattr(settings, name)) for name in _ALWAYS_RECORDED + changed}
        pinned = [name for name in recipe.adaptive if name in settings.given and name not in changed]
        return {"name": self.name} | values | ({"pinned": " ".join(pinned)} if pinned else {})


class OTP(Method):
    """The fastest fit where a posterior is tractable. Outside images, its last steps equal EM's."""

    built_in = "otp"


class AmortisedOTP(Method):
    """A network is the backward map, Adam takes every step, and the push-forward term works to the last one."""

    built_in = "otp_amortised"


class PaperOTP(Method):
    """The recipe that made the published numbers, never tuned.

    The authors' released code wins a conflict with their text, unless reading="text".
    """

    built_in = "otp_paper"


class ByName(Method):
    """The recipe that an estimator lists under `recipe`, such as "batch_em", "svi", "map" or "vqvae"."""

    def __init__(self, recipe: str, name: str | None = None, revision: int | None = None, **choices: Any) -> None:
        self.built_in = recipe
        super().__init__(name, revision, **choices)
