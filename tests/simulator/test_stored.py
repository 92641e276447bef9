"""Files that release 0.3.0 wrote, before simulators had one engine."""

import json
from pathlib import Path

import numpy as np
import pytest

from otpdag import SimulatorModel, load
from otpdag.fit.loop import train

STORED = Path(__file__).parents[1] / "stored/v3_more"


@pytest.mark.parametrize(("name", "intervals"), json.loads((STORED / "intervals.json").read_text()).items())
def test_a_model_file_gives_the_same_intervals_even_if_saved_again(name, intervals):
    load(STORED / f"{name}.otpdag").save("again")
    np.testing.assert_allclose(load("again").intervals(), intervals, rtol=1e-7)


def test_the_checkpoint_of_a_search_goes_on_to_the_estimate():
    def gaussian(given, n, rng):
        return rng.normal(given["mean"], given["sd"], (n, 8))

    rows = np.random.default_rng(0).normal(1, 2, (60, 8))
    model = SimulatorModel(gaussian, {"mean": (-5, 5), "sd": (0.1, 9)}, random_state=0)
    module, _ = model.prepare(rows)
    with pytest.warns(UserWarning, match="revised"):
        train(module, STORED / "simulator_search.ckpt")
    assert model.adopt(module).parameters_.tolist() == pytest.approx([rows.mean(), rows.std()], abs=0.07)
