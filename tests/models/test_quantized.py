import torch

from otpdag import ImageCodec
from otpdag.core.model import Weights
from otpdag.core.objective import objective
from otpdag.models.quantized.codebook import nearest, nearest_mahalanobis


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


def test_a_latent_on_a_huge_code_of_tiny_variance(pictures):
    model = ImageCodec(8, width=8, method="otp_paper")._start(pictures).model
    with torch.no_grad():
        model.means.normal_(1000, 1)
        model.log_variances[3] = torch.tensor(1e-12).log()
    latents = model.means.detach().clone().requires_grad_()
    assert nearest_mahalanobis(latents, model.means, model.log_variances).equal(torch.arange(8))
    assert nearest(latents, model.means).equal(torch.arange(8))
    coupling = model.backward_map(torch.tensor(pictures[:8]), Weights(0, 1))
    coupling.marginals["Z"] = latents.expand(16, -1, -1)
    objective(model, coupling, Weights(0, 1)).total.backward()
    assert all(each.grad.isfinite().all() for each in (latents, model.means, model.log_variances))


def test_a_step_of_otp_reads_nothing_back_from_the_device(pictures):
    """Meta tensors have no values, so any copy to the host would raise."""
    model = ImageCodec(8, width=8)._start(pictures).model.to("meta")
    coupling = model.backward_map(torch.tensor(pictures).to("meta"), Weights(0, 1))
    objective(model, coupling, Weights(0, 1)).total.backward()
    with torch.no_grad():
        model.advance(coupling, Weights(0, 1), 1.0)
    assert all(each.grad.is_meta for each in model.parameters())
