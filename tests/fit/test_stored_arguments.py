"""What was given to a chain or a topic model comes back from its file, in whatever container or type it came."""

from datetime import date, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch

import otpdag
from otpdag import HMM, Categorical, TopicModel
from otpdag.fit.storage import read_model, write_model

DAYS = pd.date_range("2024-03-30", periods=3)[::-1]
LABELS = {
    "text": pd.Index(["low", "10", "high"]),
    "whole": pd.Index([3, 1, 2], "int8"),
    "range": range(3),
    "real": np.array([0.1, 2.0, -1.5], np.float32),
    "truth": [True, False],
    "dates": DAYS.as_unit("s"),
    "numpy dates": DAYS.as_unit("ns").to_numpy(),
    "zoned": DAYS.tz_localize("Europe/Oslo"),
    "days": [date(2024, 1, day) for day in (3, 1, 2)],
    "times": [time(9), time(8, 30)],
    "durations": pd.to_timedelta([90, 5, 20], "min"),
    "months": pd.period_range("2024-01", periods=3, freq="M")[::-1],
    "weeks": pd.period_range("2024-01", periods=3, freq="W"),
    "bins": pd.cut([0.5], [0, 1, 2.5, 9]).categories,
    "prices": [Decimal("1.50"), Decimal("0.25")],
}


def reloaded(model):
    model.save("model")
    return otpdag.load("model")


def test_labels_keep_their_type_and_value(tmp_path):
    write_model(tmp_path / "model", LABELS, {})
    for name, stored in read_model(tmp_path / "model")[0].items():
        if name in LABELS:
            pd.testing.assert_index_equal(pd.Index(stored), pd.Index(pd.Index(LABELS[name]).tolist()), exact=False)


@pytest.mark.stops_early
@pytest.mark.parametrize("declared", [True, False])
def test_a_chain_keeps_its_labels_and_their_order(declared):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            name: pd.Categorical.from_codes(rng.integers(len(labels), size=40), list(labels), ordered=True)
            for name, labels in LABELS.items()
        }
    )
    emissions = {name: Categorical(labels if declared else None) for name, labels in LABELS.items()}
    loaded = reloaded(fitted := HMM(2, emissions, n_init=1, max_steps=2, random_state=0).fit(frame))
    for name, table in fitted.parameters_.items():
        pd.testing.assert_frame_equal(loaded.parameters_[name], table)
    pd.testing.assert_frame_equal(loaded.sample(30)[0], fitted.sample(30)[0])
    pd.testing.assert_frame_equal(loaded.forecast(frame), fitted.forecast(frame))
    assert loaded.score(frame) == fitted.score(frame) == pytest.approx(loaded.fit(frame).score(frame))


@pytest.mark.stops_early
@pytest.mark.parametrize("container", [tuple, np.array, pd.Series, torch.tensor, lambda rows: pd.DataFrame(rows).T])
def test_a_chain_keeps_its_arguments_in_any_container(container):
    def given(values):
        flat = np.ndim(values) == 1
        whole = container(values)
        return whole.squeeze() if flat and isinstance(whole, pd.DataFrame) else whole

    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 4)), columns=[*"abcd"])
    moves = [[0.75, 0.25], [0.25, 0.75]]
    chain = {"transmat": np.array(moves) if container is pd.Series else given(moves), "startprob": given([0.25, 0.75])}
    emissions = {"a": otpdag.Normal(sd=given([1.0, 2.0])), "pair": otpdag.MultivariateNormal(frame.columns[1:3])}
    options = {"n_init": np.int8(1), "max_steps": 2, "smoothing": np.float32(0.5), "random_state": np.int64(1)}
    for model in (
        HMM(2, emissions, regressors={"a": frame.columns[3:]}, **chain, **options),
        otpdag.GaussianHMM(2, covariance_type="tied", **chain, **options),
    ):
        loaded = reloaded(model.fit(frame))
        assert loaded.score(frame) == model.score(frame) == loaded.fit(frame).score(frame)


@pytest.mark.stops_early
@pytest.mark.parametrize("container", [list, set, frozenset, np.array, pd.Series, pd.Index])
def test_a_topic_model_keeps_its_words(container):
    texts = ["cats purr and nap", "dogs bark and nap", "Cats chase dogs"] * 3
    model = TopicModel(2, stop_words=container(["and", "nap"]), min_documents=np.int64(2), max_steps=2, random_state=0)
    loaded = reloaded(model.fit(texts))
    assert loaded.vocabulary_ == model.vocabulary_ and loaded.components_.dtype == model.components_.dtype
    np.testing.assert_array_equal(loaded.fit_transform(texts), model.transform(texts))
