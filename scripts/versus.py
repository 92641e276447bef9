"""The paper's objective against the ELBO and Pyro's Trace_MMD, with one guide, one start and one allowance of time.

Every side is a loss in Pyro's own `SVI`. Each tries four settings on a seed that is not reported, and keeps the one
with the best held-out likelihood.
"""

import argparse
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
import torch.nn.functional as F
from pyro import poutine
from pyro.contrib.gp.kernels import RBF
from pyro.infer import SVI, Trace_ELBO, Trace_MMD, TraceEnum_ELBO
from torch import Tensor, nn

import otpdag
from examples.programs import bars, meta_analysis, mixture, vae
from examples.programs._digits import digits
from otpdag.app.environment import describe_environment
from otpdag.core.networks import perceptron
from otpdag.core.seeding import seeded
from otpdag.programs.model import SPEED
from otpdag.programs.sites import traced
from otpdag.records import Record, mark_last_run

_BATCH, _TUNING_SEED, _TEST_ROWS, _PRIOR_DRAWS = 128, 100, 300, 20_000
_RATE = 0.004  # of a network's weights; other parameters move faster, as they do in PyroModel
_SIZES = {"smoke": (1, 0.01), "cpu": (5, 1), "paper": (5, 10)}  # seeds, and a multiple of each program's seconds
TRIED: dict[
    str, list[tuple[float, float]]
] = {  # for each side, four pairs of a multiple of Adam's rate and the weight of its divergence
    "J, ε = 0": [*product((1, 3), (3, 30))],
    "J, ε = 1": [*product((1, 3), (0.3, 3))],
    "ELBO": [*product((0.3, 1, 3, 10), [0])],
    "Trace_MMD": [*product((1, 3), (30, 1000))],
}
Data = tuple[Tensor, ...]


@dataclass(frozen=True)
class Contest:
    """One program. `likelihood` gives each row's with no guide, so that a poor guide costs it nothing."""

    model: Callable[..., None]
    guide: Callable[..., None]
    train: Data
    test: Data
    likelihood: Callable[[dict[str, Tensor]], Tensor]
    error: Callable[[dict[str, np.ndarray]], float] | None
    discrete: bool = False


def _tensors(*arrays: np.ndarray) -> Data:
    return tuple(torch.tensor(array, dtype=torch.float) for array in arrays)


def _mean_over_draws(log_likelihoods: Tensor) -> Tensor:
    return log_likelihoods.logsumexp(1) - math.log(_PRIOR_DRAWS)


def on_bars(seed: int) -> Contest:
    encoder, (test,) = perceptron(25, 10), _tensors(bars.simulate(seed + 1000)[:_TEST_ROWS])
    pyro.param("topics", torch.randn(10, 25).div(2).softmax(1), dist.constraints.simplex)

    def guide(counts: Tensor) -> None:
        added = pyro.module("encoder", encoder)(counts / 4 - 1).clamp_max(10).exp()
        with pyro.plate("documents", len(counts)):
            pyro.sample("shares", dist.Dirichlet(0.1 + added))

    def likelihood(fitted: dict[str, Tensor]) -> Tensor:
        words = dist.Dirichlet(torch.full([10], 0.1)).sample([_PRIOR_DRAWS]) @ fitted["topics"]
        return _mean_over_draws(test @ words.log().T) + math.lgamma(101) - (test + 1).lgamma().sum(1)

    train = _tensors(bars.simulate(seed))
    return Contest(bars.model, guide, train, (test,), likelihood, lambda fitted: bars.matched_kl(fitted["topics"]))


