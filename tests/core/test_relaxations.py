import numpy as np
import pytest
import torch
from torch.testing import assert_close

from otpdag.core.relaxations import binary_concrete_logits, gaussian, gumbel_softmax, laplace_moments


def test_relaxed_draws_round_to_their_distributions():
    probs = torch.tensor([0.1, 0.3, 0.6])
    assert_close(
        gumbel_softmax(probs.log().expand(50_000, 3), 0.5).argmax(-1).bincount() / 50_000, probs, atol=0.01, rtol=0
    )
    assert_close(
        (binary_concrete_logits(probs.logit().expand(50_000, 3), 0.5) > 0).float().mean(0), probs, atol=0.01, rtol=0
    )
    assert gaussian(torch.zeros(50_000), torch.tensor(9.0)).std() == pytest.approx(3, abs=0.05)


def test_laplace_moments_are_equation_8():
    alpha = np.array([0.2, 1.0, 3.0, 0.5])
    mean, variance = laplace_moments(torch.tensor(alpha))
    np.testing.assert_allclose(mean, np.log(alpha) - np.log(alpha).sum() / 4)
    np.testing.assert_allclose(variance, (1 - 2 / 4) / alpha + (1 / alpha).sum() / 16)


def test_certain_outcomes_stay_finite_in_half_precision_and_zero_temperature_is_refused():
    probs = torch.tensor([0.0, 1.0]).half()
    assert_close(gumbel_softmax(probs.log(), 0.1), probs.float())
    assert_close(binary_concrete_logits(probs.logit(), 0.1).sigmoid(), probs.float())
    with pytest.raises(ValueError, match="tau"):
        gumbel_softmax(probs, 0)
