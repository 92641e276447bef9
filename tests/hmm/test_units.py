"""A chain's fit, errors, warnings and convergence are the same in any units of its columns."""

import warnings

import numpy as np
import pandas as pd
import pytest

from otpdag import HMM, Gamma, GaussianHMM, LogNormal, MultivariateNormal, Normal, Poisson, StudentT, VonMises
from otpdag.errors import InputError

STATES = np.tile([0, 1], 5).repeat([14, 22, 9, 17, 25, 8, 19, 12, 16, 18])
REALS, AMOUNTS = ["real", "tailed", "u", "v", "drive", "dose"], ["wait", "size"]
FAMILIES = {"real": Normal(), "tailed": StudentT(), "wait": Gamma(), "size": LogNormal(), "turn": VonMises()}
PLAIN = {"emissions": FAMILIES | {"pair": MultivariateNormal(["u", "v"])}}
DRIVEN = {
    "emissions": FAMILIES | {"count": Poisson()},
    "covariates": ["drive"],
    "regressors": {name: ["dose"] for name in [*FAMILIES, "count"]},
}
STEPS = {"otp": None, "batch_em": 5, "otp_amortised": 5, "otp_paper": 5}


def series(rng):
    """With gaps, and with angles on both sides of π."""
    frame = pd.DataFrame({name: rng.normal(1 + 2 * STATES) for name in ("real", "u", "v")})
    frame["tailed"], frame["count"] = 3 * STATES + rng.standard_t(3, len(STATES)), rng.poisson(2 + 3 * STATES)
    frame["wait"], frame["size"] = rng.gamma(3, 1 + 2 * STATES), rng.lognormal(STATES, 0.6)
    frame["turn"] = rng.vonmises(3 * STATES, 3)
    frame = frame.mask(rng.random(frame.shape) < 0.05)
    return frame.assign(drive=rng.normal(size=len(STATES)), dose=rng.normal(size=len(STATES)))


def outcome(model, data, errors=True):
    """The states' probabilities, any standard errors, and all that the fit says of itself."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(data)
        se = model.summary()["se"] if errors else None
    return model.predict_proba(data), se, (model.converged_, sorted(str(note.message) for note in caught))


def assert_same(changed, plain):
    """Units are powers of a million, and so must the ratios of errors be. An intercept's moves with an origin."""
    assert changed[2] == plain[2]
    np.testing.assert_allclose(changed[0], plain[0], atol=1e-3)
    if plain[1] is not None:
        assert changed[1].isna().equals(plain[1].isna()) and plain[1].notna().mean() > 0.7 and plain[2][0]
        powers = np.log10(changed[1] / plain[1]).filter(regex="^(?!.*intercept)").dropna()
        np.testing.assert_allclose(powers, 6 * np.round(powers / 6), atol=0.005)


@pytest.mark.parametrize("method", STEPS)
@pytest.mark.parametrize("chain", [PLAIN, DRIVEN], ids=["plain", "driven"])
def test_every_family_and_method(chain, method):
    rng = np.random.default_rng([list(STEPS).index(method), len(chain)])
    frame, starts = series(rng), None if method == "otp_paper" else 2
    model = HMM(2, **chain, method=method, max_steps=STEPS[method], n_init=starts, random_state=0)
    changed = frame.assign(
        **{name: (frame[name] + rng.choice([-1e6, 1e6])) * rng.choice([1e-6, 1e6]) for name in REALS},
        **{name: frame[name] * rng.choice([1e-6, 1e6]) for name in AMOUNTS},
        turn=(frame["turn"] + rng.uniform(0, 6)) % (2 * np.pi),
    )
    assert_same(outcome(model, changed, method == "otp"), outcome(model, frame, method == "otp"))


@pytest.mark.parametrize("kind", ["diag", "full", "tied", "spherical"])
def test_every_covariance_type(kind):
    values = series(np.random.default_rng(0))[["u", "v"]].to_numpy()
    model = GaussianHMM(2, covariance_type=kind, n_init=1, random_state=0)
    changed = (values + 1e6) * (1e-6 if kind == "spherical" else [1e-6, 1e6])  # a sphere has one unit
    plain = outcome(model, values)
    assert_same(ours := outcome(model, changed), plain)
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_allclose(model.summary(changed)["se"], ours[1], rtol=1e-4)


def test_a_value_that_is_held_fixed_is_in_the_users_units():
    frame = series(np.random.default_rng(0)).eval("wait = wait * 1e-6")
    fitted = HMM(2, {"wait": Gamma(mean=[3e-6, 9e-6]), "turn": VonMises(mean=[0, 3])}, random_state=0)
    fitted.fit(frame)
    assert fitted.parameters_["wait"]["mean"].to_numpy() == pytest.approx([3e-6, 9e-6])
    assert fitted.parameters_["turn"]["mean"].to_numpy() == pytest.approx([0, 3])
    assert np.mean(fitted.predict(frame) == STATES) > 0.95


@pytest.mark.parametrize("role", [lambda names: {"covariates": names}, lambda names: {"regressors": {"real": names}}])
def test_labels_and_angles_have_no_slope_and_the_remedy_works(role):
    X = series(rng := np.random.default_rng(0)).fillna(0).assign(site=rng.choice([*"abc"], len(STATES)))
    emissions = {"real": Normal(), "turn": VonMises()}
    with pytest.raises(InputError, match="'turn' is an angle.*np.cos"):
        HMM(2, emissions, **role(["turn"])).fit(X)
    for kind in (object, "string", "category"):
        with pytest.raises(InputError, match="'site'.*pd.get_dummies"):
            HMM(2, emissions, **role(["site"])).fit(X.astype({"site": kind}))
    X = X.join(pd.get_dummies(X["site"], prefix="site", drop_first=True)).assign(cos=np.cos(X["turn"]))
    fitted = HMM(2, emissions, **role(["site_b", "site_c", "cos"]), n_init=1, random_state=0).fit(X)
    assert abs(np.mean(fitted.predict(X) == STATES) - 0.5) > 0.45
