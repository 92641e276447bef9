import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.base import clone

import otpdag
from otpdag import BayesianNetwork, BernoulliHMM, ImageCodec, PoissonHMM, TopicModel

STORED = Path(__file__).parents[1] / "stored"
ANSWERS = {path.parent.name: json.loads(path.read_text()) for path in sorted(STORED.glob("*/answers.json"))}
NAMES = ["topics", "poisson", "chorales", "images", "network"]


def shifted(parameters, n, rng):
    return rng.normal(parameters["mean"], 1, n)


@pytest.fixture
def examples(small_bars, pictures, clinic):
    """For each task: an estimator, its data, and a question that depends on all it has learned."""
    counts, bits = np.arange(20) % 7 * 3, np.arange(40).reshape(10, 4) % 3 == 0
    steps = pd.DataFrame({"level": np.sqrt(counts), "count": counts, "push": np.arange(20) % 3})
    mixed = otpdag.HMM(2, {"level": otpdag.Normal(), "count": otpdag.NegativeBinomial()}, covariates=["push"])
    switching = otpdag.HMM(2, {"level": otpdag.StudentT()}, regressors={"level": ["push"]})
    tied = (
        otpdag.DAG().input("push").observed("size", otpdag.Gamma(), ["push"]).observed("more", otpdag.Gamma(), ["push"])
    )
    tied.tie("size", "more")
    notes = ["Cats purr", "dogs chase CATS", "Straße und Brücke", "東京の橋"] * 3
    return {
        "text": (TopicModel(2), notes, TopicModel.transform),
        "gaussian": (otpdag.GaussianHMM(2), steps[["level"]].to_numpy(), otpdag.GaussianHMM.predict_proba),
        "categorical": (otpdag.CategoricalHMM(2), counts // 3, otpdag.CategoricalHMM.predict_proba),
        "switching": (switching, steps, otpdag.HMM.predict_proba),
        "tied": (
            BayesianNetwork(tied),
            steps.assign(size=steps["level"] + 1, more=counts + 2),
            lambda net, x: net.score(x),
        ),
        "mixed": (mixed, steps, otpdag.HMM.predict_proba),
        "simulator": (
            otpdag.SimulatorModel(shifted, {"mean": (0, 9)}),
            steps[["level"]],
            lambda fit, _: fit.parameters_,
        ),
        "topics": (TopicModel(3), small_bars.counts[:30], TopicModel.transform),
        "poisson": (PoissonHMM(2, transmat=np.array([[0.9, 0.1], [0.2, 0.8]])), counts, PoissonHMM.predict_proba),
        "chorales": (BernoulliHMM(2), bits, BernoulliHMM.predict_proba),
        "images": (
            ImageCodec(8, width=2),
            pictures[:2, :8, :8],
            lambda codec, x: codec.decode(codec.encode(x)).mean(0),
        ),
        "network": (
            BayesianNetwork(clinic[0]),
            clinic[1][:30].mask(np.eye(30, 5) > 0),
            lambda net, x: net.infer(x).to_numpy(),
        ),
    }


@pytest.mark.stops_early
@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=2, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 2**31))
def test_the_round_trip_changes_no_answer(examples, name, seed):
    estimator, data, ask = examples[name]
    estimator.set_params(max_steps=3, random_state=seed).fit(data).save("model")
    for copy in (otpdag.load("model"), pickle.loads(pickle.dumps(estimator))):
        np.testing.assert_array_equal(ask(copy, data), ask(estimator, data))
        assert copy.random_state == seed


@pytest.mark.stops_early
@pytest.mark.parametrize("name", NAMES)
def test_seeds_repeat_and_leave_the_callers_alone(examples, name):
    estimator, data, ask = examples[name]
    state = torch.get_rng_state()
    first, second, third = (
        ask(clone(estimator).set_params(max_steps=3, random_state=seed).fit(data), data) for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(first, third)
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize(("version", "name"), [(version, name) for version in ANSWERS for name in ANSWERS[version]])
def test_stored_files_still_give_their_answers(examples, version, name):
    (_, data, ask), expected = examples[name.partition("-")[0]], ANSWERS[version][name]
    np.testing.assert_allclose(
        ask(otpdag.load(STORED / version / f"{name}.otpdag"), data), expected, atol=1 if "images" in name else 1e-5
    )


def test_pickles_damage_and_newer_versions_are_refused():
    np.savez("pickled.npz", header=np.array([{}], dtype=object))
    np.savez("newer.npz", header=np.frombuffer(b'{"format_version": 99}', np.uint8))
    Path("cut").write_bytes((STORED / "v1/topics.otpdag").read_bytes()[:300])
    for path, message in (("pickled.npz", "pickle"), ("newer.npz", "upgrade"), ("cut", "cut is not an otpdag model")):
        with pytest.raises(ValueError, match=message):
            otpdag.load(path)


def test_importing_loads_nothing_heavy_and_a_fit_no_extra():
    code = """
import sys, otpdag
print(*{"torch", "matplotlib"} & set(sys.modules))
otpdag.PoissonHMM(2, max_steps=2).fit([1, 9]).save("model")
print(*{"torch", "hydra", "wandb", "gensim"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).splitlines() == ["", "torch"]
