"""Benchmark simulators with known parameters, from the literature on likelihood-free inference."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

Parameters = Mapping[str, float]


@dataclass(frozen=True)
class KnownSimulator:
    label: str
    function: Callable[[Parameters, int, np.random.Generator], np.ndarray]
    truth: dict[str, float]
    bounds: dict[str, tuple[float, float]]

    def draw(self, n_rows: int, seed: int) -> np.ndarray:
        return self.function(self.truth, n_rows, np.random.default_rng([seed, 0xDA7A]))

    def error(self, estimates: Parameters) -> float:
        """The mean over parameters of the absolute error, as a share of the true value."""
        return float(np.mean([abs(estimates[name] / value - 1) for name, value in self.truth.items()]))


def sir(parameters: Parameters, n: int, rng: np.random.Generator) -> np.ndarray:
    """Chain-binomial epidemics among 200 people, 5 of them infected: the number infected on every fifth day."""
    susceptible, infected, counts = np.full(n, 195), np.full(n, 5), []
    for day in range(1, 31):
        new = rng.binomial(susceptible, -np.expm1(-parameters["beta"] * infected / 200))
        susceptible, infected = susceptible - new, infected + new - rng.binomial(infected, parameters["gamma"])
        if day % 5 == 0:
            counts.append(infected)
    return np.column_stack(counts)


def queue(parameters: Parameters, n: int, rng: np.random.Generator) -> np.ndarray:
    """The M/G/1 queue, with uniform service times: the gaps between its first ten departures."""
    arrivals = rng.exponential(1 / parameters["arrival_rate"], (10, n)).cumsum(0)
    services = parameters["least_service"] + parameters["service_range"] * rng.random((10, n))
    departures = [np.zeros(n)]
    for arrival, service in zip(arrivals, services, strict=True):
        departures.append(np.maximum(arrival, departures[-1]) + service)
    return np.diff(departures, axis=0).T


def g_and_k(parameters: Parameters, n: int, rng: np.random.Generator) -> np.ndarray:
    """The g-and-k distribution, defined by its quantiles: location a, scale b, skewness g and tail weight k."""
    z = rng.standard_normal((n, 1))
    skew, tails = 1 + 0.8 * np.tanh(parameters["g"] * z / 2), (1 + z**2) ** parameters["k"]
    return parameters["a"] + parameters["b"] * skew * tails * z


def toggle_switch(parameters: Parameters, n: int, rng: np.random.Generator) -> np.ndarray:
    """Two genes that repress each other, after Bonassi et al. (2011): a noisy reading of one after 50 steps."""
    strength, power = (np.array([[parameters[f"{name}1"]], [parameters[f"{name}2"]]]) for name in ("alpha", "beta"))
    levels = np.full((2, n), 10.0)
    for noise in 0.5 * rng.standard_normal((50, 2, n)):
        levels = np.abs(0.97 * levels + strength / (1 + levels[::-1] ** power) - 1 + noise)
    spread = parameters["mu"] * parameters["sigma"] / levels[0] ** parameters["gamma"]
    return (levels[0] + parameters["mu"] + spread * rng.standard_normal(n))[:, None]


def square_root_diffusion(parameters: Parameters, n: int, rng: np.random.Generator) -> np.ndarray:
    """dX = speed (level − X) dt + volatility √X dW from X = 0.5, by Euler steps of 0.05: X at times 1 to 5."""
    path = [np.full(n, 0.5)]
    for noise in parameters["volatility"] * 0.05**0.5 * rng.standard_normal((100, n)):
        drift = parameters["speed"] * (parameters["level"] - path[-1]) * 0.05
        path.append(np.abs(path[-1] + drift + np.sqrt(path[-1]) * noise))
    return np.column_stack(path[20::20])


def _known(label: str, function: Callable[..., np.ndarray], **ranges: tuple[float, float, float]) -> KnownSimulator:
    truth = {name: value for name, (_, value, _) in ranges.items()}
    return KnownSimulator(label, function, truth, {name: (low, high) for name, (low, _, high) in ranges.items()})


BENCHMARKS = {
    "sir": _known("SIR epidemic", sir, beta=(0.05, 0.5, 2), gamma=(0.02, 0.15, 0.8)),
    "queue": _known(
        "M/G/1 queue", queue, least_service=(0, 1, 10), service_range=(0, 4, 10), arrival_rate=(0.01, 0.2, 1 / 3)
    ),
    "g_and_k": _known("g-and-k", g_and_k, a=(0, 3, 10), b=(0, 1, 10), g=(0, 2, 10), k=(0, 0.5, 2)),
    "toggle_switch": _known(
        "Toggle switch",
        toggle_switch,
        alpha1=(1, 22, 50),
        alpha2=(1, 12, 50),
        beta1=(0.5, 4, 5),
        beta2=(0.5, 4.5, 5),
        mu=(250, 325, 450),
        sigma=(0.01, 0.25, 0.5),
        gamma=(0.01, 0.15, 0.4),
    ),
    "diffusion": _known(
        "Square-root diffusion",
        square_root_diffusion,
        speed=(0.05, 0.7, 3),
        level=(0.2, 3, 10),
        volatility=(0.05, 0.6, 2),
    ),
}


def benchmark(name: str) -> KnownSimulator:
    return BENCHMARKS[name]
