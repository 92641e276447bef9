import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from torch import nn

from otpdag import DAG, BayesianNetwork, Categorical, MultivariateNormal, Normal, Poisson, SimulatorModel, load
from otpdag.fit.loop import train
from otpdag.forward.outliers import residuals, unmatched
from otpdag.io.simulators import BENCHMARKS

BOUNDS = {"mean": (-5, 5), "sd": (0.1, 9)}
ROWS = np.random.default_rng(0).normal(1, 2, 400)


def gaussian(parameters, n, rng):
    return rng.normal(parameters["mean"], parameters["sd"], n)


def parameters(**values):
    return {name: nn.Parameter(torch.tensor(value)) for name, value in values.items()}


class Module(nn.Module):
    def __init__(self, draw, **values):
        super().__init__()
        self.draw = draw
        for name, each in parameters(**values).items():
            self.register_parameter(name, each)

    def forward(self, *arguments):
        return self.draw(self, *arguments)


class Root(Module):
    def forward(self, n):
        return self.draw(self, n)


def g_and_k(self, n):
    z = torch.randn(n, dtype=self.a.dtype)
    return self.a + self.b * (1 + 0.8 * torch.tanh(self.g * z / 2)) * (1 + z**2) ** self.k * z


@pytest.fixture(scope="module")
def fitted():
    return SimulatorModel(gaussian, BOUNDS, random_state=0).fit(pd.DataFrame({"x": ROWS}))


def test_estimates_and_intervals_agree_with_normal_theory(fitted):
    assert fitted.converged_ and not fitted.outliers_.any()
    assert fitted.parameters_.to_numpy() == pytest.approx([ROWS.mean(), ROWS.std()], abs=0.08)
    assert fitted.intervals(0.9).loc["mean"].to_numpy() == pytest.approx(
        stats.norm.interval(0.9, ROWS.mean(), stats.sem(ROWS)), abs=0.06
    )
    assert list(fitted.sample(3)) == ["x"]


def test_check_passes_the_right_model_and_rejects_a_wrong_one(fitted):
    with pytest.warns(UserWarning, match="plainly unlike the data"):
        skewed = SimulatorModel(gaussian, BOUNDS, random_state=0).fit(np.random.default_rng(0).exponential(2, 400))
    assert skewed.check().p_value <= 0.01 < fitted.check().p_value
    assert fitted.check(19).plot("check.png").axes


@pytest.mark.parametrize(("name", "most"), [("sir", 0.02), ("queue", 0.04), ("g_and_k", 0.25), ("diffusion", 0.07)])
def test_known_parameters_are_recovered(name, most):
    benchmark = BENCHMARKS[name]
    fit = SimulatorModel(benchmark.function, benchmark.bounds, random_state=0).fit(benchmark.draw(500, 50))
    assert benchmark.error(fit.parameters_) < most


def test_neither_processes_nor_an_interruption_change_the_result(fitted, tmp_path):
    import pytorch_lightning as pl

    class Stop(pl.Callback):
        def on_train_batch_end(self, trainer, module, *_):
            if module.progress.step == 3:
                trainer.save_checkpoint(tmp_path / "a.ckpt")
                trainer.should_stop = True

    estimator = SimulatorModel(lambda p, n, rng: rng.normal(p["mean"], p["sd"], n), BOUNDS, n_jobs=2, random_state=0)
    train(estimator.prepare(ROWS)[0], callbacks=[Stop()])
    module, _ = estimator.prepare(ROWS)
    train(module, tmp_path / "a.ckpt")
    assert estimator.adopt(module).parameters_.equals(fitted.parameters_)


def test_a_module_is_fitted_at_any_mix_of_scales_and_left_as_it_was():
    def draw(self, n):
        return torch.stack([self.mean * torch.empty(n).exponential_(), self.centre + 1e3 * torch.randn(n)], 1)

    rng, module = np.random.default_rng(0), Root(draw, mean=10.0, centre=0.0)
    rows = np.column_stack([rng.exponential(130, 1000), rng.normal(1e5, 1e3, 1000)])
    fit = SimulatorModel(module, random_state=0).fit(rows)
    assert fit.parameters_["mean"] == pytest.approx(rows[:, 0].mean(), rel=0.03) == fit.module_.mean.item()
    assert fit.parameters_["centre"] == pytest.approx(rows[:, 1].mean(), abs=30) and module.mean == 10
    fit.save("model")
    assert np.array_equal(load("model", simulator=module).sample(5, 0), fit.sample(5, 0))
    assert load("model").parameters_.equals(fit.parameters_)


@pytest.mark.parametrize(
    "divergence", ["wasserstein", lambda a, b: (a.mean() - b.mean()) ** 2 + (a.std() - b.std()) ** 2]
)
def test_any_divergence_serves(divergence):
    fit = SimulatorModel(gaussian, BOUNDS, divergence=divergence, random_state=0).fit(ROWS)
    assert fit.parameters_.to_numpy() == pytest.approx([1, 2], abs=0.4)
    assert (fit.intervals(n_resamples=2).diff(axis=1)["high"] > 0).all()


