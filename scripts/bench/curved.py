"""Graphs with curved mechanisms: transport beside likelihood methods, and the calibration of `check`.

The fits were developed on graphs 0 to 99. These are from graph 10,000 on.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from otpdag import DAG, BayesianNetwork, Bernoulli, Categorical, Normal, Poisson
from scripts.bench import curved_peers
from scripts.bench.curved_graphs import CurvedGraph, curved_graph
from scripts.bench.measure import Comparison, Meter, Scores

_FIRST, _WITHIN = 10_000, 0.08
_NOTE = "1,000 rows, and 2 to 4 hidden roots. The errors are the mean relative ones of the gains, and of the noises."


def _ours(graph: CurvedGraph, options: dict[str, Any], meter: Meter, _: object = None) -> Scores:
    with meter, warnings.catch_warnings(action="ignore"):
        net = BayesianNetwork(graph.dag(), random_state=0, **options).fit(graph.frame)
    errors = graph.errors_of(net.parameters_)
    return errors | {
        "within_8%": errors["error"] <= _WITHIN,
        "wrong_in_silence": errors["error"] > _WITHIN and net.converged_,
    }


def against_peers(seed: int, smoke: bool) -> Comparison:
    graph, steps = curved_graph(_FIRST + 100 + seed, 100 if smoke else 1000), {"max_steps": 3} if smoke else {}

    def peer(fit: Callable[..., Any], n_steps: int, meter: Meter, _: object) -> Scores:
        with meter:
            estimates = fit(graph, seed, 3 if smoke else n_steps)
        errors = graph.errors(*estimates)
        return errors | {"within_8%": errors["error"] <= _WITHIN}

    sides: dict[str, Any] = {
        "otp": partial(_ours, graph, steps),
        "otp_forward": partial(_ours, graph, steps | {"method": "otp_forward"}),
        "otp, η = 0": partial(_ours, graph, steps | {"eta": 0}),
        "importance-weighted EM": partial(peer, curved_peers.importance_weighted_em, 200),
        "Pyro SVI, mean field": partial(peer, partial(curved_peers.svi, flow=False), 2000),
        "Pyro SVI, flow": partial(peer, partial(curved_peers.svi, flow=True), 1500),
        "Pyro NUTS": partial(peer, curved_peers.nuts, 100),
    }
    note = (
        f"A seed is a graph. {_NOTE} With η = 0, otp has its particles and no transport. EM takes 200 steps, "
        "mean-field SVI 2,000, and the flow 1,500. NUTS takes 100 draws after 100 of warm-up, at a tree depth of at "
        "most 6."
    )
    return Comparison("Curved graphs, beside likelihood methods", "error", sides, note)


def many_graphs(seed: int, smoke: bool, composed: bool = False) -> Comparison:
    count = 1 if smoke else 6 if composed else 3
    graphs = [curved_graph(_FIRST + count * seed + index, 100 if smoke else 1000, composed) for index in range(count)]

    def side(method: str, meter: Meter, _: object) -> Scores:
        options = {"method": method, "max_steps": 3 if smoke else None}
        return dict(pd.DataFrame([_ours(graph, options, meter) for graph in graphs]).mean())

    sides: dict[str, Any] = {name: partial(side, name) for name in ("otp", "otp_forward")}
    label = "Graphs of composed curves, six a seed" if composed else "Curved graphs, three a seed"
    return Comparison(label, "error", sides, _NOTE)


def composed_graphs(seed: int, smoke: bool) -> Comparison:
    return many_graphs(seed, smoke, composed=True)


def checks(seed: int, smoke: bool) -> Comparison:
    dag = (
        DAG().hidden("ill", Categorical(2)).observed("fever", Normal(), ["ill"]).observed("visits", Poisson(), ["ill"])
    )
    dag.observed("admitted", Bernoulli(), ["fever"])

    def draw(rng: np.random.Generator) -> pd.DataFrame:
        ill = rng.random(400) < 0.3
        frame = pd.DataFrame({"fever": rng.normal(37 + 1.5 * ill, 0.5), "visits": rng.poisson(1 + 4 * ill)})
        return frame.assign(admitted=rng.logistic(size=400) < frame["fever"] - 38)

    def side(meter: Meter, _: object) -> Scores:
        found = []
        for index in range(1 if smoke else 10):
            rng = np.random.default_rng([seed, index])
            frame, new = draw(rng), draw(rng)
            net = BayesianNetwork(dag, n_init=1, random_state=0).fit(frame)
            with meter:
                found.append([net.check(each, n_simulations=99).p_value <= 0.05 for each in (frame, new)])
        return dict(zip(("rejects_own_rows", "rejects_new_rows"), np.mean(found, 0), strict=True))

    note = "Shares of ten data sets a seed, of 400 rows, on which check at 5% rejects the right graph."
    return Comparison("check on a mixture of mixed families", "rejects_own_rows", {"otp": side}, note)


COMPARISONS = {each.__name__: each for each in (against_peers, many_graphs, composed_graphs, checks)}
