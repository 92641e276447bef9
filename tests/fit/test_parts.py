"""A part is used or refused, and never ignored."""

from functools import partial

import numpy as np
import pytest
import torch
from sklearn.base import clone

from otpdag import ImageCodec, PoissonHMM, load
from otpdag.core.divergences import DIVERGENCES
from otpdag.methods import AmortisedOTP, Baseline


def thin(n_inputs, n_outputs):
    return torch.nn.Sequential(torch.nn.Linear(n_inputs, 3), torch.nn.Tanh(), torch.nn.Linear(3, n_outputs))


def doubled_log_loss(value, law):
    return -2 * law.log_prob(value)


def gap_of_means(backward, model):
    return (backward.mean(0) - model.mean(0)).abs().sum()


OWN = {"backward": thin, "cost": doubled_log_loss, "divergence": gap_of_means}


def losses(estimator, data, **changes):
    return tuple(clone(estimator).set_params(max_steps=2, **changes).fit(*data).history_["loss"])


@pytest.mark.stops_early
@pytest.mark.parametrize("kind", OWN)
def test_a_users_part_changes_the_loss_or_is_refused(every_fit, kind):
    estimator, data = every_fit
    try:
        changed = losses(estimator, data, **{kind: OWN[kind]})
    except ValueError as error:
        assert kind in str(error) and estimator.method not in ("otp_amortised", "otp_paper")
    else:
        assert changed != losses(estimator, data)


@pytest.mark.stops_early
def test_every_built_in_divergence_works_on_every_task(task):
    estimator, data = task
    found = {losses(estimator, data, method="otp_amortised", divergence=name) for name in DIVERGENCES}
    assert len(found) == len(DIVERGENCES) and np.isfinite(list(found)).all()


@pytest.mark.stops_early
@pytest.mark.parametrize("name", ["bars", "poisson", "chorales", "images"])
def test_a_cost_written_the_obvious_way_is_the_built_in_one(tasks, name):
    estimator, data = tasks[name]
    own = {"log_likelihood": lambda value, law: -law.log_prob(value)} if name in ("bars", "chorales") else {}
    for built_in, cost in {"squared_error": lambda value, law: (value - law.mean) ** 2, **own}.items():
        found = (losses(estimator, data, method="otp_amortised", cost=each) for each in (cost, built_in))
        np.testing.assert_allclose(*found, rtol=1e-5)


@pytest.mark.stops_early
def test_an_update_rule_and_a_schedule_of_ones_own(tasks):
    estimator, data = tasks["poisson"]
    method = AmortisedOTP(
        update=partial(torch.optim.SGD, momentum=0.5), schedule=lambda _, step: {"eta": step, "learning_rate": 0}
    )
    history = estimator.set_params(method=method, max_steps=3, n_init=1).fit(*data).history_
    assert list(history["eta"]) == [0, 1, 2] and history["reconstruction"].nunique() == 1


@pytest.mark.stops_early
def test_a_model_with_users_parts_saves_and_takes_back_only_what_inference_needs(tasks):
    estimator, (images,) = tasks["images"]
    estimator.set_params(method="otp_amortised", max_steps=2, **OWN).fit(images).save("codec")
    np.testing.assert_array_equal(load("codec", backward=thin).encode(images), estimator.encode(images))
    with pytest.raises(ValueError, match="backward"):
        load("codec")
    estimator, data = tasks["poisson"]
    estimator.set_params(method="otp_amortised", max_steps=2, **OWN).fit(*data).save("chain")
    assert load("chain").score(*data) == estimator.score(*data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"divergence": "slised"}, "Did you mean 'sliced'"),
        ({"divergence": lambda backward, model: backward}, "scalar"),
        ({"cost": lambda value, law: law.log_prob(value).sum()}, "one cost for each datum"),
        ({"backward": torch.nn.Linear(1, 2)}, "must make a network"),
        ({"method": AmortisedOTP(schedule=lambda *_: {"etta": 1})}, "Did you mean 'eta'"),
        ({"method": Baseline("mine", lambda **_: None)}, "must return `startprob_`"),
    ],
)
def test_a_faulty_part_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        PoissonHMM(2, **{"method": "otp_amortised", **options}).fit([1, 5, 9])


def test_a_method_without_the_task_lists_those_with_it(pictures):
    with pytest.raises(ValueError, match="vqvae"):
        ImageCodec(method="svi").fit(pictures)
