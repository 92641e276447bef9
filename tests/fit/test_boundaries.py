"""An estimate that is on a boundary, or not identified, is named. The others keep the errors of a model without it."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special

import otpdag
from otpdag import DAG, HMM, BayesianNetwork, Bernoulli, Categorical, Gamma, Normal, Poisson
from otpdag.errors import InputError

GROUPS = np.tile([0, 1, 2], 3).repeat(20)
DRAWS = [
    (Normal(), lambda rng, n: rng.normal(size=n)),
    (otpdag.StudentT(df=4), lambda rng, n: rng.standard_t(4, n)),
    (Gamma(), lambda rng, n: rng.gamma(3, size=n)),
    (otpdag.LogNormal(), lambda rng, n: rng.lognormal(size=n)),
    (otpdag.Beta(), lambda rng, n: rng.beta(2, 3, n)),
    (otpdag.VonMises(), lambda rng, n: rng.vonmises(1, 3, n)),
    (Poisson(), lambda rng, n: rng.poisson(4, n)),
    (otpdag.NegativeBinomial(), lambda rng, n: rng.negative_binomial(2, 0.2, n)),
    (otpdag.Binomial(5), lambda rng, n: rng.binomial(5, 0.4, n)),
    (Bernoulli(), lambda rng, n: rng.integers(2, size=n)),
    (Categorical(), lambda rng, n: rng.integers(3, size=n)),
]


def summarised(model, frame):
    """The summary, and all that its warnings say. Every estimate without an error must be named in them."""
    with warnings.catch_warnings(action="ignore"):
        model.set_params(random_state=0, n_init=2).fit(frame)
    with warnings.catch_warnings(record=True, action="always") as caught:
        summary = model.summary()
    said = " ".join(str(note.message) for note in caught)
    for node, *rest in summary.index[summary["se"].isna()]:
        assert f"{node}[{', '.join(filter(None, rest))}]" in said or " more." in said
    return summary, said


@pytest.mark.parametrize("kind", ["graph", "chain"])
@pytest.mark.parametrize("fault", ["missing", "constant"])
def test_a_state_without_data_or_spread_costs_the_other_states_nothing(kind, fault):
    rng = np.random.default_rng(0)
    families = {f"y{place}": family for place, (family, _) in enumerate(DRAWS)}
    frame = pd.DataFrame({f"y{place}": draw(rng, len(GROUPS)) for place, (_, draw) in enumerate(DRAWS)}, dtype=float)
    frame.loc[GROUPS == 2] = np.nan if fault == "missing" else frame.min().to_numpy()
    dag, alone = DAG().hidden("state", Categorical(3)), DAG()
    for name, family in (families | {"x": Normal()}).items():
        dag.observed(name, family, ["state"])
        alone.observed(name, family)
    frame["x"] = rng.normal(30 * GROUPS)
    model = BayesianNetwork(dag) if kind == "graph" else HMM(3, families | {"x": Normal()})
    summary, _ = summarised(model, frame)
    first, _, last = (f"state={state}" for state in model.parameters_["x"]["mean"].argsort())
    expected = summarised(BayesianNetwork(alone), frame[GROUPS == 0])[0]["se"]
    ours = summary.xs(first, level="given")["se"].loc[list(frame)]
    np.testing.assert_allclose(ours, expected.droplevel("given")[ours.index], rtol=0.02)
    lost = summary.xs(last, level="given")["se"]
    assert lost[list(families)[: None if fault == "missing" else 6]].isna().all() and lost["x"].notna().all()


@pytest.mark.parametrize("kind", ["diag", "full"])
@pytest.mark.parametrize("filler", [np.nan, 5.0])
def test_nor_does_it_cost_that_states_other_columns(kind, filler):
    states = np.tile([0, 1], 4).repeat(25)
    values = np.random.default_rng(0).normal(8 * states[:, None], size=(200, 2))
    values[states == 1, 1] = filler
    summary, _ = summarised(model := otpdag.GaussianHMM(2, covariance_type=kind), values)
    errors = summary["se"].xs(f"state={model.means_[:, 0].argmax()}", level="given")["emission"]
    assert errors.isna().tolist() == errors.index.str.contains("1:").tolist()
    assert errors["0: mean"] == pytest.approx(values[states == 1, 0].std() / 10, rel=0.01)


@pytest.mark.parametrize(("seed", "method"), [(0, "otp"), (1, "batch_em")])
def test_a_heywood_case_has_the_errors_of_a_regression(seed, method):
    """With no noise of its own, `a` is the factor, so the others are regressed on it."""
    rng = np.random.default_rng(seed)
    ab, ac = rng.uniform(0.65, 0.85, 2)
    correlations = [[1, ab, ac], [ab, 1, ab * ac - 0.1], [ac, ab * ac - 0.1, 1]]
    white = np.linalg.qr(np.column_stack([np.ones(300), rng.normal(size=(300, 3))])).Q[:, 1:] * np.sqrt(300)
    units = 10.0 ** rng.integers(-6, 7, 3)
    frame = pd.DataFrame(white @ np.linalg.cholesky(correlations).T * units, columns=[*"abc"])
    dag = DAG().hidden("f", Normal())
    for name in frame:
        dag.observed(name, Normal(), ["f"])
    summary, said = summarised(BayesianNetwork(dag, method=method, smoothing=seed % 2, max_steps=100), frame)
    assert summary.index[summary["se"].isna()].tolist() == [("a", "", "sd")] and "boundary" in said
    assert summary["se"]["b", "", "sd"] / units[1] == pytest.approx(np.sqrt((1 - ab**2) / 600), rel=0.03)


@pytest.mark.parametrize("kind", ["graph", "chain"])
@pytest.mark.parametrize(("family", "peer"), [(Bernoulli(), sm.Logit), (Poisson(), sm.Poisson)])
@pytest.mark.parametrize("fault", ["separated", "collinear"])
def test_a_slope_without_a_maximum_costs_the_other_slopes_nothing(kind, family, peer, fault):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.normal(size=400), "a": rng.random(400) < 0.3, "b": rng.normal(size=400)}, dtype=float
    )
    frame["y"] = (rng.random(400) < special.expit(frame["x"])) * (1 - frame["a"] * (fault == "separated"))
    frame["b"] = frame["b"] if fault == "separated" else 1e3 * frame["a"]
    dag = DAG().input("x").input("a").input("b").observed("y", family, [*"xab"])
    model = BayesianNetwork(dag) if kind == "graph" else HMM(1, {"y": family}, regressors={"y": [*"xab"]})
    errors = summarised(model, frame)[0].loc["y", "se"].droplevel("given")
    rest = frame.query("a == 0") if fault == "separated" else frame
    theirs = peer(rest["y"], sm.add_constant(rest[["x", "b"]])).fit(disp=0).bse
    assert errors.index[errors.isna()].tolist() == (["a"] if fault == "separated" else ["a", "b"])
    assert errors[["intercept", "x"]].to_numpy() == pytest.approx(theirs[["const", "x"]].to_numpy(), rel=0.01)


def test_a_state_that_comes_late_in_a_long_series_has_its_errors():
    values = np.random.default_rng(0).normal(np.repeat([0, 20], [6000, 100]))
    summary, _ = summarised(otpdag.GaussianHMM(2), values)
    assert np.sort(summary["se"].xs("mean", level="parameter")) == pytest.approx([6000**-0.5, 0.1], rel=0.15)


def test_what_describes_the_rows_is_used_or_refused():
    frame, weights = pd.DataFrame({"x": np.random.default_rng(0).normal(size=50)}), np.full(50, 4)
    graph, chain = BayesianNetwork(DAG().observed("x", Normal())).fit(frame), HMM(1, {"x": Normal()}).fit(frame)
    with pytest.raises(InputError, match=r"summary\(frame, sample_weight="):
        graph.summary(sample_weight=weights)
    with pytest.raises(InputError, match=r"summary\(X, lengths="):
        chain.summary(lengths=[25, 25])
    by_name, repeated = graph.summary(frame=frame, sample_weight=weights), graph.summary(pd.concat([frame] * 4))
    np.testing.assert_allclose(by_name, repeated, rtol=1e-6)
