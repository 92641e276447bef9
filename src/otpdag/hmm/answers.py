"""Filtering, forecasts and readable parameters of a fitted HMM, and its likelihood for standard errors."""

from copy import deepcopy
from functools import partial

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from otpdag.core.costs import log_loss
from otpdag.core.coupling import expected_cost
from otpdag.core.families.base import Variable
from otpdag.core.families.coefficients import coefficients
from otpdag.core.families.table import Table
from otpdag.core.model import EXACT
from otpdag.fit.curvature import Likelihood, Reading
from otpdag.hmm import recursions
from otpdag.hmm.emissions import Emission
from otpdag.hmm.layout import Layout
from otpdag.hmm.model import Chain, HiddenMarkovModel
from otpdag.hmm.otp import PathCoupling
from otpdag.hmm.sequences import Sequences

# The scores of a long series are summed into this many bins, which bounds the memory of the test of identifiability. It
# must exceed the number of parameters.
_MOST_TERMS = 5000


@torch.no_grad()
def filtered(model: HiddenMarkovModel, sequences: Sequences) -> Tensor:
    """log p(zₜ, x₁..xₜ), (T, K)."""
    trellis = model.trellis(sequences)
    return recursions.predictions(*trellis) + trellis[2]


@torch.no_grad()
def forecast(model: HiddenMarkovModel, last: Tensor, drivers: Tensor, regressors: Tensor) -> pd.DataFrame:
    """Forecast from the state probabilities `last`, one step for each row of standardised covariates and regressors."""
    states, chain = [last], model.mechanisms["Z"]
    for log_moves in chain.driven(drivers):
        states.append(states[-1] @ log_moves[:-1].exp())
    plan = torch.stack(states[1:])
    columns = {("state", state): probabilities for state, probabilities in enumerate(plan.T)}
    for emission, table in model.emitters():
        means, spreads = _moments(emission, table, plan, regressors)
        if emission.family.support == "labels":
            columns |= {
                (emission.name, label): probabilities
                for label, probabilities in zip(emission.variables[0].labels, means.T, strict=True)
            }
            continue
        for name, mean, spread in zip(emission.columns, means.T, spreads.T, strict=True):
            columns |= {(name, "mean"): mean, (name, "sd"): spread}
    return pd.DataFrame(
        {key: values.numpy() for key, values in columns.items()}, pd.RangeIndex(1, len(states), name="step")
    )


def _moments(emission: Emission, table: Table, plan: Tensor, regressors: Tensor) -> tuple[Tensor, Tensor]:
    states = torch.arange(plan.shape[1])
    if not emission.regressors:
        return emission.family.moments(plan, table(states))
    steps = zip(plan, regressors[:, emission.places], strict=True)
    means, spreads = zip(
        *(emission.family.moments(shares[None], table(states, *row)) for shares, row in steps), strict=True
    )
    return torch.cat(means), torch.cat(spreads)


def readings(model: HiddenMarkovModel, covariates: dict[str, Variable], standardised: bool = False) -> list[Reading]:
    """The tables of `parameters_`, in the user's units even if the model is `standardised`."""
    chain, link = model.mechanisms["Z"], "identity" if covariates else "logit"

    def start() -> pd.DataFrame:
        return pd.DataFrame(chain.log_probabilities()[-1:].exp().detach().numpy())

    def emitted(emission: Emission, table: Table) -> pd.DataFrame:
        if standardised:
            emission.rescale(table := deepcopy(table), to_users=True)
        return emission.readable(table)

    return [
        Reading("start", [chain], start, lambda frame: ["logit"] * frame.shape[1]),
        Reading("transition", [chain], partial(_transitions, chain, covariates), lambda frame: [link] * frame.shape[1]),
        *(
            Reading(emission.name, [table], partial(emitted, emission, table), emission.links)
            for emission, table in model.emitters()
        ),
    ]


def _transitions(chain: Chain, covariates: dict[str, Variable]) -> pd.DataFrame:
    """Probabilities or, with covariates, a linear model of the log-odds against moving to state 0."""
    logits = chain.log_probabilities()[:-1].detach()
    if chain.slopes is None:
        return pd.DataFrame(logits.exp().numpy()).add_prefix("to ").rename_axis("state")
    targets = [f"to {state}" for state in range(len(logits))]
    return coefficients(logits, chain.slopes[:-1], covariates, targets).rename_axis("state")


def likelihood(model: HiddenMarkovModel, sequences: Sequences, layout: Layout, smoothing: float) -> Likelihood:
    """The likelihood of a model and data in the user's units. It converts the model to standardised units in place."""
    n_steps, coupling = len(sequences.values), PathCoupling(len(model.mechanisms["Z"].natural) - 1)
    sequences = layout.standardised(sequences)
    for emission, table in model.emitters():
        emission.rescale(table, to_users=False)
    for _, table in model.mechanisms.items():
        table.pseudo_count *= 1 / n_steps

    def backward() -> None:
        for name, atoms in coupling(model, sequences, EXACT).atoms.items():
            if (cost := expected_cost(atoms, model.mechanisms[name](*atoms.parents), log_loss)).requires_grad:
                (n_steps * cost).backward()

    def terms(_: Tensor) -> Tensor:
        """Each step's log-likelihood. A long series is summed into bins, so that its late states still count."""
        totals = filtered(model, pieces).logsumexp(-1)
        steps = F.pad(totals - totals.roll(1) * pieces.continues, (0, -n_steps % _MOST_TERMS))
        return steps.view(-1, _MOST_TERMS).sum(0)

    pieces = sequences.windows(_MOST_TERMS)
    return Likelihood(model, readings(model, layout.covariates, True), backward, terms, n_steps, smoothing)
