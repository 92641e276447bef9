"""Seeded generators of random problems, in plain NumPy and SciPy, each with the log-likelihood of its own truth."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special, stats

FAMILIES = ("gaussian", "poisson", "categorical")
SHAPES = ("sticky", "cyclic", "ring", "arbitrary")
MIXTURES = ("size", "spread", "distance", "zeros", "stretch")


@dataclass(frozen=True)
class Problem:
    kind: str
    values: np.ndarray  # (steps or rows, columns); NaN in a gap
    n_states: int
    truth: float  # nats a step
    transmat: np.ndarray | None = None  # where the fit is told it


def _transitions(shape: str, size: int, rng: np.random.Generator) -> np.ndarray:
    stay, onward = np.eye(size), np.roll(np.eye(size), 1, 1)
    if shape == "arbitrary":
        return 0.97 * rng.dirichlet(np.full(size, 0.6), size) + 0.03 / size
    usual = {"sticky": stay, "cyclic": onward, "ring": (hold := rng.uniform(0.3, 0.9)) * stay + (1 - hold) * onward}
    noise = rng.uniform(0.01, 0.04 if shape == "ring" else 0.2, (size, 1))
    return (1 - noise) * usual[shape] + noise * rng.dirichlet(np.ones(size), size)


def _path(transitions: np.ndarray, n_steps: int, rng: np.random.Generator) -> list[int]:
    states = [int(rng.integers(size := len(transitions)))]
    for uniform in rng.random(n_steps - 1):
        states.append(min(size - 1, int(transitions[states[-1]].cumsum().searchsorted(uniform))))
    return states


def forward(logs: np.ndarray, transitions: np.ndarray) -> float:
    message = logs[0] - np.log(len(transitions))
    for step in logs[1:]:
        message = np.log(np.exp(message - message.max()) @ transitions) + message.max() + step
    return float(special.logsumexp(message)) / len(logs)


def chain(index: int) -> Problem:
    """Every 96 in a row cross the families, shapes, 2 to 5 states, and 400 and 1,500 steps. A third have gaps."""
    rng = np.random.default_rng([index, 1])
    family, shape, size, n_steps = (
        FAMILIES[index % 3],
        SHAPES[index // 3 % 4],
        2 + index // 12 % 4,
        (400, 1500)[index // 48 % 2],
    )
    states = _path(transitions := _transitions(shape, size, rng), n_steps, rng)
    if family == "gaussian":
        means, spreads = rng.permutation(np.exp(rng.uniform(0, 2, size)).cumsum()), np.exp(rng.uniform(-1, 1, size))
        values = rng.normal(means[states], spreads[states])[:, None]
        logs = stats.norm.logpdf(values, means, spreads)
    elif family == "poisson":
        rates = rng.permutation(rng.uniform(0.3, 4) * np.exp(rng.uniform(0.3, 1.6, size)).cumprod())
        values = rng.poisson(rates[states])[:, None].astype(float)
        logs = stats.poisson.logpmf(values, rates)
    else:
        n_symbols = rng.integers(size + 1, 13)
        probs = 0.99 * rng.dirichlet(np.full(n_symbols, 0.4), size) + 0.01 / n_symbols
        symbols = rng.multinomial(1, probs[states]).argmax(1)
        values, logs = symbols[:, None] * 1.0, np.log(probs.T[symbols])
    gaps = rng.random((n_steps, 1)) < rng.choice([0, 0, 0.1])
    return Problem(family, np.where(gaps, np.nan, values), size, forward(np.where(gaps, 0, logs), transitions))


def wide_chain(index: int) -> Problem:
    """Three to eight Normal states over 12 to 100 columns. Some are up to a hundred times as far out, or as wide."""
    rng = np.random.default_rng([index, 4])
    size, n_columns, n_steps = int(rng.integers(3, 9)), (12, 30, 100)[index % 3], int(rng.choice([600, 3000]))
    states = _path(transitions := _transitions(str(rng.choice(SHAPES)), size, rng), n_steps, rng)
    reaches = (100 ** rng.random(size) if index % 2 else np.r_[30, np.ones(size - 1)])[:, None]
    means, spreads = rng.normal(0, reaches, (size, n_columns)), np.exp(rng.uniform(-0.5, 0.5, (size, n_columns)))
    spreads *= reaches if index // 2 % 2 else 1
    values = rng.normal(means[states], spreads[states])
    logs = stats.norm.logpdf(values[:, None], means, spreads).sum(-1)
    return Problem("gaussian", values, size, forward(logs, transitions))


def ordered_chain(index: int) -> Problem:
    """Four to twelve Normal states that are visited once each, in order. In every other problem, their means recur."""
    rng = np.random.default_rng([index, 5])
    size = int(rng.integers(4, 13))
    transitions = 0.99 * np.eye(size) + 0.01 * np.eye(size, k=1)
    transitions[-1, -1] = 1
    means = rng.normal(0, 1.5, size) if index % 2 else 2.0 * (np.arange(size) % 3)
    values = rng.normal(means.repeat(rng.integers(20, 150, size)))[:, None]
    truth = forward(stats.norm.logpdf(values, means), transitions + 1e-300)
    return Problem("gaussian", values, size, truth, transitions)


def mixture(index: int) -> Problem:
    """Three to five Normal groups, a hundredfold apart in one respect. One may be exact zeros, or a constant stretch.

    A group without spread is scored as if it had a hundredth of the narrowest other's.
    """
    rng, kind = np.random.default_rng([index, 2]), MIXTURES[index % len(MIXTURES)]
    size = int(rng.integers(3, 6))
    hundredfold = rng.permutation(np.r_[1, 100, 100 ** rng.random(size - 2)])
    sizes = (10 * hundredfold if kind == "size" else rng.uniform(50, 400, size)).astype(int)
    spreads = hundredfold if kind == "spread" else np.exp(rng.uniform(-0.7, 0.7, size))
    gaps = rng.uniform(2, 5, size) * (spreads + np.roll(spreads, 1)) * (hundredfold if kind == "distance" else 1)
    means, constant = gaps.cumsum(), (np.arange(size) == rng.integers(size)) & (kind in ("zeros", "stretch"))
    means -= means[constant].sum() * (kind == "zeros")
    groups = np.arange(size).repeat(sizes)
    values = rng.normal(means[groups], (spreads * ~constant)[groups])[:, None]
    logs = stats.norm.logpdf(values, means, np.where(constant, spreads.min() / 100, spreads)) + np.log(
        sizes / len(groups)
    )
    return Problem(
        kind, values if kind == "stretch" else rng.permutation(values), size, special.logsumexp(logs, 1).mean()
    )


@dataclass(frozen=True)
class Corpus:
    counts: sparse.csr_array
    topics: np.ndarray
    alpha: np.ndarray


def corpus(index: int) -> Corpus:
    """Five to twelve topics, bars or sparse ones, whose α differ up to twentyfold; 8 to 200 words a document."""
    rng, length = np.random.default_rng([index, 3]), (8, 20, 60, 200)[index % 4]
    if index // 4 % 2:
        topics = rng.dirichlet(np.full(200, 0.05), rng.integers(5, 13))
    else:
        lines = np.eye(side := int(rng.integers(3, 7))) / side
        topics = np.vstack([lines.repeat(side, 1), np.tile(lines, side)])
    alpha = rng.permutation(np.geomspace(1, rng.uniform(5, 20), len(topics)))
    alpha *= rng.uniform(0.8, 2.5) / alpha.sum()
    proportions = rng.dirichlet(alpha, int(np.clip(100_000 / length, 1000, 6000)))
    return Corpus(sparse.csr_array(rng.multinomial(length, proportions @ topics) * 1.0), topics, alpha)
