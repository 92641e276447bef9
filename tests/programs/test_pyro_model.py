"""PyroModel, against closed forms."""

import subprocess
import sys
from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import pytorch_lightning as pl
import torch
from scipy import stats
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning
from torch import nn
from torch.distributions import constraints

import otpdag
from examples.programs import meta_analysis, mixture, nile
from otpdag.canvas import canvas
from otpdag.errors import InputError
from otpdag.fit.loop import train

RNG = np.random.default_rng(0)
VALUES = RNG.normal(3, 2, 400)


def effects(values):
    mean, spread = pyro.param("mean", torch.tensor(0.0)), pyro.param("spread", torch.tensor(1.0), constraints.positive)
    with pyro.plate("rows", len(values)):
        pyro.sample("values", dist.Normal(pyro.sample("effect", dist.Normal(mean, spread)), 1), obs=values)


@pytest.fixture(scope="module")
def fitted():
    return otpdag.PyroModel(effects, random_state=0, max_steps=300).fit(VALUES)


def test_it_finds_the_maximum_of_the_likelihood(fitted):
    assert fitted.converged_
    assert fitted.solver_.startswith("Adam on J")
    assert fitted.parameters_ == pytest.approx({"mean": VALUES.mean(), "spread": (VALUES.var() - 1) ** 0.5}, abs=0.05)


def test_its_score_and_its_posterior_are_the_exact_ones(fitted):
    mean, variance = fitted.parameters_["mean"], fitted.parameters_["spread"] ** 2
    assert fitted.score(VALUES) == pytest.approx(
        stats.norm(mean, (variance + 1) ** 0.5).logpdf(VALUES).mean(), abs=0.01
    )
    posterior = fitted.infer(VALUES)["effect"]
    assert np.abs(posterior["mean"] - (variance * VALUES + mean) / (variance + 1)).mean() < 0.1
    assert posterior["sd"].mean() == pytest.approx((variance / (variance + 1)) ** 0.5, rel=0.1)
    np.testing.assert_allclose(fitted.infer(VALUES[7:8])["effect"], posterior[7:8], rtol=1e-4)


def test_its_check_tells_its_own_draws_from_others(fitted):
    own = fitted.sample(VALUES, random_state=1)["values"]
    assert own.std() == pytest.approx(2, rel=0.15)
    assert fitted.check(own, n_simulations=39).p_value > 0.05
    assert fitted.check(3 + 2 * np.sign(own - 3), n_simulations=39).p_value < 0.05


def test_a_saved_model_answers_alike_once_it_has_its_code(fitted):
    fitted.save("model.otpdag")
    loaded = otpdag.load("model.otpdag", model=effects)
    assert loaded.score(VALUES, n_draws=3) == fitted.score(VALUES, n_draws=3)
    assert (loaded.solver_, loaded.converged_, loaded.parameters_) == (fitted.solver_, True, fitted.parameters_)
    with pytest.raises(InputError, match="model="):
        otpdag.load("model.otpdag")


@pytest.mark.parametrize(("unit", "shift"), [(1e-6, 0), (1e6, -4e5)])
def test_a_fit_is_the_same_in_any_units(unit, shift):
    estimate, error = meta_analysis.simulate(1)
    fit = otpdag.PyroModel(meta_analysis.model, random_state=0, max_steps=300).fit(
        shift + unit * estimate, unit * error
    )
    ours = {"mean": (fit.parameters_["mean"] - shift) / unit, "spread": fit.parameters_["spread"] / unit}
    away = meta_analysis.standard_errors_away(
        lambda mean, spread: stats.norm.logpdf(estimate, mean, np.hypot(spread, error)).sum(), ours
    )
    assert fit.converged_
    assert max(away.values()) < 0.5


