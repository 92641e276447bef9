"""`PyroModel`, the public estimator for a model that is written as a Pyro program."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted

from otpdag.core.networks import NETWORKS
from otpdag.core.seeding import seeded
from otpdag.errors import InputError, check_whole
from otpdag.fit.batches import Batches
from otpdag.fit.estimator import Estimator, documented, draw_seed, to_arrays, to_tensors
from otpdag.fit.learner import Learner
from otpdag.fit.loop import torch_device
from otpdag.fit.method import Method, Recipe
from otpdag.forward.goodness import Check
from otpdag.programs import answers
from otpdag.programs.backward import AutomaticMap
from otpdag.programs.layout import Hidden, Layout, Rows, inspect_program
from otpdag.programs.model import Program
from otpdag.programs.modules import RECIPES, Problem, ProgramModule


@documented
@dataclass(eq=False, repr=False)
class PyroModel(Estimator):
    """Any Pyro program, fitted with a backward map that is built from its sites.

    Fitting changes neither Pyro's parameter store nor the program's own networks.

    Parameters
    ----------
    model : callable
        A Pyro program with a plate over the data. Each of its arguments has a row for each datum.
    guide : callable, optional
        A Pyro guide with the same arguments. It replaces the automatic backward map, and cannot be combined with
        `backward`.
    method : str or Method, default="otp_amortised"
        "otp_amortised" minimises the paper's objective. "svi" maximises the ELBO, with the same backward map.
    batch_size : int, optional
        The number of rows in one step. A program that has a Markov chain, or that cannot run on a subset of its rows,
        always takes all of them.
    epsilon : float, optional
        ε, the weight of the information term. It is 1 by default, and 0 in the paper.
    polish : bool, optional
        Whether the later steps set η = 0 and maximise an importance-weighted bound on the likelihood. That needs ε = 1
        and the log-likelihood cost, and is then the default.

    Attributes
    ----------
    parameters_ : dict of str to ndarray
        The constrained value of each `pyro.param`, by its name.
    solver_ : str
        The algorithm that ran.

    Examples
    --------
    >>> import pyro, pyro.distributions as dist, torch
    >>> from otpdag import PyroModel
    >>> def model(x):
    ...     mean = pyro.param("mean", torch.tensor(0.0))
    ...     with pyro.plate("rows", len(x)):
    ...         pyro.sample("x", dist.Normal(mean, 1.0), obs=x)
    >>> fit = PyroModel(model, max_steps=200, n_init=1, random_state=0).fit(torch.linspace(2, 4, 100))
    >>> round(float(fit.parameters_["mean"]), 1)
    3.0
    """

    model: Any = None
    _: KW_ONLY
    guide: Any = None
    method: str | Method = "otp_amortised"

    def recipes(self) -> Mapping[str, Recipe]:
        return RECIPES

    def fit(self, *data: Any) -> Self:
        """Learn the program's parameters and its backward map.

        Parameters
        ----------
        *data : tensors, arrays or data frames
            The program's arguments, each with a row for each datum.

        Returns
        -------
        PyroModel
            This estimator, fitted.
        """
        return self._fit(data, None)

    def prepare(self, *data: Any, validation: Any = None) -> tuple[Learner, Batches]:
        """A LightningModule and its DataModule, for your own Trainer. Give the trained module to `adopt`."""
        return self._prepare(data, validation)

    def infer(self, *data: Any, n_draws: int = 256) -> dict[str, pd.DataFrame]:
        """Estimate the posterior of each hidden site.

        Parameters
        ----------
        *data : tensors, arrays or data frames
            The program's arguments, each with a row for each datum.
        n_draws : int, default=256
            The number of draws from the backward map.

        Returns
        -------
        dict of str to pandas.DataFrame
            For a discrete site, the probability of each state, and for a continuous one, a "mean" and an "sd". A frame
            has a row for each datum. For a site outside the data's plate, it has a row for each element of the site.
        """
        return self._answer(answers.posteriors, data, 0, n_draws)

    def score(self, *data: Any, n_draws: int = 256) -> float:
        """Estimate the mean log-likelihood of a row, by importance sampling.

        Parameters
        ----------
        *data : tensors, arrays or data frames
            The program's arguments, each with a row for each datum.
        n_draws : int, default=256
            The number of draws from the backward map.

        Returns
        -------
        float
            A lower bound in expectation, which tightens as `n_draws` grows.
        """
        return self._answer(answers.log_likelihood, data, 0, n_draws)

    def sample(self, *data: Any, random_state: Any = None) -> dict[str, np.ndarray]:
        """Draw every site, including the observed ones. The data give the number of rows and any covariates.

        Parameters
        ----------
        *data : tensors, arrays or data frames
            The program's arguments, each with a row for each datum.
        random_state : int or numpy.random.Generator, optional
            By default, the estimator's own.

        Returns
        -------
        dict of str to ndarray
            The value of each site, by its name.
        """
        seed = draw_seed(self.random_state if random_state is None else random_state)
        return to_arrays(self._answer(answers.simulate, data, seed))

    def check(self, *data: Any, n_simulations: int = 199) -> Check:
        """Test whether the data could have come from the fitted model.

        The simulated data sets are not fitted again, so the test is lenient on the rows that the model was fitted to.

        Parameters
        ----------
        *data : tensors, arrays or data frames
            The program's arguments, each with a row for each datum.
        n_simulations : int, default=199
            The number of simulated data sets with which the data are compared.

        Returns
        -------
        Check
            It has the test's `p_value`, the columns that fit `worst`, and `plot(path)`.
        """
        return self._answer(answers.check, data, 0, n_simulations)

    @torch.no_grad()
    def _answer(self, question: Any, data: Any, seed: int, *counts: int) -> Any:
        check_is_fitted(self)
        device = torch_device(self.device)
        rows, backward = Rows(data).to(device), self._backward.to(device)
        for count in counts:
            check_whole("The number of draws", count)
        if rows[:1].table().numel() != backward.layout.n_columns:
            raise InputError("The arguments must have the columns that they had in the fit.")
        values = {name: torch.tensor(value, device=device) for name, value in self._values.items()}
        with seeded(seed, device):
            return question(Program((self.model, self.guide), backward, values), rows, *counts)

    def _problem(self, seed: int, *given: Any) -> Problem:
        if not callable(self.model):
            raise InputError("PyroModel takes a Pyro model: a function of the data.")
        code, rows = (self.model, self.guide), Rows(given[0])
        return Problem(code, *inspect_program(*code, rows), rows, given[1] and Rows(given[1]), seed)

    def _adopt(self, module: ProgramModule) -> None:
        start = module.model
        values = {name: value.clone() for name, value in start.values(start.point()).items()}
        self._keep(start.backward_map, to_arrays(values))

    def _keep(self, backward: AutomaticMap, values: dict[str, np.ndarray]) -> None:
        self._backward, self._values = deepcopy(backward), values
        hidden = backward.layout.hidden
        self.parameters_ = {name: values[name] for name in values if name.removesuffix(" scale") not in hidden}

    def _baseline_arguments(self, *_: Any) -> Any:
        raise InputError("PyroModel takes no Baseline.")

    _borrow = _baseline_arguments  # type: ignore[assignment]

    def _stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        code = {"model": None, "guide": self.guide and "guide", "fit": asdict(self._backward.layout)}
        arrays = {f"={name}": value for name, value in self._values.items()}
        return self._arguments() | code, arrays | to_arrays(self._backward.state_dict())

    @classmethod
    def _restored(cls, params: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        layout, make_network = Layout(**params.pop("fit")), NETWORKS.get(params["backward"], params["backward"])
        if not params["model"] or str in (type(params["guide"]), type(make_network)):
            raise InputError("A file holds no code. Give `load` the model=, and any guide= or backward=, of the fit.")
        layout.hidden = {name: Hidden(*site) for name, site in layout.hidden.items()}
        values = {name[1:]: arrays.pop(name) for name in [*arrays] if name[0] == "="}
        with seeded(0):
            (backward := AutomaticMap(layout, make_network)).load_state_dict(to_tensors(arrays))
        (estimator := cls(**params))._keep(backward, values)
        return estimator
