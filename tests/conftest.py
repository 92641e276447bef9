import gc
import json
import os
import sys
import warnings
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # the tests run in parallel, and their tensors are small

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import settings

from otpdag import (
    DAG,
    HMM,
    BayesianNetwork,
    Bernoulli,
    BernoulliHMM,
    Categorical,
    ImageCodec,
    MultivariateNormal,
    NegativeBinomial,
    Normal,
    Poisson,
    PoissonHMM,
    SimulatorModel,
    TopicModel,
)
from otpdag.app import cli
from otpdag.hmm import recipes as hmm
from otpdag.images import recipes as images
from otpdag.io.corpora import bars
from otpdag.io.images import waves
from otpdag.network.fitting import recipes as network
from otpdag.records import read_record
from otpdag.simulator import recipes as simulator
from otpdag.topics import recipes as topics

RECIPES = {
    "bars": topics.BARS,
    "topics": topics.CORPUS,
    "poisson": hmm.POISSON,
    "chorales": hmm.CHORALES,
    "hmm": hmm.ANY,
    "images": images.RECIPES,
    "network": network.RECIPES,
    "simulator": simulator.SEARCH,
    "differentiable": simulator.GRADIENT,
}

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("stops_early"):
            item.add_marker(pytest.mark.filterwarnings("ignore:The fit stopped after"))
    gc.freeze()  # or every full collection walks through all of torch and Lightning


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Each test has its own folder, data cache and random state."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OTPDAG_DATA", str(tmp_path / "data"))
    monkeypatch.setattr("otpdag.io.downloads.user_cache_path", lambda name: tmp_path / "cache")
    torch.manual_seed(0)


@pytest.fixture
def otpdag_cli(monkeypatch):
    """Runs the command in this process; a failure raises SystemExit with its message."""
    warnings.filterwarnings("default", "The fit stopped after")  # as in a process of its own

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["otpdag", *" ".join(arguments).split()])
        cli.main()

    return run


@pytest.fixture
def records(tmp_path):
    return lambda folder="results": [read_record(path) for path in sorted(tmp_path.glob(f"{folder}/records/*/*.json"))]


@pytest.fixture
def stand_in_data():
    """Small files in the place of the real data sets."""
    rng = np.random.default_rng(0)
    for folder in ("octis/BBC_News", "poisson", "jsb"):
        Path("data", folder).mkdir(parents=True)
    lines = (f"{' '.join(f'w{w}' for w in rng.integers(0, 30, 12))}\t{split}\n" for split in ["train", "test"] * 15)
    Path("data/octis/BBC_News/corpus.tsv").write_text("".join(lines))
    for name in ("paper_counts", "earthquakes"):
        pd.DataFrame({"count": rng.poisson(20, 30)}).to_csv(f"data/poisson/{name}.csv", index=False)
    Path("data/jsb/jsb-chorales-quarter.json").write_text(
        json.dumps({k: rng.integers(60, 66, (3, 9, 2)).tolist() for k in ("train", "valid", "test")})
    )


@pytest.fixture(scope="session")
def small_bars():
    return bars(6, 300, 40, seed=0)


@pytest.fixture(scope="session")
def pictures():
    return waves(0).train[:48, :16, :16].copy()


@pytest.fixture(scope="session")
def clinic():
    """A graph of every family, and 1,500 rows from it."""
    rng = np.random.default_rng(0)
    disease, age = rng.choice(2, 1500, p=[0.7, 0.3]), rng.normal(5e8, 1e3, 1500)
    frame = pd.DataFrame(
        {
            "age": age,
            "fever": rng.normal(37 + 2 * disease + 2e-4 * (age - 5e8), 0.3),
            "visits": rng.poisson(1 + 5 * disease),
            "cough": rng.random(1500) < 0.1 + 0.7 * disease,
            "ward": np.where(rng.random(1500) < 0.2 + 0.6 * disease, "north", "None"),
        }
    )
    dag = DAG().hidden("disease", Categorical(2)).observed("age", Normal())
    dag.observed("fever", Normal(), ["age", "disease"]).observed("visits", Poisson(), ["disease"])
    return dag.observed("cough", Bernoulli(), ["disease"]).observed("ward", Categorical(2), ["disease"]), frame


def shifted(parameters, n, rng):
    return rng.normal(parameters["mean"], 1, (n, 2))


class Shifted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = torch.nn.Parameter(torch.ones(2))

    def forward(self, n):
        return self.mean + torch.randn(n, 2, device=self.mean.device)


@pytest.fixture
def tasks(small_bars, pictures, clinic):
    """By task, a small estimator and the arguments of its `fit`."""
    rng, shared = np.random.default_rng(0), {"random_state": 0}
    emissions = {"pair": MultivariateNormal(["fever", "other"]), "visits": NegativeBinomial(), "ward": Categorical()}
    return {
        "bars": (TopicModel(6, **shared), (small_bars.counts[:20],)),
        "topics": (TopicModel(6, paper_model="corpus", **shared), (small_bars.counts[:20],)),
        "poisson": (PoissonHMM(3, **shared), (rng.poisson(30, (12, 1)), [7, 5])),
        "chorales": (BernoulliHMM(3, **shared), (rng.integers(0, 2, (12, 4)), [7, 5])),
        "images": (ImageCodec(8, width=8, **shared), (pictures[:6],)),
        "network": (BayesianNetwork(clinic[0], **shared), (clinic[1][:40].mask(np.eye(40, 5) > 0),)),
        "hmm": (HMM(2, emissions, ["age"], **shared), (clinic[1][:12].assign(other=rng.normal(size=12)), [7, 5])),
        "simulator": (SimulatorModel(shifted, {"mean": (-3, 3)}, **shared), (rng.normal(size=(20, 2)),)),
        "differentiable": (SimulatorModel(Shifted(), **shared), (rng.normal(size=(20, 2)),)),
    }


@pytest.fixture(params=["bars", "topics", "poisson", "chorales", "images", "network", "hmm"])
def task(request, tasks):
    return tasks[request.param]


def pytest_generate_tests(metafunc):
    if "every_fit" in metafunc.fixturenames:
        pairs = [(name, task) for task, recipes in RECIPES.items() for name in recipes]
        metafunc.parametrize("every_fit", pairs, indirect=True, ids="-".join)


@pytest.fixture
def every_fit(request, tasks):
    """Each method on each task that it fits."""
    estimator, data = tasks[request.param[1]]
    if request.param == ("batch_em", "network"):
        data = (data[0].dropna(subset="age"),)  # it cannot sum over a missing real
    return estimator.set_params(method=request.param[0]), data