def test_enumeration_gives_the_exact_likelihood_and_posterior_and_a_short_fit_says_so():
    values = mixture.simulate(0)[:200]
    with pytest.warns(ConvergenceWarning, match="stopped after"):
        fit = otpdag.PyroModel(mixture.model, random_state=0, max_steps=3, n_init=2).fit(values)
    means, spreads, shares = (fit.parameters_[name] for name in ("means", "spreads", "shares"))
    joint = stats.norm(means, spreads).logpdf(values[:, None]) + np.log(shares)
    assert not fit.converged_
    assert fit.score(values, n_draws=1) == pytest.approx(logsumexp(joint, 1).mean(), abs=1e-4)
    posterior = np.exp(joint - logsumexp(joint, 1, keepdims=True))
    np.testing.assert_allclose(fit.infer(values, n_draws=1)["component"], posterior, atol=1e-4)


def test_equal_components_with_free_logits_part_in_other_units():
    def model(values):
        logits, means = pyro.param("logits", torch.zeros(2)), pyro.param("means", torch.zeros(2))
        components = dist.Normal(means, pyro.param("spreads", torch.ones(2), constraints.positive))
        with pyro.plate("rows", len(values)):
            pyro.sample("values", dist.MixtureSameFamily(dist.Categorical(logits=logits), components), obs=values)

    values = np.random.default_rng(0).normal(np.repeat([2500, 3500], [150, 350]), 100)
    fit = otpdag.PyroModel(model, random_state=0, max_steps=300, n_init=2).fit(values)
    assert np.sort(fit.parameters_["means"]) == pytest.approx([values[:150].mean(), values[150:].mean()], abs=10)


def test_a_chain_is_within_a_standard_error_of_the_kalman_filter(monkeypatch):
    monkeypatch.setattr(otpdag, "PyroModel", partial(otpdag.PyroModel, max_steps=400))
    assert max(nile.run(1, canvas(1, 1, 3, 3)[1][0, 0]).values()) < 1


def test_padded_groups_and_a_global_site_and_gaps():
    def model(values):
        mean = pyro.sample("mean", dist.Normal(0.0, 1000.0))
        with pyro.plate("groups", len(values), dim=-2):
            effect = pyro.sample("effect", dist.Normal(mean, 1))
            with pyro.plate("visits", 4, dim=-1), pyro.poutine.mask(mask=~values.isnan()):
                pyro.sample("values", dist.Normal(effect, 1), obs=values)

    sizes = RNG.integers(1, 5, 100)
    values = np.where(np.arange(4) < sizes[:, None], RNG.normal(RNG.normal(50, 1, (100, 1)), 1, (100, 4)), np.nan)
    fit = otpdag.PyroModel(model, random_state=0, max_steps=300).fit(values)
    weights, inferred = 1 / (1 + 1 / sizes), fit.infer(values, n_draws=64)
    assert inferred["mean"]["mean"][0] == pytest.approx(np.average(np.nanmean(values, 1), weights=weights), abs=0.1)
    assert inferred["mean"]["sd"][0] == pytest.approx(weights.sum() ** -0.5, rel=0.5)
    assert np.abs(inferred["effect"]["mean"] - (np.nansum(values, 1) + 50) / (sizes + 1)).mean() < 0.2
    assert fit.check(values, n_simulations=39).p_value > 0.05


@pytest.mark.stops_early
@pytest.mark.parametrize("options", [{}, {"epsilon": 0, "divergence": "mmd"}, {"method": "svi"}])
def test_it_trains_networks_and_leaves_them_and_the_store_as_they_were(options):
    def model(decoder, pixels):
        pyro.module("decoder", decoder)
        with pyro.plate("rows", len(pixels)):
            bits = pyro.sample("bits", dist.Bernoulli(torch.full([8], 0.5)).to_event(1))
            shares = pyro.sample("shares", dist.Dirichlet(1 + bits[:, :2]))
            pyro.sample("pixels", dist.Bernoulli(logits=decoder(torch.cat([bits, shares], 1))).to_event(1), obs=pixels)

    decoder, pixels = nn.Linear(10, 5), RNG.random((60, 5)) < 0.95
    before = decoder.weight.detach().clone()
    with pyro.get_param_store().scope():
        pyro.param("decoder$$$bias", torch.tensor(7.0))
        first, second = (
            otpdag.PyroModel(partial(model, decoder), random_state=0, max_steps=n, n_init=1, **options).fit(pixels)
            for n in (1, 40)
        )
        assert dict(pyro.get_param_store().items()) == {"decoder$$$bias": 7}
    assert torch.equal(decoder.weight, before)
    assert second.score(pixels, n_draws=4) > first.score(pixels, n_draws=4) + 0.5
    assert second.infer(pixels, n_draws=2)["shares"]["mean"].sum(axis=1).to_numpy() == pytest.approx(1)


