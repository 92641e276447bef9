"""A graph's fit does not depend on units, on where a circle is cut, on the seed's sign, or on having been saved."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special

import otpdag
from otpdag import DAG, HMM, BayesianNetwork, Bernoulli, Categorical, Normal, Poisson, VonMises
from otpdag.errors import InputError
from otpdag.methods import OTP

pytestmark = pytest.mark.filterwarnings("ignore:This score is a Monte Carlo")


def turn(angles):
    return np.angle(np.exp(1j * angles))


@pytest.mark.parametrize("seed", range(6))
def test_an_angle_is_regressed_on_numbers_through_any_number_of_turns(seed):
    rng, width = np.random.default_rng(seed), 1 + seed % 2
    frame = pd.DataFrame(rng.integers(0, 24, (200, width)) if seed < 2 else rng.normal(5, 3, (200, width)))
    frame, slopes = frame.add_prefix("x"), rng.uniform(-2.5, 2.5, width) * (seed < 5)
    dag = DAG().observed("y", VonMises(), list(frame))
    for name in frame:
        dag.input(name)
    angles, method = rng.vonmises(frame @ slopes + 1, 4), "batch_em" if seed == 2 else "otp"
    fits = [
        BayesianNetwork(dag, method=method, random_state=seed).fit(frame.assign(y=values)).parameters_["y"].values[0]
        for values in (angles, (angles + 2) % (2 * np.pi))
    ]
    np.testing.assert_allclose(fits[0][1:-1], slopes, atol=0.05)
    np.testing.assert_allclose(fits[1][1:], fits[0][1:], rtol=1e-2, atol=1e-4)
    assert turn(fits[1][0] - fits[0][0]) == pytest.approx(2, abs=1e-2)


def test_hidden_classes_each_find_their_own_line_of_angles():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.uniform(0, 10, 400)})
    frame["y"] = rng.vonmises(frame["x"] * rng.choice([-1.5, 2.0], 400), 8)
    dag = DAG().input("x").hidden("z", Categorical(2)).observed("y", VonMises(), ["z", "x"])
    slopes = BayesianNetwork(dag, random_state=0).fit(frame).parameters_["y"]["x"]
    np.testing.assert_allclose(np.sort(slopes), [-1.5, 2], atol=0.05)


@pytest.mark.parametrize("child", [VonMises(), Normal(), Bernoulli()])
def test_an_angle_is_no_regressor(child):
    dag = DAG().observed("a", VonMises()).observed("b", child, ["a"])
    with pytest.raises(InputError, match="angle 'a' cannot be a parent of 'b'.*cosine"):
        BayesianNetwork(dag).fit(pd.DataFrame({"a": [0.1, 3.0], "b": [0, 1]}))


DAYS = pd.Series(pd.date_range("2021-03-01", periods=30))
DATES = {
    "ns": DAYS.astype("datetime64[ns]"),
    "s": DAYS.astype("datetime64[s]"),
    "zoned": DAYS.dt.tz_localize("Asia/Tokyo"),
    "objects": DAYS.dt.date,
    "text": DAYS.astype(str),
    "periods": DAYS.dt.to_period("D"),
    "durations": DAYS - DAYS[0],
}


@pytest.mark.parametrize("form", DATES)
def test_dates_are_refused_with_a_remedy_that_gives_days(form):
    frame = pd.DataFrame({"t": DATES[form], "y": np.arange(30.0) ** 2})
    models = [
        BayesianNetwork(DAG().input("t").observed("y", Normal(), ["t"])),
        BayesianNetwork(DAG().observed("t", Normal())),
        HMM(2, {"y": Normal()}, regressors={"y": ["t"]}),
    ]
    for model in models:
        with pytest.raises(InputError, match="'t' holds dates") as refusal:
            model.fit(frame)
    remedy = str(refusal.value).split("such as ")[1].split(", or declare")[0]
    assert (eval(remedy, {"pd": pd, "frame": frame}).diff()[1:] == 1).all()


def items(seed, family):
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(300, 1)) * [1.5, 1, 1.2, -0.6]
    values = {"bits": rng.random(logits.shape) < special.expit(logits), "counts": rng.poisson(np.exp(logits / 2))}
    dag = DAG().hidden("trait", Normal())
    for name in "abcd":
        dag.observed(name, family, ["trait"])
    return dag, pd.DataFrame(values.get(family.support, rng.normal(logits)), columns=[*"abcd"])


@pytest.mark.stops_early
@pytest.mark.parametrize(
    ("family", "method"),
    [(Bernoulli(), "otp"), (Normal(), "batch_em"), (Poisson(), "otp"), (Normal(), "otp_amortised")],
)
def test_a_trait_rises_with_the_total_and_mirroring_it_changes_no_score(family, method):
    dag, frame = items(0, family)
    net = BayesianNetwork(dag, method=method, max_steps=60, n_init=1, random_state=0)
    module, _ = net.prepare(frame)
    otpdag.fit.loop.train(module)
    scores = []
    for _ in range(2):
        scores.append(net.adopt(module).score(frame))
        assert np.corrcoef(net.infer(frame)["trait", "mean"], frame.sum(axis=1))[0, 1] > 0.5
        with torch.no_grad():
            for name in frame:
                module.model.mechanisms[name].slopes.neg_()
            if proposal := getattr(module.backward_map, "proposal", None):
                proposal.mirror("trait")
    assert scores[0] == pytest.approx(scores[1])
    assert scores[0] == pytest.approx(module.scores(module.problem.rows)["log_likelihood"])


@pytest.mark.stops_early
@pytest.mark.parametrize("seed", range(3))
def test_a_stored_graph_keeps_labels_their_types_and_order_and_settings(seed):
    rng = np.random.default_rng(seed)
    labels = {
        "ordered": pd.Categorical(["low", "mid", "high"], ["mid", "low", "high"], ordered=True),
        "numbers": pd.Categorical([30, 10, 20], [30, 10, 20]),
        "digits": ["01", "2", "10"],
        "floats": np.float32([0.1, 1.5, 2]),
        "nullable": pd.array([7, -1, 3], "Int8"),
        "flags": [True, False, True],
        "days": pd.to_datetime(["2020-01-02", "2020-01-01", "2021-01-01"]),
        "bins": pd.cut([1, 5, 9], 3),
    }
    frame = pd.DataFrame(
        {name: pd.Series(values).take(rng.integers(3, size=40)).array for name, values in labels.items()}
    ).assign(y=rng.normal(size=40))
    parent = list(labels)[seed]
    dag = DAG().input(parent, Categorical() if seed else None).hidden("z", Categorical(np.array(["b", "a"])))
    dag.observed("y", Normal(sd=np.array([1, 2], np.float32)[:, None]), ["z", parent])
    for name in labels.keys() - {parent}:
        dag.observed(name, Categorical(pd.unique(frame[name]) if seed == 2 else None))
    net = BayesianNetwork(dag, method=OTP(max_steps=3), n_init=1, smoothing=0.5, random_state=seed).fit(frame)
    net.save("model")
    stored = otpdag.load("model")
    for name, table in net.parameters_.items():
        pd.testing.assert_frame_equal(stored.parameters_[name], table)
    pd.testing.assert_frame_equal(stored.infer(frame), net.infer(frame))
    pd.testing.assert_frame_equal(stored.sample(inputs=frame), net.sample(inputs=frame))
    assert stored.score(frame) == net.score(frame) == stored.fit(frame).score(frame)
