import math

import ot
import torch
from torch.testing import assert_close

from otpdag.core.divergences import wasserstein
from otpdag.images.amortised import SemiDual
from otpdag.images.codebook import nearest, nearest_mahalanobis
from otpdag.images.paper import LinearCritics


def test_searches_match_brute_force():
    latents, means, log_variances, potential = (
        torch.randn(40, 8),
        torch.randn(30, 8),
        torch.randn(30, 8),
        torch.randn(30),
    )
    squares = (latents[:, None] - means) ** 2
    assert nearest(latents, means, potential).equal((squares.sum(-1) - potential).argmin(1))
    assert nearest_mahalanobis(latents, means, log_variances).equal((squares / log_variances.exp()).sum(-1).argmin(1))


def test_a_latent_on_a_huge_code_of_tiny_variance():
    means, log_variances = 1000 + torch.randn(8, 64), torch.zeros(8, 64)
    log_variances[3] = torch.tensor(1e-12).log()
    assert nearest_mahalanobis(means, means, log_variances).equal(torch.arange(8))
    assert nearest(means, means).equal(torch.arange(8))
    latents = means.clone().requires_grad_()
    wasserstein(latents, means).backward()
    assert latents.grad.abs().max() < 1e-3


def test_the_semi_dual_approaches_exact_transport(monkeypatch):
    monkeypatch.setattr("otpdag.images.amortised._POTENTIAL_DECAY", 0)
    points, codes, divergence = torch.randn(400, 2) * torch.tensor([2, 0.5]), torch.randn(8, 2), SemiDual(8)
    first, *_, last = (divergence(points, codes.repeat(50, 1)).item() for _ in range(1500))
    exact = ot.emd2([], [], torch.cdist(points, codes).square().double().numpy())
    assert abs(last - exact) < 0.1 * abs(first - exact)


def test_the_critics_are_two_semi_duals_after_five_steps_of_ascent():
    points, codes = (0.2 * torch.randn(2, 20, 64)).requires_grad_().unbind()
    critics = LinearCritics()
    slopes = critics.slopes.clone().requires_grad_()
    adam = torch.optim.Adam([slopes], 1e-3, weight_decay=0.1, amsgrad=True)

    def duals(first, second):
        cost = torch.cdist(first, second) ** 2
        sides = (cost, second @ slopes[0]), (cost.T, first @ slopes[1])
        return sum(f.mean() - 0.1 * (((f - c) / 0.1).logsumexp(1) - math.log(20)).mean() for c, f in sides)

    for _ in range(5):
        adam.zero_grad()
        (-duals(points.detach(), codes.detach())).backward()
        adam.step()
    ours, theirs = critics(points, codes), duals(points, codes)
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(each, [points, codes]) for each in (ours, theirs)))
