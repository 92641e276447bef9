"""Benchmark graphs with known parameters. Plain NumPy samples them, independently of the code that fits them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import multivariate_normal

from otpdag.core.families import Bernoulli, Categorical, Normal, Poisson
from otpdag.io.downloads import Download, Source, fetch_all
from otpdag.network.declaring.dag import DAG
from otpdag.network.declaring.graph_files import read_bif

_BNLEARN = (
    "https://raw.githubusercontent.com/pgmpy/pgmpy/2e8c6a64918d17e87c08e726db8db89b9f213341/pgmpy/utils/example_models"
)
# Hidden nodes, and the SHA-256 of the unpacked file.
_STANDARD = {
    "cancer": (["Cancer"], "05d4ea00a758450eed6fe68ea6de4da05ce0e3e919bd3e8ff7f0bc80a1db4b48"),
    "asia": (["either"], "9f770c96940dc4d860b581602120790ac538983b30b28d38631b8184dc7b5f89"),
    "child": (["Disease"], "432c22e661cd0e8235c8d95599ac22ccc261002459f5c4e6e7235b057908fe6e"),
    "alarm": (["LVEDVOLUME", "VENTLUNG"], "701e6c561f71b55669070c29614f0724b761289aa2c4a35bcc97b638ee881fa2"),
}


@dataclass(frozen=True)
class Benchmark:
    """A graph to fit, and a way to `draw` complete rows. `truth` holds only parameters that the data identify."""

    dag: DAG
    draw: Callable[[int, np.random.Generator], pd.DataFrame]
    source: Source
    truth: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # node -> column of `parameters_`
    true_dag: DAG | None = None  # the graph with every parameter frozen at the truth
    log_density: Callable[[pd.DataFrame], np.ndarray] | None = None
    missing: float = 0.0


def _generated(label: str) -> Source:
    return Source(label, f"generated: {label}")


def _discrete(nodes: dict[str, dict[str, Any]], source: Source, truth: Mapping[str, Any] | None = None) -> Benchmark:
    true_dag = DAG.from_nodes(nodes)

    def draw(n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
        states: dict[str, np.ndarray] = {}
        for node in true_dag.graph():
            probs = np.asarray(nodes[node.name]["probs"])[tuple(states[parent] for parent in node.parents)]
            states[node.name] = (rng.random((n_rows, 1)) > probs.cumsum(-1)[..., :-1]).sum(-1)
        return pd.DataFrame({name: np.array(node["categories"])[states[name]] for name, node in nodes.items()})

    free = DAG.from_nodes({name: {**node, "probs": None} for name, node in nodes.items()})
    return Benchmark(free, draw, source, truth or {}, true_dag)


def _table(probs: Any, *parents: str, hidden: bool = False) -> dict[str, Any]:
    labels = list(range(np.shape(probs)[-1]))
    return {
        "family": "categorical",
        "categories": labels,
        "parents": parents,
        "probs": probs,
        "hidden": hidden,
    }


def coin() -> Benchmark:
    children = {f"x{index}": _table([[0.8, 0.2], [0.2, 0.8]], "z") for index in range(1, 5)}
    truth = {"z": {"weights": [0.3, 0.7]}, **{name: {1: [0.2, 0.8]} for name in children}}
    return _discrete({"z": _table([0.3, 0.7], hidden=True), **children}, _generated("hidden coin"), truth)


def figure1() -> Benchmark:
    nodes = {
        "X1": _table([[[0.8, 0.1, 0.1], [0.1, 0.7, 0.2]], [[0.5, 0.4, 0.1], [0.05, 0.15, 0.8]]], "X2", "X4"),
        "X2": _table([0.6, 0.4], hidden=True),
        "X3": _table([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], "X4"),
        "X4": _table([0.35, 0.65], hidden=True),
    }
    return _discrete(nodes, _generated("Figure 1 graph"))


def mixture() -> Benchmark:
    weights = np.array([0.1, 0.3, 0.6])
    means = np.array([[-4.0, 0, 4], [20, -20, 10]])
    sds = np.array([1.0, 10])
    dag = DAG().hidden("z", Categorical(3)).observed("x", Normal(), ["z"]).observed("y", Normal(), ["z"])

    def draw(n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
        return pd.DataFrame(rng.normal(means.T[rng.choice(3, n_rows, p=weights)], sds), columns=["x", "y"])

    def log_density(frame: pd.DataFrame) -> np.ndarray:
        return np.log(weights @ [multivariate_normal(mean, sds**2).pdf(frame[["x", "y"]]) for mean in means.T])

    columns = {name: {"mean": mean, "sd": sd} for name, mean, sd in zip("xy", means, sds, strict=True)}
    truth = {"z": {"weights": weights}, **columns}
    return Benchmark(dag, draw, _generated("Gaussian mixture"), truth, log_density=log_density)


def factor() -> Benchmark:
    loadings, noise = np.array([1.0, -0.8, 2.0, 0.5, 30.0]), np.array([0.5, 0.6, 1.0, 0.8, 20.0])
    means = np.array([0.0, 1, -2, 3, 500])
    names = [f"x{index}" for index in range(1, 6)]
    dag = DAG().hidden("z", Normal())
    for name in names:
        dag.observed(name, Normal(), ["z"])
    marginal = multivariate_normal(means, np.outer(loadings, loadings) + np.diag(noise**2))

    def draw(n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
        return pd.DataFrame(rng.normal(means + rng.normal(size=(n_rows, 1)) * loadings, noise), columns=names)

    return Benchmark(
        dag, draw, _generated("linear factor model"), log_density=lambda frame: marginal.logpdf(frame[names])
    )


def mixed() -> Benchmark:
    dag = DAG().hidden("disease", Categorical(3)).observed("age", Normal()).observed("visits", Poisson(), ["disease"])
    dag.observed("fever", Normal(), ["disease", "age"]).observed("cough", Bernoulli(), ["disease"])
    dag.observed("admitted", Bernoulli(), ["fever", "visits"])

    def draw(n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
        disease, age = rng.choice(3, n_rows, p=[0.5, 0.3, 0.2]), rng.normal(50, 15, n_rows)
        fever = rng.normal(36 + 1.1 * disease + 0.02 * age, 0.4)
        visits = rng.poisson(np.array([1, 4, 9])[disease])
        cough = rng.binomial(1, np.array([0.1, 0.6, 0.8])[disease])
        admitted = rng.binomial(1, expit(1.2 * (fever - 38.5) + 0.2 * visits))
        return pd.DataFrame({"age": age, "visits": visits, "fever": fever, "cough": cough, "admitted": admitted})

    return Benchmark(dag, draw, _generated("mixed families, a fifth missing"), missing=0.2)


def standard_network(name: str) -> Benchmark:
    """A network of the bnlearn repository (Scutari 2010; CC BY-SA 3.0), with some nodes hidden."""
    hidden, checksum = _STANDARD[name]
    download = Download(f"networks/{name}.bif", f"{_BNLEARN}/{name}.bif.gz", f"sha256:{checksum}", gzipped=True)
    (path,), source = fetch_all(f"{name} ({', '.join(hidden)} hidden)", download)
    return _discrete({node: {**spec, "hidden": node in hidden} for node, spec in read_bif(path).items()}, source)


BENCHMARKS: dict[str, Callable[[], Benchmark]] = {
    **{make.__name__: make for make in (coin, mixture, factor, figure1, mixed)},
    **{name: partial(standard_network, name) for name in _STANDARD},
}
