"""What the defaults must get right on any data: units, small values, rare groups and gaps."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from otpdag import SimulatorModel, load

TIMES = np.linspace(0.5, 12, 12)


def fit(simulator, bounds, X, inputs=None, seed=0, **options):
    return SimulatorModel(simulator, bounds, random_state=seed, **options).fit(X, inputs=inputs)


def curves(given, times):
    return np.stack([np.exp(-given["decay"] * times), 1 - np.exp(-given["rise"] * times)], -1)


def two_series(given, n, rng):
    noise = rng.normal(size=(n + 1, 2))
    return noise[1:] + noise[:-1] * [given["decay"], 0] + [0, 5 * given["rise"]]


SETTINGS = {  # a simulator of two outputs, and its size or its inputs
    "rows": (lambda given, n, rng: rng.normal(curves(given, 3.0), 0.1, (n, 2)), 300),
    "runs": (lambda given, n, rng: rng.normal(curves(given, 3.0), 0.02, (n, 2)), 4),
    "series": (two_series, 300),
    "design": (lambda given, times, rng: rng.normal(curves(given, times), 0.02), TIMES),
    "curve": (lambda given, times, rng: curves(given, times), TIMES),
}


@pytest.mark.parametrize("setting", SETTINGS)
def test_no_unit_of_an_output_or_a_parameter_matters(setting):
    draw, size = SETTINGS[setting]
    rng = np.random.default_rng(0)
    rows = draw({"decay": 0.3, "rise": 0.2}, size, rng)
    rows = rng.normal(rows, 0.02) if setting == "curve" else rows

    def in_units(of_outputs, of_parameters):
        def rescaled(given, *arguments):
            return (
                draw(dict(zip(given, np.divide(list(given.values()), of_parameters), strict=True)), *arguments)
                * of_outputs
            )

        bounds = {name: (0, 2 * unit) for name, unit in zip(("decay", "rise"), of_parameters, strict=True)}
        found = fit(rescaled, bounds, rows * of_outputs, size if np.ndim(size) else None, series=setting == "series")
        assert found.converged_
        return np.c_[found.parameters_, found.intervals()] / np.c_[of_parameters]

    plain = in_units(np.ones(2), np.ones(2))
    for of_outputs, of_parameters in ([[1e6, 1e-6], [1e-6, 1e6]], 10 ** rng.uniform(-6, 6, (2, 2))):
        assert (np.abs(in_units(of_outputs, of_parameters) - plain) < 0.02 * np.ptp(plain, axis=1, keepdims=True)).all()


@pytest.mark.parametrize("layout", ["two columns", "one run"])
@pytest.mark.parametrize("seed", range(3))
def test_outputs_of_an_exact_simulator_each_have_their_own_noise(layout, seed):
    def exact(given, n, rng):
        values = curves(given, TIMES) * [1e4, 1]
        return values if layout == "two columns" else np.tile(values.T.ravel(), (n, 1))

    rows = np.random.default_rng(seed).normal(curves({"decay": 0.3, "rise": 0.2}, TIMES), 0.02) * [1e4, 1]
    (best,), variance = optimize.curve_fit(lambda times, rate: 1 - np.exp(-rate * times), TIMES, rows[:, 1], [0.2])
    found = fit(
        exact, dict.fromkeys(["decay", "rise"], (0.01, 2)), rows if layout == "two columns" else [rows.T.ravel()]
    )
    assert found.parameters_["rise"] == pytest.approx(best, abs=2e-4) and not found.outliers_.any()
    assert np.ptp(found.intervals().loc["rise"]) == pytest.approx(4.4 * variance.item() ** 0.5, rel=0.15)


def epidemic(given, n, rng, noise):
    susceptible, infected, seen = 99_990.0, 10.0, []
    for _ in range(60):
        caught = susceptible * -np.expm1(-given["beta"] * infected)
        susceptible, infected = susceptible - caught, infected + caught - given["gamma"] * infected
        seen.append(infected)
    return noise(np.tile(seen[2::3], (n, 1)), rng)


@pytest.mark.parametrize(
    "noise", [lambda mean, rng: mean, lambda mean, rng: rng.poisson(mean)], ids=["exact", "counts"]
)
def test_a_tiny_value_is_found_within_bounds_from_zero(noise):
    truth = {"beta": 5e-6, "gamma": 0.15}
    run = epidemic(truth, 1, np.random.default_rng(0), lambda mean, rng: rng.poisson(mean))
    found = fit(lambda *arguments: epidemic(*arguments, noise), dict.fromkeys(truth, (0, 1)), run)
    assert found.converged_ and found.parameters_.to_dict() == pytest.approx(truth, rel=0.01)


def test_a_tiny_value_is_found_from_many_rows_too():
    def waits(given, n, rng):
        return rng.gamma(given["shape"], 1 / given["rate"], n)

    rows = waits({"shape": 0.5, "rate": 5e-6}, 1000, np.random.default_rng(0))
    (shape, _, scale), found = stats.gamma.fit(rows, floc=0), fit(waits, {"shape": (0, 1), "rate": (0, 1)}, rows)
    assert found.converged_ and found.parameters_.tolist() == pytest.approx([shape, 1 / scale], rel=0.08)


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_group_that_the_model_describes_is_fitted(seed):
    def mixture(given, n, rng):
        return rng.normal(given["near"], 1, n) + (rng.random(n) < given["share"]) * given["far"]

    rows = mixture({"near": 0, "share": 0.03, "far": 30}, 500, np.random.default_rng(seed))
    found = fit(mixture, {"near": (-5, 5), "share": (0, 0.5), "far": (0, 50)}, rows, seed=seed)
    assert found.parameters_["far"] == pytest.approx(30, rel=0.3) and found.check(59).p_value > 0.02
    assert found.parameters_["share"] == pytest.approx((rows > 15).mean(), abs=0.01)


@pytest.mark.parametrize("setting", SETTINGS)
def test_missing_values_are_left_out_of_the_comparison(setting):
    (draw, size), truth, rng = SETTINGS[setting], pd.Series({"decay": 0.3, "rise": 0.2}), np.random.default_rng(1)
    rows = rng.normal(draw(truth, size, rng), 0.02 * (setting == "curve"))
    rows.flat[::3] = np.nan
    bounds, inputs = dict.fromkeys(truth.index, (0.01, 0.9)), size if np.ndim(size) else None
    fit(draw, bounds, rows, inputs, series=setting == "series").save("model")
    found = load("model", simulator=draw)
    limits = found.intervals(0.999)
    assert found.converged_ and truth.between(limits["low"], limits["high"]).all()
    assert np.ptp(found.intervals().loc["rise"]) < 0.1
    assert (check := found.check(59)).p_value > 0.02 and check.figure.axes


def test_gaps_that_depend_on_a_seen_column_do_not_bias_the_fit():
    def pairs(given, n, rng):
        return np.c_[(first := rng.normal(size=n)), rng.normal(given["level"] + first)]

    rows = pairs({"level": 1}, 1500, rng := np.random.default_rng(0))
    rows[rng.logistic(size=1500) < 3 * rows[:, 0], 1] = np.nan
    assert fit(pairs, {"level": (-3, 3)}, rows).parameters_["level"] == pytest.approx(1, abs=0.12)


def test_rows_and_inputs_whose_indexes_disagree_are_refused():
    design = pd.DataFrame({"dose": np.arange(20.0)})
    with pytest.raises(ValueError, match=r"same index in different orders.*inputs.loc\[X.index\]"):
        fit(lambda given, inputs, rng: inputs, {"effect": (0, 5)}, 3 * design["dose"][::-1], design)


@pytest.mark.parametrize(
    "noise", [lambda n: np.random.default_rng(1).normal(size=n), lambda n: stats.norm.ppf((np.arange(n) + 0.5) / n)]
)
def test_a_simulator_that_always_gives_the_same_rows_has_intervals_of_the_usual_width(noise):
    rows = np.random.default_rng(0).normal(1, 1, 400)
    found = fit(lambda given, n, rng: given["mean"] + noise(n), {"mean": (-3, 3)}, rows)
    assert found.parameters_["mean"] == pytest.approx(rows.mean(), abs=0.12)
    assert np.ptp(found.intervals().values) == pytest.approx(4 * stats.sem(rows), rel=0.3)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("exact", [False, True])
def test_a_row_that_is_far_only_given_its_inputs_does_not_move_a_line(exact, robust):
    def line(given, inputs, rng):
        return rng.normal(given["slope"] * inputs, 0 if exact else given["sd"])

    inputs, rng = np.linspace(-2, 2, 100), np.random.default_rng(0)
    rows = rng.normal(20 * inputs) - 40 * (far := np.arange(100) % 20 == 0) * np.sign(inputs)
    found = fit(line, {"slope": (0, 50)} | ({} if exact else {"sd": (0.1, 20)}), rows, inputs, robust=robust)
    assert found.parameters_["slope"] == pytest.approx(
        rows[~far] @ inputs[~far] / np.square(inputs[~far]).sum(), abs=0.04
    )
    assert np.ptp(found.intervals().loc["slope"]) == pytest.approx(0.35, rel=0.3)
    assert (found.outliers_ == (far & robust)).all()
    assert found.check(99).p_value <= 0.02 < found.check(99, X=rows[~far], inputs=inputs[~far]).p_value
