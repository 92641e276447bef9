"""General graphs against pgmpy, Pyro, StepMix and girth."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from girth import twopl_mml
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.parameter_estimator import DiscreteEM
from pyro.infer.autoguide import AutoNormal
from scipy.signal import lfilter
from scipy.special import expit, logsumexp
from scipy.stats import multivariate_normal
from stepmix import StepMix

from otpdag import DAG, BayesianNetwork, Bernoulli, Categorical, MultivariateNormal, Normal
from otpdag.io import networks
from scripts.bench.measure import Comparison, Meter, Scores, fitted


def _splits(benchmark: networks.Benchmark, seed: int, smoke: bool) -> list[pd.DataFrame]:
    rng = np.random.default_rng(seed)
    return [benchmark.draw(500 if smoke else 10_000, rng)[benchmark.dag.graph().observed] for _ in range(2)]


def alarm(seed: int, smoke: bool) -> Comparison:
    benchmark, iterations = networks.standard_network("cancer" if smoke else "alarm"), 3
    (train, test), graph, nodes = _splits(benchmark, seed, smoke), benchmark.dag.graph(), benchmark.dag.to_nodes()

    def theirs(meter: Meter, _: object) -> Scores:
        labels = {name: nodes[name]["categories"] for name in graph.observed}
        sizes = {name: len(nodes[name]["categories"]) for name in graph.hidden}
        with meter:
            model = DiscreteBayesianNetwork(list(graph.arcs.edges), latents=set(graph.hidden))
            options = {"max_iter": iterations, "seed": seed, "n_jobs": torch.get_num_threads(), "show_progress": False}
            tables = DiscreteEM(labels, sizes, **options).fit(model, train).parameters_
        for table in tables:
            # Smoothed a little, as ours are, or one unseen combination would decide the score.
            probs = np.moveaxis(table.values, 0, -1) + 1e-4
            nodes[table.variable].update(parents=table.variables[1:], probs=probs / probs.sum(-1, keepdims=True))
        return {"log_likelihood": BayesianNetwork(DAG.from_nodes(nodes), max_steps=1, n_init=1).fit(train).score(test)}

    def ours(meter: Meter, earlier: dict[str, Scores]) -> Scores:
        model = meter.fit(BayesianNetwork(benchmark.dag, random_state=seed), train, quality=lambda m: m.score(test))
        target = earlier["pgmpy"]["log_likelihood"]
        return {
            "log_likelihood": model.score(test),
            "seconds_to_target": meter.time_to(lambda value: value >= target),
        }

    note = f"Held-out nats per row. pgmpy's EM is capped at {iterations} iterations, and its result is the target."
    return Comparison(benchmark.source.label, "log_likelihood", {"pgmpy": theirs, "otp": ours}, note)


def factor(seed: int, smoke: bool) -> Comparison:
    benchmark, steps = networks.factor(), 20 if smoke else 600
    train, test = _splits(benchmark, seed, smoke)
    assert benchmark.log_density is not None
    target = benchmark.log_density(test).mean() - 0.02

    def closed_form(means: np.ndarray, loadings: np.ndarray, noise: np.ndarray) -> float:
        return float(multivariate_normal(means, np.outer(loadings, loadings) + np.diag(noise**2)).logpdf(test).mean())

    def scores(meter: Meter) -> Scores:
        return {
            "log_likelihood": meter.curve[-1][1],
            "seconds_to_target": meter.time_to(lambda value: value >= target),
        }

    def ours(meter: Meter, _: object) -> Scores:
        estimator = BayesianNetwork(benchmark.dag, random_state=seed, max_steps=steps if smoke else None)
        meter.fit(
            estimator, train, quality=lambda m: closed_form(*pd.concat([m.parameters_[x] for x in test]).to_numpy().T)
        )
        return scores(meter)

    def model(rows: torch.Tensor) -> None:
        means, loadings = pyro.param("means", torch.zeros(5)), pyro.param("loadings", lambda: 0.3 * torch.randn(5))
        noise = pyro.param("log_noise", torch.zeros(5)).exp()
        with pyro.plate("rows", len(rows)):
            z = pyro.sample("z", pyro.distributions.Normal(0.0, 1.0))
            pyro.sample("x", pyro.distributions.Normal(means + z.unsqueeze(-1) * loadings, noise).to_event(1), obs=rows)

    def theirs(meter: Meter, _: Any) -> Scores:
        pyro.set_rng_seed(seed)
        pyro.enable_validation(False)
        centre, scale = train.mean().to_numpy(), train.std().to_numpy()
        rows = torch.tensor((train.to_numpy() - centre) / scale).float()
        optimiser = pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.02 ** (1 / steps)})
        svi = pyro.infer.SVI(model, AutoNormal(model), optimiser, pyro.infer.Trace_ELBO())
        for _ in range(steps // 10):
            with meter:
                for _ in range(10):
                    svi.step(rows)
            means, loadings, log_noise = (
                pyro.param(name).detach().numpy() for name in ("means", "loadings", "log_noise")
            )
            meter.point(closed_form(centre + scale * means, scale * loadings, scale * np.exp(log_noise)))
        return scores(meter)

    note = (
        f"Held-out nats per row, in closed form; the target is 0.02 below the truth. Pyro runs {steps} full-batch "
        "steps of AutoNormal on standardised columns, with Adam decaying from 0.1."
    )
    return Comparison(benchmark.source.label, "log_likelihood", {"otp": ours, "pyro": theirs}, note)


def latent_classes(seed: int, smoke: bool) -> Comparison:
    rng, n_rows, n_items = np.random.default_rng(seed), 1000 if smoke else 100_000, 20
    probs = rng.uniform(0.1, 0.9, (4, n_items))[rng.choice(4, n_rows, p=[0.4, 0.3, 0.2, 0.1])]
    frame = pd.DataFrame((rng.random(probs.shape) < probs).astype(int)).add_prefix("x")
    dag = DAG().hidden("class", Categorical(4))
    for name in frame:
        dag.observed(name, Bernoulli(), ["class"])
    peer = StepMix(4, measurement="binary", abs_tol=1e-6, random_state=seed, progress_bar=0)
    sides = {"otp": fitted(BayesianNetwork(dag, random_state=seed), frame), "StepMix": fitted(peer, frame)}
    note = "Nats per row. StepMix runs one start, and stops at a gain of 1e-6 a row in place of its default 1e-10."
    return Comparison(f"4 latent classes, {n_rows:,} rows of {n_items} items", "log_likelihood", sides, note)


def _test_answers(n_rows: int, n_items: int, seed: int) -> tuple[DAG, pd.DataFrame]:
    """A two-parameter logistic model, and answers from it."""
    rng = np.random.default_rng(seed)
    chances = expit(rng.normal(size=n_items) + rng.normal(size=(n_rows, 1)) * rng.uniform(0.7, 2, n_items))
    frame = pd.DataFrame((rng.random(chances.shape) < chances).astype(int)).add_prefix("x")
    dag = DAG().hidden("ability", Normal())
    for name in frame:
        dag.observed(name, Bernoulli(), ["ability"])
    return dag, frame


def item_response(seed: int, smoke: bool) -> Comparison:
    n_rows, n_items = (200, 5) if smoke else (1000, 200)
    dag, frame = _test_answers(n_rows, n_items, seed)
    answers = frame.to_numpy()

    def scores(intercepts: np.ndarray, slopes: np.ndarray) -> Scores:
        abilities = np.linspace(-7, 7, 701)
        logits, prior = intercepts + np.outer(abilities, slopes), np.exp(-(abilities**2) / 2)
        logs = answers @ logits.T - np.logaddexp(0, logits).sum(1)
        return {"log_likelihood": logsumexp(logs, 1, prior / prior.sum()).mean()}

    def ours(meter: Meter, _: object) -> Scores:
        with meter:
            model = BayesianNetwork(dag, random_state=seed).fit(frame)
        return scores(*pd.concat([model.parameters_[name] for name in frame]).to_numpy().T)

    def theirs(meter: Meter, _: object) -> Scores:
        with meter:
            estimate = twopl_mml(answers.T)
        return scores(-estimate["Discrimination"] * estimate["Difficulty"], estimate["Discrimination"])

    note = "Nats per row, by one fine grid for both. girth runs `twopl_mml` with its defaults."
    label = f"Item response, {n_rows:,} people and {n_items} items"
    return Comparison(label, "log_likelihood", {"otp": ours, "girth": theirs}, note)


def item_check(seed: int, smoke: bool) -> Comparison:
    dag, frame = _test_answers(*((200, 5) if smoke else (1000, 20)), seed)

    def ours(meter: Meter, _: object) -> Scores:
        model = BayesianNetwork(dag, random_state=seed).fit(frame)
        with meter:
            return {"p_value": model.check(frame).p_value}

    label = f"check() on {frame.shape[1]} items and {len(frame):,} people"
    return Comparison(label, "p_value", {"otp": ours}, "The model is the right one. Its fit is not timed.")


class _Decoder(torch.nn.Module):
    def __init__(self, n_outputs: int) -> None:
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(2, 64), torch.nn.Tanh(), torch.nn.Linear(64, n_outputs))

    def forward(self, *parents: torch.Tensor) -> torch.distributions.Distribution:
        return torch.distributions.Independent(torch.distributions.Normal(self.layers(torch.stack(parents, -1)), 1), 1)


def wide_inference(seed: int, smoke: bool) -> Comparison:
    frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(20, 8 if smoke else 784))).add_prefix("x")

    def ours(meter: Meter, _: object) -> Scores:
        torch.manual_seed(seed)
        dag = DAG().hidden("a", Normal(0, 1)).hidden("b", Normal(0, 1))
        dag.observed("x", MultivariateNormal(list(frame)), ["a", "b"], _Decoder(frame.shape[1]))
        with warnings.catch_warnings(action="ignore"):
            model = BayesianNetwork(dag, max_steps=1, n_init=1, random_state=seed).fit(frame)
        with meter:
            return {"rows": len(model.infer(frame))}

    label = f"infer() under a network with {frame.shape[1]} outputs"
    return Comparison(label, "rows", {"otp": ours}, "The memory includes that of one untimed step of the fit.")


def hidden_chain(seed: int, smoke: bool) -> Comparison:
    rng, (n_rows, n_steps) = np.random.default_rng(seed), (100, 5) if smoke else (500, 100)
    states = lfilter([0.6], [1, -0.8], rng.normal(size=(n_rows, n_steps)))
    frame, dag = pd.DataFrame(rng.normal(states, 0.5)).add_prefix("x"), DAG()
    for step, name in enumerate(frame):
        dag.hidden(f"z{step}", Normal(), [f"z{step - 1}"] if step else []).observed(name, Normal(), [f"z{step}"])
    label = f"{n_steps} hidden Normal nodes in a chain, each with a noisy column, {n_rows:,} rows"
    sides = {"otp": fitted(BayesianNetwork(dag, random_state=seed), frame)}
    return Comparison(label, "log_likelihood", sides, "Nats per row.")


def chain(seed: int, smoke: bool) -> Comparison:
    rng, (n_rows, n_nodes) = np.random.default_rng(seed), (100, 5) if smoke else (2000, 100)
    reals = lfilter([0.6], [1, -0.8], rng.normal(size=(n_rows, n_nodes)))
    sides = {}
    for family, values in ((Bernoulli(), reals > 0), (Normal(), reals)):
        frame = pd.DataFrame(values.astype(float)).add_prefix("x").mask(rng.random(values.shape) < 0.1)
        dag = DAG()
        for index, name in enumerate(frame):
            dag.observed(name, family, list(frame.columns[max(0, index - 1) : index]))
        sides[f"otp, {type(family).__name__}"] = fitted(BayesianNetwork(dag, random_state=seed), frame)
    label = f"{n_nodes} chained nodes, {n_rows:,} rows, 10% missing"
    return Comparison(label, "log_likelihood", sides, "Nats per row.")


COMPARISONS = {
    make.__name__: make
    for make in (alarm, factor, latent_classes, item_response, item_check, wide_inference, chain, hidden_chain)
}