@pytest.mark.parametrize(
    "spoil", [lambda x: x + 40, lambda x: x * np.geomspace(1e3, 1e9, len(x))], ids=["crowd", "scattered"]
)
@pytest.mark.parametrize("differentiable", [False, True])
def test_a_robust_fit_flags_the_outliers_and_no_others(spoil, differentiable):
    rows = np.r_[spoil(ROWS[:40]), ROWS[40:]]
    module = Root(lambda self, n: self.mean + self.sd * torch.randn(n), mean=0.0, sd=1.0)
    fit = SimulatorModel(*([module] if differentiable else [gaussian, BOUNDS]), robust=True, random_state=0).fit(rows)
    assert np.flatnonzero(fit.outliers_).tolist() == list(range(40))
    assert fit.parameters_.to_numpy() == pytest.approx([ROWS[40:].mean(), ROWS[40:].std()], abs=0.1)


def test_loose_parameters_and_bounds_are_named():
    def redundant(p, n, rng):
        return rng.normal(p["a"] + p["b"], p["sd"], n)

    with pytest.warns(ConvergenceWarning, match="pin down a, b, unused:"):
        SimulatorModel(redundant, {"a": (-3, 3), "b": (-3, 3), "sd": (1, 5), "unused": (0, 1)}, random_state=0).fit(
            ROWS
        )
    with pytest.warns(ConvergenceWarning, match="on a bound: sd=1.5"):
        SimulatorModel(gaussian, BOUNDS | {"sd": (0.1, 1.5)}, random_state=0).fit(ROWS)
    with pytest.warns(ConvergenceWarning, match="pin down"):
        assert not SimulatorModel(lambda p, n, rng: rng.normal(size=n), BOUNDS, random_state=0).fit(ROWS).converged_


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (lambda n: 1 / 0, "ZeroDivisionError"),
        (lambda n: np.full(n, np.nan), "NaN"),
        (lambda n: np.zeros((n, 2)), "shape"),
    ],
)
def test_a_failure_names_its_parameters_and_a_partial_one_is_avoided(broken, cause):
    with pytest.raises(ValueError, match=f"failed at mean=.*, sd=.*{cause}"):
        SimulatorModel(lambda p, n, rng: broken(n), BOUNDS).fit(ROWS)
    with pytest.warns(UserWarning, match=f"calls failed.*{cause}"):
        fit = SimulatorModel(
            lambda p, n, rng: gaussian(p, n, rng) if 0.5 < p["mean"] < 1.1 else broken(n), BOUNDS, random_state=0
        ).fit(ROWS)
    assert fit.parameters_.to_numpy() == pytest.approx([ROWS.mean(), ROWS.std()], abs=0.1)


def test_a_module_without_a_gradient_is_refused_by_name():
    with pytest.raises(ValueError, match="no gradient to rate"):
        SimulatorModel(Root(lambda self, n: torch.poisson(self.rate.expand(n)), rate=2.0)).fit(ROWS)


def test_a_saved_function_fit_gives_intervals_without_its_code(fitted):
    fitted.save("model")
    assert load("model").intervals().equals(fitted.intervals())
    assert load("model", simulator=gaussian).check(19).p_value == fitted.check(19).p_value
    with pytest.raises(ValueError, match="simulator=..."):
        load("model").sample()


def learned(dag, frame, node):
    fit = BayesianNetwork(dag, n_init=1, random_state=0).fit(frame)
    return fit, [each.item() for each in fit.parameters_[node].parameters()]


def test_in_a_graph_a_root_may_draw():
    frame = pd.DataFrame({"x": BENCHMARKS["g_and_k"].draw(3000, 0)[:, 0]})
    fit, values = learned(
        DAG().observed("x", Normal(), mechanism=Root(g_and_k, a=2.0, b=0.5, g=0.5, k=0.1)), frame, "x"
    )
    assert values == pytest.approx([3, 1, 2, 0.5], rel=0.15)
    assert stats.ks_2samp(fit.sample(3000)["x"], frame["x"]).statistic < 0.05


def test_in_a_graph_counts_need_no_gradient():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=2000)})
    frame["n"] = rng.poisson(np.exp(1 + 0.5 * frame["x"]))
    counts = Module(lambda self, x: torch.poisson((self.level + self.slope * x).exp()), level=0.0, slope=0.0)
    fit, values = learned(DAG().observed("x", Normal()).observed("n", Poisson(), ["x"], counts), frame, "n")
    assert values == pytest.approx([1, 0.5], abs=0.07) and fit.sample(5)["n"].dtype.kind == "i"


