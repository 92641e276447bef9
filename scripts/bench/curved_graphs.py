"""A seeded generator of graphs whose hidden Normal roots reach their children through curves. NumPy draws the rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from otpdag import DAG, Normal

# Each takes a library, NumPy or torch, and then its parents.
CURVES: dict[str, Callable[..., Any]] = {
    "square": lambda _, z: z**2,
    "absolute": lambda _, z: abs(z),
    "cosine": lambda library, z: library.cos(2 * z),
    "product": lambda _, z, other: z * other,
    "maximum": lambda library, z, other: library.maximum(z, other),
}
# A composed mechanism is an outer function of an inner one: 42 in all, each of size about 1.
_INNER: dict[str, Callable[..., Any]] = {
    "itself": lambda _, z: z,
    "sum": lambda _, z, other: (z + other) / 2**0.5,
    "gap": lambda _, z, other: abs(z - other),
    "hypot": lambda library, z, other: library.hypot(z, other),
    **{name: CURVES[name] for name in ("product", "maximum")},
}
_OUTER: dict[str, Callable[..., Any]] = {
    "line": lambda _, z: z,
    "tanh": lambda library, z: library.tanh(z),
    "sine": lambda library, z: library.sin(1.5 * z),
    "exp": lambda library, z: library.exp(z / 2),
    "softplus": lambda library, z: library.log1p(library.exp(2 * z)) / 2,
    "bump": lambda library, z: 2 * library.exp(-(z**2)),
    "root": lambda library, z: library.sqrt(0.1 + z**2),
}


def curve(kind: str, library: Any, *parents: Any) -> Any:
    """One of `CURVES`, or a composition such as "tanh of sum"."""
    if kind in CURVES:
        return CURVES[kind](library, *parents)
    outer, inner = kind.split(" of ")
    return _OUTER[outer](library, _INNER[inner](library, *parents))


class Curve(nn.Module):
    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind, self.gain, self.log_noise = kind, nn.Parameter(torch.ones(())), nn.Parameter(torch.zeros(()))

    def forward(self, *parents: Tensor) -> torch.distributions.Normal:
        return torch.distributions.Normal(self.gain * curve(self.kind, torch, *parents), self.log_noise.exp())


@dataclass(frozen=True)
class CurvedGraph:
    n_roots: int
    children: dict[str, tuple[str, list[int]]]  # each one's curve and roots
    gains: np.ndarray
    noises: np.ndarray
    frame: pd.DataFrame

    def dag(self) -> DAG:
        dag = DAG()
        for root in range(self.n_roots):
            dag.hidden(f"z{root}", Normal(0, 1))
        for name, (kind, roots) in self.children.items():
            dag.observed(name, Normal(), [f"z{root}" for root in roots], Curve(kind))
        return dag

    def errors(self, gains: np.ndarray, noises: np.ndarray) -> dict[str, float]:
        """Mean relative errors. Mirroring a root turns over an odd function of it, so those count in size alone."""
        signed = np.array([not _is_odd(kind, len(roots)) for kind, roots in self.children.values()])
        found = np.where(signed, gains, np.abs(gains) * np.sign(self.gains))
        return {"error": np.abs(found / self.gains - 1).mean(), "noise_error": np.abs(noises / self.noises - 1).mean()}

    def errors_of(self, fitted: Mapping[str, Any]) -> dict[str, float]:
        values = np.array([[fitted[name].gain.item(), fitted[name].log_noise.exp().item()] for name in self.children])
        return self.errors(*values.T)


def _is_odd(kind: str, n_parents: int) -> bool:
    point = np.array([0.3, 0.8])[:n_parents]
    mirrors = (np.array(signs) for signs in product((1, -1), repeat=n_parents))
    return any(np.isclose(curve(kind, np, *(point * signs)), -curve(kind, np, *point)) for signs in mirrors)


def curved_graph(index: int, n_rows: int = 1000, composed: bool = False) -> CurvedGraph:
    """Two to four roots with two children each. Gains are ±0.7 to 3, and the noise is 5% to 50% of each gain.

    The mechanisms are `CURVES` or, if `composed`, random compositions of two functions.
    """
    rng, n_roots = np.random.default_rng([index, 4]), 2 + index % 3
    children = {}
    for number in range(2 * n_roots):
        kind, root = str(rng.choice(list(CURVES))), number // 2
        if composed:
            kind = f"{rng.choice(list(_OUTER))} of {rng.choice(list(_INNER)) if number % 2 else 'itself'}"
        paired = not kind.endswith("itself") if composed else kind in ("product", "maximum")
        others = [int(rng.choice(np.delete(range(n_roots), root)))] * paired
        children[f"x{number}"] = kind, [root, *others]
    gains = rng.uniform(0.7, 3, len(children)) * rng.choice([1, 1, -1], len(children))
    noises = np.abs(gains) * (0.06, 0.17, 0.42)[index // 3 % 3] * rng.uniform(0.83, 1.2, len(children))
    hidden = rng.normal(size=(n_roots, n_rows))
    means = np.column_stack([curve(kind, np, *hidden[roots]) for kind, roots in children.values()]) * gains
    return CurvedGraph(
        n_roots, children, gains, noises, pd.DataFrame(rng.normal(means, noises), columns=list(children))
    )
