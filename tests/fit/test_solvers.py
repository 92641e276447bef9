"""`solver_` names the algorithm that ran."""

import pytest

import otpdag
from otpdag.loading import own_code


@pytest.mark.stops_early
@pytest.mark.parametrize(
    ("name", "options", "solver"),
    [
        ("poisson", {"eta": 1}, "entropic transport, then EM, then L-BFGS"),
        ("poisson", {"eta": 0}, "EM, then L-BFGS"),
        ("poisson", {"polish": False}, "entropic transport"),
        ("poisson", {"method": "map"}, "Adam on the log posterior"),
        ("chorales", {"method": "batch_em"}, "Baum–Welch, then L-BFGS"),
        ("topics", {"eta": 0}, "variational EM"),
        ("topics", {"method": "svi"}, "stochastic variational inference"),
        ("bars", {"method": "otp_amortised", "max_steps": 5}, "Adam on J"),
        ("images", {"method": "vqvae", "max_steps": 2}, "Adam on the VQ-VAE loss"),
        ("network", {"method": "otp_forward"}, "Adam on the sliced Wasserstein distance"),
        ("simulator", {}, "CMA-ES, then Gauss–Newton on simulated quantiles"),
        ("differentiable", {"max_steps": 5}, "Adam"),
    ],
)
def test_the_solver_is_named_and_saved(tasks, name, options, solver):
    estimator, data = tasks[name]
    estimator.set_params(**options).fit(*data).save("model")
    assert estimator.solver_ == otpdag.load("model", **own_code(estimator)).solver_ == solver