def test_in_a_graph_a_hidden_parent_may_drive_several_columns():
    def sensors(self, kind):
        shared = torch.randn(kind.shape[:-1], dtype=kind.dtype)
        level = self.gap * kind[..., 1]
        return torch.stack([level + shared, self.echo * shared + 0.5 * torch.randn_like(shared)], -1)

    rng = np.random.default_rng(0)
    kind, shared = rng.random(1500) < 0.3, rng.normal(size=1500)
    frame = pd.DataFrame({"a": 5 * kind + shared, "b": 1.5 * shared + 0.5 * rng.normal(size=1500)})
    frame.loc[:20, "b"] = np.nan
    dag = DAG().hidden("kind", Categorical(2))
    dag.observed("both", MultivariateNormal(["a", "b"]), ["kind"], Module(sensors, gap=3.0, echo=0.5))
    fit = BayesianNetwork(dag, n_init=1, max_steps=250, batch_size=64, random_state=0).fit(frame)
    assert [each.item() for each in fit.parameters_["both"].parameters()] == pytest.approx([5, 1.5], rel=0.1)
    assert fit.sample(3000)[["a", "b"]].corr().iloc[0, 1] == pytest.approx(frame.corr().iloc[0, 1], abs=0.08)


@pytest.mark.stops_early
@pytest.mark.parametrize(
    "form",
    [
        lambda x: x[:, ::-1].copy()[:, ::-1],
        lambda x: {"b": x[:, 1], "a": x[:, 0]},
        lambda x: pd.DataFrame(x[:, ::-1], columns=["b", "a"]),
    ],
)
def test_draws_may_come_in_any_layout_and_are_matched_by_name(form):
    def draw(parameters, n, rng):
        return rng.normal([parameters["mean"], 9], 1, (n, 2))

    frame = pd.DataFrame(draw({"mean": 1}, 30, np.random.default_rng(0)), columns=["a", "b"])
    plain, other = (
        SimulatorModel(each, {"mean": (-3, 3)}, max_steps=2, random_state=0).fit(frame).parameters_
        for each in (draw, lambda *arguments: form(draw(*arguments)))
    )
    assert other.equals(plain)


@pytest.mark.stops_early
def test_a_function_that_ignores_its_rng_repeats_and_leaves_the_global_state_alone():
    model = SimulatorModel(
        lambda given, n, _: np.random.normal(given["m"], 1, n), {"m": (-3, 3)}, max_steps=2, random_state=0
    )
    rows = np.random.default_rng(0).normal(size=30)
    np.random.seed(1)
    first, after = model.fit(rows).parameters_, np.random.random()
    assert model.fit(rows).parameters_.equals(first) and after == np.random.RandomState(1).random()


@pytest.mark.stops_early
def test_columns_of_several_levels_survive_saving():
    def draw(parameters, n, rng):
        return rng.normal(parameters["mean"], 1, (n, 2))

    frame = pd.DataFrame(
        draw({"mean": 1}, 30, np.random.default_rng(0)), columns=pd.MultiIndex.from_product([["a"], ["u", "v"]])
    )
    SimulatorModel(draw, {"mean": (-3, 3)}, max_steps=2, random_state=0).fit(frame).save("model")
    assert load("model", simulator=draw).sample(2).columns.equals(frame.columns)


def test_a_simulator_runs_under_ordinary_arithmetic():
    """With subnormal numbers flushed, a KDTree of tied counts can crash the process."""
    least = []

    def counts(parameters, n, rng):
        least.append(np.nextafter(0.0, 1.0) > 0)
        return rng.poisson(parameters["rate"], (n, 1))

    SimulatorModel(counts, {"rate": (0.1, 9)}, random_state=0).fit(np.random.default_rng(0).poisson(3, (50, 1)))
    assert least and all(least)


@pytest.mark.parametrize("width", [1, 6])
def test_partial_transport_leaves_far_rows_in_place_and_no_others(width):
    rng = np.random.default_rng(0)
    rows, *sets = rng.beta(2, 2, (9, 3000, width))
    rows[:90] = rng.uniform(1.7, 1.9, (90, width))
    left = unmatched(residuals(rows, np.array(sets), has_inputs=False))
    assert left[:90].all() and left[90:].sum() <= 2


def test_partial_transport_leaves_a_heavy_tail_alone():
    rows, *sets = np.random.default_rng(0).lognormal(size=(9, 3000, 1))
    assert unmatched(residuals(rows, np.array(sets), has_inputs=False)).sum() <= 2


@pytest.mark.parametrize(("n_rows", "seed"), [(200, 12), (200, 23), (2000, 0)])
def test_a_hard_edge_is_not_cut_off_as_outliers(n_rows, seed):
    def uniform(parameters, n, rng):
        return parameters["low"] + parameters["width"] * rng.random(n)

    rows = uniform({"low": 1, "width": 4}, n_rows, np.random.default_rng(100 + seed))
    fit = SimulatorModel(uniform, {"low": (0, 10), "width": (0, 10)}, random_state=seed).fit(rows)
    assert not fit.outliers_.any() and np.allclose(fit.parameters_, [rows.min(), np.ptp(rows)], atol=0.06)


def test_the_refinement_passes_a_point_where_a_direction_has_no_effect():
    def mostly_zeros(parameters, n, rng):
        return rng.poisson(parameters["rate"], n) * (rng.random(n) < parameters["share"])

    rows = mostly_zeros({"rate": 1, "share": 0.1}, 2000, np.random.default_rng(112))
    fit = SimulatorModel(mostly_zeros, {"rate": (0, 10), "share": (0, 1)}, random_state=12).fit(rows)
    assert np.allclose(fit.parameters_, [1, 0.1], rtol=0.2)
