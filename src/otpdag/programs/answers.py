"""Queries of a fitted program: the likelihood of rows, their hidden values, and simulated data.

The first two are estimated by importance sampling, with the backward map as the proposal.
"""

import math
from typing import Any

import pandas as pd
import torch
from pyro import poutine
from torch import Tensor

from otpdag.forward.goodness import Check, check_fit
from otpdag.forward.projections import Projections
from otpdag.forward.quantiles import Quantiles
from otpdag.programs.backward import Draws
from otpdag.programs.layout import Rows
from otpdag.programs.model import Program
from otpdag.programs.sites import DISCRETE, Site, by_row, check_finite, one_hot, row_bounds, traced, trailing


def log_likelihood(program: Program, rows: Rows, n_draws: int) -> float:
    """The mean log-likelihood of a row, by importance sampling. All steps of a Markov chain share one weight."""
    check_finite(program.run(rows, Draws(1)))
    bounds = torch.stack([_bounds(program.run(rows, Draws(1)), rows) for _ in range(n_draws)])
    bounds = bounds.sum(1) if "path" in program.backward.layout.kinds else bounds
    return (bounds.logsumexp(0) - math.log(n_draws)).sum().item() / len(rows)


def posteriors(program: Program, rows: Rows, n_draws: int) -> dict[str, pd.DataFrame]:
    """Posterior means and standard deviations of the hidden sites. Independent rows get importance weights."""
    total, means, frames = torch.tensor(-math.inf), dict[str, Any](), {}
    for count in range(1, n_draws + 1):
        check_finite(sites := program.run(rows, Draws(1, common_noise=True)))
        total = total.logaddexp(bounds := _bounds(sites, rows))
        hidden = [site for site in sites if site.distribution and not site.observed]
        for site in hidden:
            share = (bounds - total).exp()[:, None] if site.axis and program.backward.layout.separable else 1 / count
            means[site.name] = (1 - share) * means.get(site.name, 0) + share * _moments(site, rows)
    for site in hidden:
        mean, square = (pd.DataFrame(part) for part in means[site.name].cpu().numpy())
        frame = pd.concat({"mean": mean, "sd": (square - mean**2).abs() ** 0.5}, axis=1)
        frame = frame.droplevel(1, axis=1) if mean.shape[1] == 1 else frame
        frames[site.name] = mean if isinstance(site.distribution, DISCRETE) else frame
    return frames


def simulate(program: Program, rows: Rows) -> dict[str, Tensor]:
    """Draw every site, with nothing observed. Global sites come from their fitted posterior."""
    known = {site.name: site.value for site in program.run(rows, Draws(1)) if not (site.axis or site.observed)}
    messages = program.call(traced, poutine.condition(poutine.uncondition(program.code[0]), known), *rows.arguments)
    return {name: message["value"] for name, message in messages.items()}


def check(program: Program, rows: Rows, n_simulations: int) -> Check:
    """The transport cost between the observed sites and the model's draws, against that of simulated data."""
    sites = [site for site in program.run(rows, Draws(1)) if site.observed and site.axis]

    def columns(site: Site, values: dict[str, Tensor]) -> pd.DataFrame:
        shown = by_row(site, trailing(site.weight > 0, site.value.ndim - site.weight.ndim).expand_as(site.value))
        shown = shown.unflatten(0, (-1, len(rows))).any(0)
        return pd.DataFrame((by_row(site, values[site.name])[: len(rows)] * shown).double().cpu().numpy())

    def table(values: dict[str, Tensor]) -> pd.DataFrame:
        return pd.concat([columns(site, values).add_prefix(f"{site.name} ") for site in sites], axis=1)

    data = table({site.name: site.value for site in sites})
    replicates = (table(simulate(program, rows)).to_numpy()[None] for _ in range(n_simulations + 1))
    moments = Quantiles(data.to_numpy(), Projections(data.to_numpy()), [*data], next(replicates))
    return check_fit(moments, replicates, n_simulations)


def _bounds(sites: list[Site], rows: Rows) -> Tensor:
    return row_bounds(sites).double().view(-1, len(rows)).sum(0)


def _moments(site: Site, rows: Rows) -> Tensor:
    """The first two moments of a site's value over a row's enumerated states. Shape: (2, rows, elements)."""
    value = (one_hot(site, site.value) if isinstance(site.distribution, DISCRETE) else site.value).double()
    if not site.axis:
        return torch.stack([value, value**2]).view(2, -1, 1)
    weight = trailing(site.weight, value.ndim - site.weight.ndim)
    mass, *sums = (by_row(site, weight * value**power).unflatten(0, (-1, len(rows))).sum(0) for power in range(3))
    return torch.stack(sums) / mass