def on_studies(seed: int) -> Contest:
    encoder, test = perceptron(2, 2), _tensors(*meta_analysis.simulate(seed + 1000))

    def guide(estimate: Tensor, error: Tensor) -> None:
        mean, log_scale = pyro.module("encoder", encoder)(torch.stack([estimate, error], 1)).T
        with pyro.plate("studies", len(estimate)):
            pyro.sample("effect", dist.Normal(mean, log_scale.clamp(-10, 3).exp()))

    def likelihood(fitted: dict[str, Tensor]) -> Tensor:
        return dist.Normal(fitted["mean"], test[1].hypot(fitted["spread"])).log_prob(test[0])

    def error(fitted: dict[str, np.ndarray]) -> float:
        return max(abs(fitted[name] - value) for name, value in meta_analysis.TRUTH.items())

    return Contest(meta_analysis.model, guide, _tensors(*meta_analysis.simulate(seed)), test, likelihood, error)


def on_mixture(seed: int) -> Contest:
    encoder, test = perceptron(1, 3), _tensors(mixture.simulate(seed + 1000))
    pyro.param("means", 3 * torch.randn(3))

    def guide(values: Tensor) -> None:
        logits = pyro.module("encoder", encoder)(values[:, None] / 4)
        with pyro.plate("rows", len(values)):
            pyro.sample("component", dist.Categorical(logits=logits), infer={"enumerate": "parallel"})

    def likelihood(fitted: dict[str, Tensor]) -> Tensor:
        components = dist.Normal(fitted["means"], fitted["spreads"])
        return (components.log_prob(test[0][:, None]) + fitted["shares"].log()).logsumexp(1)

    def error(fitted: dict[str, np.ndarray]) -> float:
        return mixture.errors(fitted)["worst error of the means"]

    return Contest(mixture.model, guide, _tensors(mixture.simulate(seed)), test, likelihood, error, discrete=True)


@cache
def _small_digits() -> Data:
    return tuple(F.avg_pool2d(pixels.view(-1, 32, 32), 2).flatten(1).round() for pixels in digits())


def on_digits(seed: int) -> Contest:
    """The gallery's VAE at 16 × 16 pixels, with four hidden numbers so that the prior's draws can measure it."""
    (train, test), encoder, decoder = _small_digits(), perceptron(256, 8), perceptron(4, 256)

    def model(pixels: Tensor) -> None:
        pyro.module("decoder", decoder)
        with pyro.plate("images", len(pixels)):
            code = pyro.sample("code", dist.Normal(torch.zeros(4), 1).to_event(1))
            pyro.sample("pixels", dist.Bernoulli(logits=decoder(code)).to_event(1), obs=pixels)

    def likelihood(_: object) -> Tensor:
        logits = decoder(torch.randn(_PRIOR_DRAWS, 4))
        return _mean_over_draws(test[:_TEST_ROWS] @ logits.T - F.softplus(logits).sum(1))

    return Contest(model, partial(_split_guide, encoder), (train,), (test[:_TEST_ROWS],), likelihood, None)


def _split_guide(encoder: nn.Module, pixels: Tensor) -> None:
    vae.guide(nn.Sequential(encoder, nn.Hardtanh(-10, 10)), pixels)


# With the CPU seconds of a fit.
PROGRAMS = {"bars": (on_bars, 4), "studies": (on_studies, 2), "mixture": (on_mixture, 2), "digits": (on_digits, 3)}


def _loss(side: str, weight: float, contest: Contest) -> Any:
    if side == "ELBO":
        return (TraceEnum_ELBO if contest.discrete else Trace_ELBO)(max_plate_nesting=1)
    if side != "Trace_MMD":
        return otpdag.Trace_OTP(eta=weight, epsilon=float(side == "J, ε = 1"), max_plate_nesting=1)
    # It compares whole batches, so its kernel is as wide as the distance between two draws of one.
    first, second = (traced(contest.model, *(part[:_BATCH] for part in contest.train)) for _ in range(2))
    (gap,) = (first[name]["value"] - second[name]["value"] for name in first if not first[name]["is_observed"])
    return Trace_MMD(RBF(gap.numel(), lengthscale=gap.detach().norm()), weight * _BATCH, max_plate_nesting=1)


