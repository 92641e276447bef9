"""One run, a design and one series; and what a simulator's fit does by default."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import psutil
import pytest
import statsmodels.api as sm
import torch
from scipy import optimize, stats
from scipy.signal import lfilter
from sklearn.exceptions import ConvergenceWarning

from otpdag import SimulatorModel, load
from otpdag.simulator.evolution import EvolutionModule
from otpdag.simulator.search import Start
from otpdag.simulator.settings import window_length
from scripts.bench.public_simulators import RARE, SETTINGS

TIMES = np.linspace(0, 8, 30)
NORMAL = {"mean": (-5, 5), "sd": (0.1, 9)}


def fit(simulator, bounds, X, inputs=None, **options):
    return SimulatorModel(simulator, bounds, random_state=0, **options).fit(X, inputs=inputs)


def gaussian(given, n, rng):
    return rng.normal(given["mean"], given["sd"], n)


def test_one_oscillating_run_gets_least_squares_and_its_noise():
    setting = SETTINGS["one_wave"]
    known, times = setting.known, np.linspace(0, 20, 60)
    run = known.draw(1, 0)
    best, covariance, *_ = optimize.curve_fit(lambda t, a, f, p: a * np.sin(f * t + p), times, run[0], [2, 3.1, 1.2])
    found, errors = fit(known.function, known.bounds, run), np.sqrt(covariance.diagonal())
    assert (np.abs(found.parameters_[:3] - best) < 0.5 * errors).all() and found.converged_
    np.testing.assert_allclose(found.intervals().diff(axis=1)["high"][:3], 4 * errors, rtol=0.2)
    assert found.parameters_["noise"] == pytest.approx(0.6, rel=0.2) and found.check().p_value > 0.01


@pytest.mark.parametrize("layout", ["one row", "many rows", "one column"])
def test_a_simulator_without_noise_gets_least_squares(layout):
    def decay(given, n, rng):
        curve = given["size"] * np.exp(-given["rate"] * TIMES)
        return curve if layout == "one column" else np.tile(curve, (n, 1))

    rows = np.random.default_rng(0).normal(4 * np.exp(-0.5 * TIMES), 0.2, (20 if layout == "many rows" else 1, 30))
    best, covariance = optimize.curve_fit(
        lambda t, a, k: a * np.exp(-k * t), np.tile(TIMES, len(rows)), rows.ravel(), [4, 0.5]
    )
    found = fit(decay, {"size": (0, 10), "rate": (0, 3)}, rows[0] if layout == "one column" else rows)
    half = stats.t.ppf(0.975, rows.size - 2) * np.sqrt(covariance.diagonal())
    np.testing.assert_allclose(found.parameters_, best, rtol=1e-3)
    np.testing.assert_allclose(found.intervals(), np.c_[best - half, best + half], rtol=0.01)
    assert found.converged_ and found.check().plot().axes


def responds(given, inputs, rng):
    logits = given["level"] + given["slope"] * inputs["dose"] + (inputs["arm"] == "b")
    return pd.DataFrame({"alive": rng.random(len(inputs)) < 1 / (1 + np.exp(-logits))})


def test_a_design_of_coins_is_logistic_regression_and_survives_saving():
    rng = np.random.default_rng(0)
    design = pd.DataFrame({"dose": rng.uniform(0, 4, 300), "arm": rng.choice(["a", "b"], 300)})
    rows = responds({"level": -2, "slope": 1}, design, rng)
    peer = sm.Logit(rows, sm.add_constant(design["dose"]), offset=1.0 * (design["arm"] == "b")).fit(disp=0)
    fit(responds, {"level": (-5, 5), "slope": (-3, 3)}, rows, design).save("model")
    found = load("model", simulator=responds)
    assert (np.abs(found.parameters_.values - peer.params) < 0.6 * peer.bse).all()
    np.testing.assert_allclose(load("model").intervals(), peer.conf_int(), atol=0.25)
    assert found.sample(inputs=pd.DataFrame({"arm": "a", "dose": [-90, 90]}))["alive"].tolist() == [0, 1]
    assert found.check(inputs=design).p_value > 0.01 >= found.check(inputs=design, X=1 - rows).p_value


def line(given, inputs, rng):
    return rng.normal(given["mean"] * inputs[:, 0], given["sd"])


def test_a_design_rejects_a_wrong_shape_and_discounts_far_rows():
    inputs, noise = np.linspace(-2, 2, 80)[:, None], np.random.default_rng(0).normal(0, 0.5, 80)
    assert fit(line, NORMAL, inputs[:, 0] ** 3 + noise, inputs).check().p_value <= 0.01
    with pytest.warns(UserWarning, match="8 of 80 rows lie far"):
        found = fit(line, NORMAL, inputs[:, 0] + noise + 30 * (np.arange(80) % 10 == 0), inputs)
    assert found.parameters_.tolist() == pytest.approx([1, 0.5], abs=0.12)


DOSES = pd.DataFrame({"dose": np.linspace(0, 4, 200)})
NOISES = {  # what is seen of a line, and SciPy's likelihood of it
    "heavy tails": (
        lambda line, scale, rng: line + scale * rng.standard_cauchy(len(line)),
        lambda seen, line, scale: stats.cauchy.logpdf(seen, line, scale),
    ),
    "a detection limit": (
        lambda line, scale, rng: np.maximum(3, rng.normal(line, scale)),
        lambda seen, line, scale: np.where(
            seen > 3, stats.norm.logpdf(seen, line, scale), stats.norm.logcdf(3, line, scale)
        ),
    ),
}


@pytest.mark.parametrize("noise", NOISES)
def test_a_design_whose_noise_is_not_normal_ends_near_its_maximum_likelihood(noise):
    observe, log_density = NOISES[noise]

    def simulate(given, inputs, rng):
        return observe(given["slope"] * inputs["dose"].to_numpy(), given["scale"], rng)

    seen = simulate({"slope": 1.5, "scale": 0.7}, DOSES, np.random.default_rng(0))
    best = optimize.minimize(
        lambda each: -log_density(seen, each[0] * DOSES["dose"], each[1]).sum(), [1.5, 0.7], method="Nelder-Mead"
    )
    found = fit(simulate, {"slope": (0, 4), "scale": (0.1, 3)}, seen, DOSES)
    assert (np.abs(found.parameters_ - best.x) < [0.04, 0.1]).all()
    assert (found.intervals().diff(axis=1)["high"] < 0.45).all()


def test_a_window_reaches_a_season_and_stays_short_without_one():
    noise = np.random.default_rng(0).normal(size=(1000, 1))
    assert window_length(lfilter([1], [1, *[0] * 11, -0.7], noise, axis=0)) == 13
    assert window_length(lfilter([1], [1, -0.7], noise, axis=0)) <= 4


def test_a_module_takes_a_design_too():
    class Slope(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.slope = torch.nn.Parameter(torch.tensor(1.0))

        def forward(self, inputs):
            return self.slope * torch.tensor(inputs[:, 0]) + torch.randn(len(inputs))

    inputs = np.linspace(0, 3, 50)[:, None]
    rows = np.random.default_rng(0).normal(20 * inputs)
    assert fit(Slope(), None, rows, inputs).parameters_.iloc[0] == pytest.approx(
        (inputs * rows).sum() / (inputs**2).sum(), abs=0.03
    )


def test_a_series_is_fitted_by_windows_and_rows_that_are_one_are_named():
    def autoregression(given, n, rng):
        return (
            sm.tsa.arma_generate_sample([1, -given["memory"]], [1], n, given["sd"], rng.standard_normal, burnin=50)
            + given["mean"]
        )

    steps, bounds = (
        autoregression({"memory": 0.8, "sd": 1, "mean": 1}, 800, np.random.default_rng(0)),
        NORMAL | {"memory": (-0.95, 0.95)},
    )
    found, peer = fit(autoregression, bounds, steps, series=True), sm.tsa.ARIMA(steps, order=(1, 0, 0)).fit()
    assert (np.abs(found.parameters_[["mean", "memory"]] - peer.params[:2]) < 1.5 * peer.bse[:2]).all()
    np.testing.assert_allclose(found.intervals().diff(axis=1)["high"][["mean", "memory"]], 4 * peer.bse[:2], rtol=0.4)
    assert found.check().p_value > 0.01
    with pytest.warns(UserWarning, match="autocorrelated.*series=True"):
        fit(gaussian, NORMAL, steps)


@pytest.mark.parametrize("events", [0, 1, 4])
@pytest.mark.parametrize("bounds", [(0, 0.5), (1e-4, 1)])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_rare_event_gets_wilsons_interval(events, bounds):
    found = fit(RARE.known.function, {"rate": bounds}, np.random.default_rng(0).permutation(np.arange(100) < events))
    wilson = stats.binomtest(events, 100).proportion_ci(method="wilson")
    assert found.parameters_["rate"] == pytest.approx(events / 100, abs=0.007)
    np.testing.assert_allclose(found.intervals().values[0], wilson, rtol=0.25, atol=0.002)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_no_event_at_all_has_a_near_upper_limit_in_any_seed():
    model = SimulatorModel(RARE.known.function, RARE.known.bounds)
    highs = [model.set_params(random_state=seed).fit(np.zeros(100)).intervals()["high"].item() for seed in range(12)]
    assert highs == pytest.approx([0.037] * 12, rel=0.25)


def g_and_k(given, n, rng):
    z = rng.standard_normal(n)
    return given["a"] + given["b"] * (1 + 0.8 * np.tanh(given["g"] * z / 2)) * (1 + z**2) ** given["k"] * z


SKEWED = {"a": 3, "b": 1, "g": 1, "k": 0.5}
SKEWED_BOUNDS = {"a": (0, 10), "b": (0, 10), "g": (0, 10), "k": (0, 2)}


@pytest.mark.parametrize("n_rows", [2048, 6000])
def test_a_search_that_ends_on_a_plateau_is_mended_by_one_that_sees_the_tails(n_rows):
    rows = g_and_k(SKEWED, n_rows, np.random.default_rng(0))
    usual, plateau = EvolutionModule.starts_of, [Start(0.0, np.array([0.27, 0.1, 0.9, 0.25]))]
    with mock.patch.object(EvolutionModule, "starts_of", lambda self, turn: usual(self, turn) if turn else plateau):
        found = fit(g_and_k, SKEWED_BOUNDS, rows)
    assert found.converged_ and found.parameters_.to_dict() == pytest.approx(SKEWED, abs=0.15)


def test_a_heavy_tail_does_not_grow_to_take_in_far_rows():
    rows = g_and_k(SKEWED, 2048, rng := np.random.default_rng(0))
    rows[rng.permutation(2048)[:200]] += rng.choice([-50, 50], 200)
    with pytest.warns(UserWarning, match="lie far from the rest"):
        found = fit(g_and_k, SKEWED_BOUNDS, rows)
    assert found.parameters_.to_dict() == pytest.approx(SKEWED, abs=0.15)


def test_by_default_far_rows_stay_and_are_tested_but_have_little_influence():
    rows = np.random.default_rng(0).normal(1, 2, 400)
    with pytest.warns(UserWarning, match=r"100 of 400 rows lie far"):
        found = fit(gaussian, NORMAL, rows + 40 * (np.random.default_rng(1).permutation(400) < 100))
    assert found.parameters_.tolist() == pytest.approx([1, 2], abs=0.25)
    assert not found.outliers_.any() and found.check().p_value <= 0.01


@pytest.mark.parametrize("n_rows", [12, 30, 100])
def test_one_gross_row_is_left_out_at_any_number_of_rows(n_rows):
    rows = np.random.default_rng(0).normal(1, 2, (n_rows, 2))
    rows[5] = 900
    found = fit(lambda given, n, rng: gaussian(given, (n, 2), rng), NORMAL, rows, robust=True)
    assert np.flatnonzero(found.outliers_).tolist() == [5]
    assert found.parameters_["sd"] == pytest.approx(np.delete(rows, 5, 0).std(), rel=0.2)


@pytest.mark.parametrize("shape", [(300, 1), (1, 40)], ids=["rows", "one run"])
def test_two_optima_are_listed(shape):
    def squared(given, n, rng):
        return rng.normal(given["mean"] ** 2, given["sd"], (n, shape[1]))

    with pytest.warns(ConvergenceWarning, match="fit equally well"):
        found = fit(squared, NORMAL, np.random.default_rng(0).normal(4, 1, shape))
    assert sorted(found.optima_["mean"]) == pytest.approx([-2, 2], abs=0.1) and list(found.optima_) == list(NORMAL)


def test_a_fit_against_a_failing_region_says_so_and_stray_rows_are_counted():
    rows = np.random.default_rng(0).normal(1, 1, 300)
    with pytest.warns(ConvergenceWarning, match="pressed against a region where the simulator fails"):
        found = fit(
            lambda given, n, rng: gaussian(given, n, rng) + (np.nan if given["mean"] > 0.5 else 0), NORMAL, rows
        )
        assert found.intervals().loc["mean", "low"] <= found.parameters_["mean"] and not found.converged_
    with pytest.warns(UserWarning, match="simulated rows were NaN or infinite, and were left out"):
        found = fit(lambda given, n, rng: np.where(rng.random(n) < 0.01, np.nan, gaussian(given, n, rng)), NORMAL, rows)
    assert found.parameters_.tolist() == pytest.approx([1, 1], abs=0.15)


@pytest.mark.parametrize("most", [1, 7, 40, 300])
@pytest.mark.parametrize("shape", [(200, 1), (1, 200)], ids=["rows", "one run"])
def test_max_calls_is_a_hard_limit(most, shape, recwarn):
    def counted(given, n, rng):
        calls.append(given)
        return gaussian(given, (n, shape[1]), rng)

    calls = []
    found = fit(counted, NORMAL, np.random.default_rng(0).normal(3, 2, shape), max_calls=most)
    assert found.n_calls_ == len(calls) <= most
    if most == 300:
        assert found.parameters_.tolist() == pytest.approx([3, 2], rel=0.1) and found.converged_
    elif most < 40:
        assert not found.converged_ and any("max_calls" in str(each.message) for each in recwarn)


def test_a_journal_spares_a_killed_fit_its_calls():
    def slow(given, n, rng):
        if len(calls) == stop:
            raise KeyboardInterrupt
        calls.append(given)
        time.sleep(0.005)
        return gaussian(given, n, rng)

    rows, calls, stop = np.random.default_rng(0).normal(size=100), [], 120
    with pytest.raises(KeyboardInterrupt):
        fit(slow, NORMAL, rows, max_calls=200, journal="calls")
    stop = None
    found = fit(slow, NORMAL, rows, max_calls=200, journal="calls")
    assert len(calls) <= found.n_calls_ and found.parameters_.equals(
        fit(gaussian, NORMAL, rows, max_calls=200).parameters_
    )


def test_workers_end_with_a_killed_parent():
    code = """
import os, time, numpy as np
from otpdag.forward.calls import Simulator
class Slow(Simulator):
    def _call(self, *_):
        open(f"{os.getpid()}.pid", "w").close()
        time.sleep(600)
list(Slow(["a"], ["x"], 2).draw_many(np.zeros((2, 1)), 1, [0, 1]))
"""
    parent = subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL)
    while len(files := list(Path().glob("*.pid"))) < 2 and parent.poll() is None:
        time.sleep(0.1)
    workers = [psutil.Process(int(each.stem)) for each in files]
    os.kill(parent.pid, signal.SIGKILL)
    parent.wait()
    _, alive = psutil.wait_procs(workers, 5)
    assert len(workers) == 2 and all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


@pytest.mark.parametrize("n_far", [5, 20])
def test_a_few_far_rows_do_not_pass_for_a_heavy_tail(n_far):
    rng = np.random.default_rng(3)
    rows = g_and_k(SKEWED, 500, rng)
    rows[:n_far] += rng.choice([-50, 50], rows[:n_far].shape)
    assert fit(g_and_k, SKEWED_BOUNDS, rows).parameters_["k"] == pytest.approx(0.5, abs=0.1)
