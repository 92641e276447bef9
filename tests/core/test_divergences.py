import numpy as np
import ot
import pytest
import torch
from scipy.spatial.distance import cdist
from torch.distributions import Categorical, Normal, kl_divergence

from otpdag.core.divergences import DIVERGENCES, debiased_sinkhorn, kl, mmd, sliced_wasserstein, wasserstein

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(30, 3)), RNG.normal(1, 2, (30, 3))
PAIR = torch.tensor(X), torch.tensor(Y)


@pytest.mark.parametrize("name", DIVERGENCES)
def test_each_is_zero_on_equal_samples_and_pulls_others_together(name):
    divergence, moved = DIVERGENCES[name], (PAIR[0] + 2).requires_grad_()
    assert divergence(PAIR[0], PAIR[0]).item() == pytest.approx(0, abs=1e-3)
    divergence(moved, PAIR[0]).backward()
    assert (moved.grad.sum(0) > 0).all()


def test_transport_costs_match_pot():
    def entropic(a, b):
        return ot.solve(ot.dist(a, b), reg=0.1 * ot.dist(X, Y).mean(), reg_type="KL").value

    assert wasserstein(*PAIR).item() == pytest.approx(ot.emd2([], [], ot.dist(X, Y)))
    assert debiased_sinkhorn(*PAIR).item() == pytest.approx(
        entropic(X, Y) - (entropic(X, X) + entropic(Y, Y)) / 2, 1e-2
    )
    assert sliced_wasserstein(*PAIR, n_directions=20_000).item() == pytest.approx(
        3 * ot.sliced_wasserstein_distance(X, Y, n_projections=20_000, seed=0) ** 2, rel=0.03
    )


def test_mmd_is_its_three_means():
    spread = cdist(*[np.vstack([X, Y])] * 2, "sqeuclidean").mean()

    def mean_kernel(a, b):
        return np.mean([np.exp(-cdist(a, b, "sqeuclidean") / spread / width) for width in (0.25, 1, 4)])

    assert mmd(*PAIR).item() == pytest.approx(mean_kernel(X, X) + mean_kernel(Y, Y) - 2 * mean_kernel(X, Y))


def test_kl_matches_torch():
    fits, rows = (Normal(each.mean(0), each.std(0, correction=0)) for each in PAIR), [each.softmax(-1) for each in PAIR]
    assert kl(*PAIR).item() == pytest.approx(kl_divergence(*fits).sum().item(), rel=1e-4)
    assert kl(*rows, categorical=True).item() == pytest.approx(kl_divergence(*map(Categorical, rows)).mean().item())
