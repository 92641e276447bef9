"""Simulators against pyABC and sbi. Each seed draws its own data set."""

from collections.abc import Callable
from functools import partial
from typing import Any

import otpdag
from otpdag.data.simulators import BENCHMARKS, Benchmark
from scripts.bench.measure import Comparison, Meter, Scores, Side
from scripts.bench.simulator_peers import N_SIMULATIONS, SBI_ROUNDS, fit_pyabc, fit_sbi

_N_ROWS = 500


def _side(benchmark: Benchmark, fit: Callable[[], Any]) -> Side:
    def run(meter: Meter, _: object) -> Scores:
        with meter:
            estimates = fit()
        return {"error": benchmark.error(estimates), "cpu_seconds": meter.cpu_seconds}

    return run


def against_peers(name: str, seed: int, smoke: bool) -> Comparison:
    benchmark = BENCHMARKS[name]
    rows = benchmark.draw(_N_ROWS, seed)

    def ours() -> Any:
        return otpdag.SimulatorModel(benchmark.function, benchmark.bounds, random_state=seed).fit(rows).parameters_

    fits = {
        "otp": ours,
        "pyABC": partial(fit_pyabc, benchmark, rows, seed, 100 if smoke else N_SIMULATIONS),
        "sbi": partial(fit_sbi, benchmark, rows, seed, (100,) if smoke else SBI_ROUNDS),
    }
    sides = {side: _side(benchmark, fit) for side, fit in fits.items()}
    return Comparison(f"{benchmark.label}, {_N_ROWS} rows", "error", sides)


COMPARISONS = {name: partial(against_peers, name) for name in BENCHMARKS}
