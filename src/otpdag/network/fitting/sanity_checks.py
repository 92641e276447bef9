"""Checks a finished fit: its likelihood should exceed that of its start, and that of independent columns."""

from collections.abc import Mapping

from torch import Tensor

from otpdag.core.families.table import Table
from otpdag.fit.quasi_newton import has_few_own_parameters
from otpdag.fit.sanity_checks import failures, independent_log_likelihood
from otpdag.network.answers.posteriors import FittedNetwork
from otpdag.network.declaring.model import Network
from otpdag.network.fitting.problem import resampled
from otpdag.network.inference.multimodal import suits_particles

# The rows that are scored, with an exact likelihood and with a sampled one. More would slow down every fit.
_EXACTLY_SCORED, _SAMPLED_SCORED = 2000, 40


def sanity_checks(fitted: FittedNetwork, first_state: Mapping[str, Tensor], rows: Tensor) -> list[str]:
    """The reasons why the fit has failed, if any. This needs a likelihood, or a sampler that suits the posterior."""
    model, rows = fitted.model, resampled(rows, min(len(rows), _EXACTLY_SCORED), seed=0)
    plan = fitted.coupling.plan(model, rows)
    can_sample = has_few_own_parameters(model) and (fitted.learned or suits_particles(model, plan))
    if model.simulates or (plan.sampled and not can_sample):
        return []
    rows = rows[:_SAMPLED_SCORED] if plan.sampled else rows
    start = FittedNetwork(model.dag, model.variables, first_state)
    at_end, at_start = (float(network.log_likelihoods(rows).mean()) for network in (fitted, start))
    return failures(at_end, at_start, _independent(model, rows))


def _independent(network: Network, rows: Tensor) -> float | None:
    """The mean log-likelihood of a row under independent columns, in the user's units.

    It is None where frozen values or ties may rightly keep the graph from doing as well.
    """
    names, columns = network.graph.modelled, network.columns(rows)
    tables = [table for name in names if isinstance(table := network.mechanisms[name], Table)]
    if network.dag.tied or not all(parameter.requires_grad for table in tables for parameter in table.parameters()):
        return None
    total = sum(
        independent_log_likelihood(network.families[name], network.variables[name], columns[name]) for name in names
    )
    return total / len(rows) - float(network.log_scales(rows).mean())
