"""Simulators against pyABC and sbi. Each seed draws its own data set."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from otpdag import SimulatorModel
from otpdag.core.seeding import seeded
from otpdag.io.simulators import BENCHMARKS, KnownSimulator
from scripts.bench.measure import Comparison, Meter, Scores, Side
from scripts.bench.simulator_peers import N_SIMULATIONS, SBI_ROUNDS, fit_pyabc, fit_sbi

_N_ROWS = 500


def _side(benchmark: KnownSimulator, fit: Callable[[], Any]) -> Side:
    def run(meter: Meter, _: object) -> Scores:
        with meter:
            estimates = fit()
        return {"error": benchmark.error(estimates), "cpu_seconds": meter.cpu_seconds}

    return run


def against_peers(name: str, seed: int, smoke: bool) -> Comparison:
    benchmark = BENCHMARKS[name]
    rows = benchmark.draw(_N_ROWS, seed)

    def ours() -> Any:
        return SimulatorModel(benchmark.function, benchmark.bounds, random_state=seed).fit(rows).parameters_

    fits: dict[str, Callable[[], Any]] = {
        "otp": ours,
        "pyABC": partial(fit_pyabc, benchmark, rows, seed, 100 if smoke else N_SIMULATIONS),
        "sbi": partial(fit_sbi, benchmark, rows, seed, (100,) if smoke else SBI_ROUNDS),
    }
    sides = {side: _side(benchmark, fit) for side, fit in fits.items()}
    return Comparison(f"{benchmark.label}, {_N_ROWS} rows", "error", sides)


class Cascade(nn.Module):
    """Ten stages, each driven by the one before and by a shared hidden shock. Five parameters a stage."""

    def __init__(self, values: np.ndarray) -> None:
        super().__init__()
        self.stages = nn.Parameter(torch.tensor(values, dtype=torch.float32).view(10, 5))

    def forward(self, n_rows: int) -> torch.Tensor:
        shock, outputs = torch.empty(n_rows).exponential_() - 1, [torch.randn(n_rows).sign()]
        for level, drive, exposure, spread, skew in self.stages:
            noise = torch.randn(n_rows)
            own = spread.abs() * (noise + skew * (noise**2 - 1) / 4)
            outputs.append(level + drive * (outputs[-1] - 1).tanh() + exposure * shock + own)
        return torch.stack(outputs[1:], 1)


def fifty(seed: int, smoke: bool) -> Comparison:
    names = [f"p{index}" for index in range(50)]

    def function(parameters: Any, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        module = Cascade(np.array([parameters[name] for name in names]))
        with seeded(int(rng.integers(2**31))), torch.no_grad():
            return module(n_rows).numpy()

    truth = dict(zip(names, np.random.default_rng(seed).uniform(0.4, 1.4, 50), strict=True))
    benchmark = KnownSimulator("", function, truth, dict.fromkeys(names, (0, 2)))
    rows = benchmark.draw(100 if smoke else 5000, seed)

    def ours() -> Any:
        model = SimulatorModel(Cascade(np.ones(50)), random_state=seed, max_steps=4 if smoke else None)
        return dict(zip(names, model.fit(rows).parameters_, strict=True))

    def peer(fit: Callable[..., Any]) -> Side:
        def run(meter: Meter, earlier: dict[str, Scores]) -> Scores:
            return _side(benchmark, partial(fit, seconds=10 * earlier["otp"]["cpu_seconds"]))(meter, earlier)

        return run

    sides = {
        "otp": _side(benchmark, ours),
        "pyABC": peer(partial(fit_pyabc, benchmark, rows, seed, 10**9)),
        "sbi": peer(partial(fit_sbi, benchmark, rows, seed, (100 if smoke else 3000,) * 100)),
        "the start": _side(benchmark, lambda: dict.fromkeys(names, 1.0)),
    }
    note = "otp takes gradients. The peers finish the round in which they pass ten times its CPU time."
    return Comparison(f"A differentiable cascade of 50 parameters, {len(rows):,} rows", "error", sides, note)


def with_outliers(name: str, seed: int, smoke: bool) -> Comparison:
    """The two problems of Dellaporta et al. (2022), as far as their description goes."""
    if name == "gaussian":
        label, n_rows, shifts, published = "Gaussian mean, d = 4; outliers at 20", 200, [19], 0.011
        means = lambda parameters, n, rng: rng.normal(list(parameters.values()), 1, (n, 4))  # noqa: E731
        benchmark = KnownSimulator(label, means, dict.fromkeys("abcd", 1.0), dict.fromkeys("abcd", (-10, 30)))
    else:
        label, n_rows, shifts, published = "g-and-k (3, 1, 1, 0.5); outliers shifted by ±50", 2048, [-50, 50], 0.059
        benchmark = replace(BENCHMARKS["g_and_k"], truth={"a": 3, "b": 1, "g": 1, "k": 0.5})
    clean, gross = benchmark.draw(n_rows, seed), np.arange(n_rows) < n_rows // 10
    spoilt = clean + (gross * np.random.default_rng(seed).choice(shifts, n_rows))[:, None]
    truth = np.array(list(benchmark.truth.values()))

    def side(rows: np.ndarray, robust: bool, meter: Meter, _: object) -> Scores:
        with meter:
            fit = SimulatorModel(benchmark.function, benchmark.bounds, robust=robust, random_state=seed).fit(rows)
        error = np.square(fit.parameters_ - truth).mean() / truth.mean()
        return {"squared_error": error, "left_out": fit.outliers_.mean(), "cpu_seconds": meter.cpu_seconds}

    sides: dict[str, Side] = {
        f"{data}, {name}": partial(side, rows, robust)
        for data, rows in (("clean", clean), ("10% outliers", spoilt))
        for name, robust in (("default", False), ("robust", True))
    }
    note = (
        f"Mean squared error over the mean true parameter. Published, for the MMD bootstrap with outliers: {published}."
    )
    return Comparison(f"{label}; {n_rows:,} rows", "squared_error", sides, note)


def calibration(seed: int, smoke: bool) -> Comparison:
    benchmark, n_sets = BENCHMARKS["g_and_k"], 1 if smoke else 10

    def gaussian(parameters: Any, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(parameters["a"], parameters["b"], n_rows)

    def side(meter: Meter, _: object) -> Scores:
        found, truth = [], pd.Series(benchmark.truth)
        for index in range(seed * n_sets, (seed + 1) * n_sets):
            rows = benchmark.draw(_N_ROWS, index)
            with meter:
                right = SimulatorModel(benchmark.function, benchmark.bounds, random_state=index).fit(rows)
                wrong = SimulatorModel(gaussian, {"a": (0, 10), "b": (0, 10)}, random_state=index).fit(rows)
                limits = right.intervals(progress=False)
                covers = truth.between(limits["low"], limits["high"]).add_prefix("covers_")
                rejects = {
                    "rejects_right": right.check().p_value <= 0.05,
                    "rejects_wrong": wrong.check().p_value <= 0.05,
                }
            found.append({**covers, **rejects})
        return dict(pd.DataFrame(found).mean())

    note = f"Shares of {n_sets} data sets a seed: 95% intervals, and check() at 5%. The wrong model is a Gaussian."
    return Comparison(f"Intervals and check() on g-and-k, {_N_ROWS} rows", "rejects_right", {"otp": side}, note)


def growth(seed: int, smoke: bool) -> Comparison:
    benchmark = BENCHMARKS["queue"]

    def side(n_rows: int, meter: Meter, _: object) -> Scores:
        model, rows = (
            SimulatorModel(benchmark.function, benchmark.bounds, random_state=seed),
            benchmark.draw(n_rows, seed),
        )
        return _side(benchmark, lambda: model.fit(rows).parameters_)(meter, {})

    sizes = (200, 2000) if smoke else (2000, 20_000)
    return Comparison("Growth, on the M/G/1 queue", "error", {f"{n:,} rows": partial(side, n) for n in sizes})


COMPARISONS = {
    **{name: partial(against_peers, name) for name in BENCHMARKS},
    **{f"outliers_{name}": partial(with_outliers, name) for name in ("gaussian", "g_and_k")},
    **{each.__name__: each for each in (fifty, calibration, growth)},
}