def compete(program: str, side: str, setting: tuple[float, float], seed: int, seconds: float) -> dict[str, Any]:
    """Adam's rate falls to 0 over the last half of the CPU seconds."""
    with seeded(seed), pyro.get_param_store().scope(), pyro.validation_enabled(False):
        contest, rate = PROGRAMS[program][0](seed), _RATE * setting[0]
        optimiser = pyro.optim.Adam({"lr": rate, "betas": (0.9, 0.99)})
        svi = SVI(contest.model, contest.guide, optimiser, _loss(side, setting[1], contest))
        svi.step(*(part[:_BATCH] for part in contest.train))  # whatever is imported on first use is not timed
        began, n_steps = time.process_time(), 0
        while (left := 1 - (time.process_time() - began) / seconds) > 0:
            for value, own in optimiser.optim_objs.items():
                own.param_groups[0]["lr"] = rate * min(1, 2 * left) * (1 if isinstance(value, nn.Parameter) else SPEED)
            rows, n_steps = torch.randperm(len(contest.train[0]))[:_BATCH], n_steps + 1
            svi.step(*(part[rows] for part in contest.train))
        return {"steps": n_steps, **_scores(contest)}


@torch.no_grad()
def _scores(contest: Contest) -> dict[str, Any]:
    fitted = {name: value.detach() for name, value in pyro.get_param_store().items()}
    drawn = poutine.trace(contest.guide).get_trace(*contest.test)
    (observed,) = (
        site for site in traced(poutine.replay(contest.model, drawn), *contest.test).values() if site["is_observed"]
    )
    scores = {
        "held_out_log_likelihood": contest.likelihood(fitted).mean().item(),
        "reconstruction": -observed["fn"].log_prob(observed["value"]).mean().item(),
    }
    arrays = {name: value.numpy() for name, value in fitted.items()}
    return scores | ({"error": float(contest.error(arrays))} if contest.error else {})


@cache
def tuned(program: str, side: str, seconds: float) -> dict[tuple[float, float], float]:
    """The held-out likelihood of each setting tried."""
    scores = {}
    for setting in TRIED[side]:
        with suppress(ArithmeticError, ValueError, RuntimeError):  # a setting under which the fit diverges
            scores[setting] = compete(program, side, setting, _TUNING_SEED, seconds)["held_out_log_likelihood"]
    return {setting: score for setting, score in scores.items() if math.isfinite(score)}


def write_records(results: Path, budget: str, programs: list[str]) -> None:
    n_seeds, multiple = _SIZES[budget]
    for program, side, seed in ((p, side, seed) for p in programs for side in TRIED for seed in range(n_seeds)):
        seconds = PROGRAMS[program][1] * multiple
        config = {"task": {"name": "versus"}, "data": {"name": program}, "method": {"name": side, "seconds": seconds}}
        record = Record("versus", budget, seed, config, program, "generated", "complete")
        mark_last_run(results, record)
        if record.path(results).exists():
            continue
        if (program, side) == ("mixture", "Trace_MMD"):
            record.status, record.error = "not_applicable", "Trace_MMD needs sites that have a gradient."
        else:
            tried = tuned(program, side, seconds)
            best = max(tried, key=tried.__getitem__)
            scores = compete(program, side, best, seed, seconds)
            if all(map(math.isfinite, scores.values())):
                record.metrics = scores
            else:
                record.status, record.error = "failed", "The fit diverged."
            record.details = {
                "setting": f"rate {_RATE * best[0]:g}" + f", weight {best[1]:g}" * bool(best[1]),
                "tuning": [*tried.items()],
            }
        record.environment = describe_environment("cpu")
        record.write(results)
        print(program, side, seed, record.details.get("setting", ""), record.metrics, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help=f"any of {', '.join(PROGRAMS)}; by default, all")
    parser.add_argument("--results", type=Path, default=Path("results"))
    parser.add_argument("--budget", default="cpu", choices=_SIZES)
    options = parser.parse_args()
    write_records(options.results, options.budget, options.programs or [*PROGRAMS])