def test_a_guide_takes_the_place_of_the_backward_map():
    def guide(values):
        shift, slope = pyro.param("shift", torch.tensor(0.0)), pyro.param("slope", torch.tensor(1.0))
        with pyro.plate("rows", len(values)):
            pyro.sample("effect", dist.Normal(shift + slope * values, 0.75**0.5))

    fit = otpdag.PyroModel(effects, guide=guide, random_state=0, max_steps=300).fit(VALUES)
    assert fit.parameters_["slope"] == pytest.approx(1 - 1 / VALUES.var(), abs=0.05)
    assert fit.score(VALUES, n_draws=16) == pytest.approx(
        stats.norm(*stats.norm.fit(VALUES)).logpdf(VALUES).mean(), abs=0.02
    )


def in_plate(hidden, link=lambda value: value, **plate):
    def model(values):
        with pyro.plate("rows", len(values), **plate) as rows:
            pyro.sample("values", dist.Normal(link(pyro.sample("hidden", hidden())), 1), obs=values[rows])

    return model


def normal():
    return dist.Normal(0.0, 1.0)


def growing(calls=[]):  # noqa: B006
    calls.append(0)
    return dist.Normal(torch.zeros(1 + (len(calls) > 3)), 1).to_event(1)


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (lambda values: pyro.sample("values", normal(), obs=values), VALUES, {}, "no data plate.*'values'"),
        (in_plate(lambda: dist.Poisson(2.0)), VALUES, {}, "'hidden' has neither a gradient nor an enumeration"),
        (in_plate(normal, lambda value: value.cumsum(0)), VALUES, {}, "'hidden' needs rows that stand alone"),
        (in_plate(growing, lambda value: value.sum(-1)), VALUES, {}, "'hidden' is new or has changed its shape"),
        (in_plate(normal, subsample_size=9), VALUES, {}, "'rows' subsamples"),
        (in_plate(normal), np.append(VALUES, np.nan), {}, "'values' is NaN"),
        (effects, 3.0, {}, "a row for each datum"),
        (effects, VALUES, {"epsilon": 0, "polish": True}, "polish cannot be used"),
        (effects, VALUES, {"tau": 1}, "no setting 'tau'"),
        (effects, VALUES, {"method": "svi", "eta": 1}, "no setting 'eta'"),
    ],
)
def test_refusals_name_the_cause(model, data, options, message):
    with pytest.raises(InputError, match=message):
        otpdag.PyroModel(model, max_steps=2, **options).fit(data)


def test_a_resumed_fit_is_an_unbroken_one():
    class Interrupt(pl.Callback):
        def on_train_batch_end(self, trainer, module, *_):
            if module.progress.step == 45:
                trainer.save_checkpoint("half.ckpt")

    estimator, ends = otpdag.PyroModel(effects, random_state=0, max_steps=60, n_init=2), []
    for options in ({"callbacks": [Interrupt()]}, {"resume": "half.ckpt"}):
        module, _ = estimator.prepare(VALUES)
        train(module, accelerator="cpu", **options)
        ends.append(estimator.adopt(module).parameters_)
    assert ends[0] == ends[1]


def test_otpdag_imports_without_pyro():
    code = "import sys; sys.modules['pyro'] = None; import otpdag; otpdag.PyroModel"
    assert (
        'pip install ".[pyro]"' in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
