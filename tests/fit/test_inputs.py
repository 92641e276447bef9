"""Input that could give a wrong answer without a word, or exhaust the memory."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from otpdag import DAG, BayesianNetwork, Categorical, GaussianHMM, Normal, Poisson, PoissonHMM, TopicModel, load


def network(frame, **families):
    dag = DAG()
    for name, family in families.items():
        dag.observed(name, family)
    return BayesianNetwork(dag, random_state=0).fit(frame)


@pytest.mark.stops_early
@pytest.mark.parametrize("kind", [PoissonHMM, TopicModel])
def test_named_columns_are_matched_by_name(kind):
    frame = pd.DataFrame(np.repeat([[1, 20], [20, 1]], 10, 0), columns=["calls", "mails"])
    kind(2, max_steps=10, random_state=0).fit(frame).save("model")
    model = load("model")
    answer = model.predict_proba if kind is PoissonHMM else model.transform
    assert (answer(frame[["mails", "calls"]]) == answer(frame)).all()
    with pytest.raises(ValueError, match="yet now missing:\n- mails"):
        answer(frame.rename(columns={"mails": "post"}))


@pytest.mark.stops_early
def test_what_is_not_used_is_named():
    frame = pd.DataFrame({"x": [0.0, 1, 5, 6], "z": 0})
    dag = DAG().hidden("z", Categorical(2)).observed("x", Normal(), ["z"])
    with pytest.warns(UserWarning, match="sample_weight="):
        fitted = BayesianNetwork(dag, max_steps=2).fit(frame, np.ones(4))
    with pytest.warns(UserWarning, match="hidden nodes are ignored: z"):
        fitted.infer(frame)
    with pytest.warns(UserWarning, match="not tied"):
        DAG().observed("a", Normal(), [], shared := torch.nn.Linear(1, 1)).observed("b", Normal(), [], shared)


@pytest.mark.parametrize("gap", [pd.NaT, pd.NA, None, "#N/A"])
def test_every_mark_of_a_missing_cell(gap):
    fitted = network(pd.DataFrame({"x": pd.Series([1.0, gap, 3.0], dtype=object)}), x=Normal())
    assert fitted.parameters_["x"]["mean"].item() == pytest.approx(2)


def test_masked_and_blank_cells_have_no_estimate():
    counts = np.ma.masked_array([[2, 7], [900, 7], [4, 7]], [[0, 1], [1, 1], [0, 1]])
    with pytest.warns(UserWarning, match="wholly blank"):
        np.testing.assert_allclose(PoissonHMM(1).fit(counts).lambdas_, [[3, np.nan]], atol=0.05)
    with pytest.warns(UserWarning, match="wholly blank"):
        fitted = network(pd.DataFrame({"x": [1.0, 2], "n": np.nan}), x=Normal(), n=Poisson())
    assert fitted.parameters_["n"].isna().all(axis=None)


@pytest.mark.parametrize(
    ("family", "labels", "note"), [(Categorical(), ["Nice", "NICE"], "NICE"), (Categorical(5), [1, 2, 3, 4], "0")]
)
def test_doubtful_labels_get_a_note(family, labels, note):
    with pytest.warns(UserWarning, match=note):
        network(pd.DataFrame({"x": labels}), x=family)


def test_a_parent_may_be_called_sd():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["sd", "y"])
    fitted = BayesianNetwork(DAG().observed("sd", Normal()).observed("y", Normal(), ["sd"])).fit(frame)
    assert fitted.parameters_["y"].columns.nunique() == 3


def test_a_subclass_says_what_it_will_load_as():
    class Mine(PoissonHMM):
        pass

    with pytest.warns(UserWarning, match="will load as a PoissonHMM"):
        Mine(1).fit([1, 2]).save("model")
    assert type(load("model")) is PoissonHMM


def test_ctrl_c_is_a_keyboard_interrupt():
    def interrupted(value, law):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        PoissonHMM(2, method="otp_amortised", cost=interrupted).fit([1, 2, 9])


CAPPED = """
import resource, sys
import numpy as np, pandas as pd, psutil, pytest
from otpdag import DAG, BayesianNetwork, Categorical, Normal, PoissonHMM, TopicModel
from otpdag.app import cli

resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**31,) * 2)
ids = pd.DataFrame({"id": [f"p{index}" for index in range(30_000)], "x": np.arange(30_000.0)})
for cause, estimator, data in [
    ("n_components", PoissonHMM(100_000), np.ones(10)),
    ("n_components", PoissonHMM(10_000), np.ones(16)),
    ("n_components", TopicModel(20_000), np.ones((3, 3))),
    ("z", BayesianNetwork(DAG().hidden("z", Categorical(100_001)).observed("x", Normal(), ["z"])), ids),
    ("id", BayesianNetwork(DAG().observed("id", Categorical()).observed("x", Normal(), ["id"])), ids),
]:
    with pytest.raises(ValueError, match=cause):
        estimator.fit(data)
np.savez("a.npz", np.zeros((40, 8, 8, 3), np.uint8))
for cause, command in [
    ("data.n_documents", "data.n_documents=1000000000"),
    ("task.n_rows", "task=network task.n_rows=1000000000"),
    ("4000", "task=images data=file data.path=a.npz data.size=4000"),
]:
    sys.argv[1:] = command.split()
    with pytest.raises(SystemExit, match=cause):
        cli.main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_work_that_cannot_fit_is_refused_by_name():
    done = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.stops_early
@pytest.mark.parametrize("stream", [iter, lambda texts: map(str, texts), lambda texts: dict(enumerate(texts)).values()])
def test_any_iterable_of_texts_is_read_as_a_list(stream):
    texts, model = ["cats purr", "dogs bark", "cats chase dogs"] * 3, TopicModel(2, max_steps=2, random_state=0)
    expected, score = model.fit(texts).transform(texts), model.score(texts)
    np.testing.assert_array_equal(model.fit_transform(stream(texts)), expected)
    np.testing.assert_array_equal(model.fit(stream(texts)).transform(stream(texts)), expected)
    assert model.score(stream(texts)) == score
    assert model.prepare(stream(texts), validation=stream(texts[:2]))[1].validation.shape[0] == 2


@pytest.mark.stops_early
def test_a_missing_text_is_an_empty_one_even_alone():
    model = TopicModel(2, max_steps=2, random_state=0).fit(["cats purr", "dogs bark"])
    expected = model.transform([None, "cats"])[:1]
    for missing in (None, np.nan, pd.NA):
        for container in (list, iter, np.array, pd.Series, pd.DataFrame):
            np.testing.assert_array_equal(model.transform(container([missing])), expected)


@pytest.mark.parametrize("kind", ["datetime64[ns]", "timedelta64[s]"])
def test_an_array_of_times_needs_a_unit(kind):
    with pytest.raises(ValueError, match="need a unit"):
        GaussianHMM(1).fit(np.arange(9).astype(kind))
