"""Every task goes through the one objective, and there J is the equation written out by hand."""

import numpy as np
import ot
import pytest
import torch
import torch.nn.functional as F
from otpdag.training.otp import OTPModule
from torch.testing import assert_close

from otpdag import BayesianNetwork, BernoulliHMM, ImageCodec, PoissonHMM, TopicModel
from otpdag.core.model import Weights
from otpdag.core.objective import objective
from otpdag.data.networks import coin

COUNTS = (np.random.default_rng(0).poisson(30, (12, 1)), [7, 5], None)
NOTES = (np.random.default_rng(0).integers(0, 2, (12, 4)), [7, 5], None)


@pytest.fixture(params=["bars", "corpus", "poisson", "chorales", "images", "network"])
def task(request, small_bars, pictures, clinic):
    return {
        "bars": (TopicModel(6), (small_bars.counts[:20],)),
        "corpus": (TopicModel(6, paper_model="corpus"), (small_bars.counts[:20],)),
        "poisson": (PoissonHMM(3), COUNTS),
        "chorales": (BernoulliHMM(3), NOTES),
        "images": (ImageCodec(8, width=8), (pictures[:6],)),
        "network": (BayesianNetwork(clinic[0]), (clinic[1][:40],)),
    }[request.param]


def start(estimator, *data, method="otp_paper"):
    learner = estimator.set_params(method=method, random_state=0)._start(*data)
    assert type(learner) is OTPModule
    return learner.model, learner.batches.data


def evaluate(model, batch, epsilon=0.0, eta=0.3):
    """Seeds torch before and after, so that a test can replay the same noise."""
    torch.manual_seed(1)
    coupling = model.backward_map(batch, Weights(epsilon, eta))
    terms = objective(model, coupling, Weights(epsilon, eta))
    torch.manual_seed(1)
    return terms, coupling


def gumbel(like):
    return -(-torch.rand_like(like).log()).log()


def laplace_draw(alpha, shape):
    size = alpha.shape[-1]
    variance = (1 - 2 / size) / alpha + (1 / alpha).sum(-1, keepdim=True) / size**2
    return alpha.log() - alpha.log().mean(-1, keepdim=True) + variance.sqrt() * torch.randn(shape)


def emd(cost, target=()):
    cost = cost.detach().double().numpy()
    return ot.emd2([], np.array(target), cost - cost.min()) + cost.min()


@pytest.mark.parametrize("method", ["otp", "otp_paper"])
def test_every_trainable_parameter_gets_a_gradient(task, method):
    model, batch = start(task[0], *task[1], method=method)
    evaluate(model, batch, epsilon=float(method == "otp"))[0].total.backward()
    trainable = {name: each for name, each in model.named_parameters() if each.requires_grad}
    idle = [name for name, each in trainable.items() if each.grad is None or not each.grad.isfinite().all()]
    assert [name for name in idle if not name.startswith("proposal")] == []  # no cell is missing here
    assert any(each.grad is not None and each.grad.any() for each in trainable.values())


@pytest.mark.parametrize(("paper_model", "tau"), [("bars", 1), ("corpus", 2)])
def test_lda_is_equation_9(small_bars, paper_model, tau):
    model, documents = start(TopicModel(6, paper_model=paper_model), small_bars.counts[:5])
    terms, _ = evaluate(model, documents)
    logits, gamma = model.reader(documents), model.mechanisms["W"].weight
    topic = ((logits + gumbel(logits)) / tau).softmax(-1)
    word_logits = topic @ (laplace_draw(gamma.exp(), gamma.shape) if paper_model == "corpus" else gamma)
    words = ((word_logits + gumbel(word_logits)) / tau).softmax(-1)
    counts = torch.tensor(small_bars.counts[:5].toarray()).clamp_max(1 if paper_model == "corpus" else 99)
    tokens = [F.one_hot(torch.arange(9).repeat_interleave(row), 9).float() for row in counts]
    cost = sum(F.binary_cross_entropy(word.expand_as(each), each) for word, each in zip(words, tokens, strict=True)) / 5
    theta, phi = (
        laplace_draw(model.mechanisms["θ"].alpha_logits.softmax(0), (5, 6)).softmax(-1),
        logits.softmax(-1)[:, None],
    )
    ground = (phi * (phi / theta).log() if paper_model == "corpus" else (phi - theta) ** 2).sum(-1)
    assert terms.total.item() == pytest.approx(cost.item() + 0.3 * emd(ground), rel=1e-4)


@pytest.mark.parametrize(("estimator", "data"), [(PoissonHMM(3), COUNTS), (BernoulliHMM(3), NOTES)])
def test_hmms_are_equation_10(estimator, data):
    model, sequences = start(estimator, *data)
    terms, _ = evaluate(model, sequences)
    x = torch.tensor(data[0]).float()
    logits = model.encoder(x)
    natural = ((logits + gumbel(logits)) / 0.1).softmax(-1) @ model.mechanisms["X"].natural
    if isinstance(estimator, PoissonHMM):
        cost = F.smooth_l1_loss(natural.exp() + torch.randn_like(x) * natural.exp().sqrt(), x, reduction="sum") / 2
    else:
        cost = F.binary_cross_entropy_with_logits((natural + gumbel(x) - gumbel(x)) / 0.1, x)
    phi, (log_start, log_transition) = logits.softmax(-1), model.log_chain()
    priors = [log_start if t in (0, 7) else log_transition[phi[t - 1].argmax()].clamp_min(-30) for t in range(12)]
    kl = sum((phi[t] * (logits[t].log_softmax(0) - priors[t])).sum() for t in range(12)) / 2
    assert terms.total.item() == pytest.approx((cost + 0.3 * kl).item(), rel=1e-4)


def test_images_are_the_objective_of_appendix_c3(pictures):
    model, images = start(ImageCodec(8, width=8), pictures[:5])
    for parameter in (model.code_logits, model.log_variances, model.means):
        torch.nn.init.normal_(parameter, std=0.3)
    terms, _ = evaluate(model, images, eta=1e-3)
    x, means, variances, pi = images / 255 - 0.5, model.means, model.log_variances.exp(), model.code_logits.softmax(-1)
    z = model.encoder(x)
    quantised = means[((z[..., None, :] - means) ** 2 / variances).sum(-1).argmin(-1)]
    cost = sum(F.mse_loss(model.mechanisms["X"](each).mean, x) for each in (z, quantised))
    picks, z = torch.multinomial(pi, 5, replacement=True), z.flatten(1, 2).transpose(0, 1)
    mixture = means[picks] + variances[picks].sqrt() * torch.randn(16, 5, 64)
    weights = F.normalize(pi.detach().double(), p=1)
    transport = sum(
        emd(torch.cdist(z[m], mixture[m]) ** 2) + emd(torch.cdist(z[m], means) ** 2, weights[m].tolist())
        for m in range(16)
    )
    assert terms.push_forward.item() == pytest.approx(
        transport / 16 + 1000 * (pi * (pi * 8).log()).sum().item(), rel=1e-4
    )
    assert terms.total.item() == pytest.approx(cost.item() + 1e-3 * terms.push_forward.item(), rel=1e-4)


def test_networks_are_algorithm_1():
    benchmark = coin()
    model, rows = start(BayesianNetwork(benchmark.dag), benchmark.draw(6, np.random.default_rng(0)))
    terms, _ = evaluate(model, rows)
    columns = {name: column.long() for name, column in model.columns(rows).items() if name != "z"}
    logits = {name: model.maps[name](F.one_hot(column, 2).double()) for name, column in columns.items()}
    draws = {name: (each + gumbel(each)).softmax(-1) for name, each in logits.items()}
    outputs = {name: draws[name] @ model.mechanisms[name].natural for name in columns}
    cost = sum(F.cross_entropy(each + gumbel(each), columns[name]) for name, each in outputs.items())
    forward = (model.mechanisms["z"].natural + gumbel(draws["x1"])).softmax(-1)
    assert terms.total.item() == pytest.approx(
        cost.item() + 0.3 * sum(emd(torch.cdist(d, forward) ** 2) for d in draws.values())
    )


def test_an_unconstrained_exact_coupling_makes_j_the_negative_log_likelihood():
    benchmark = coin()
    frame = benchmark.draw(50, np.random.default_rng(0))
    for estimator, data, n_rows in ((BernoulliHMM(3), NOTES, 12), (BayesianNetwork(benchmark.dag), (frame,), 1)):
        model, batch = start(estimator, *data, method="otp")
        with torch.no_grad():
            estimator._adopt(model)
        assert evaluate(model, batch, epsilon=1, eta=0)[0].total.item() == pytest.approx(
            -estimator.score(*data[:2]) / n_rows
        )


def test_the_constraint_evens_out_the_hidden_states():
    counts = np.r_[np.full(90, 10), np.full(10, 14)]
    usage = []
    for eta in (0.0, 20.0):
        model, batch = start(PoissonHMM(2, transmat=np.full((2, 2), 0.5), n_init=1), counts, None, None, method="otp")
        for _ in range(150):
            coupling = model.backward_map(batch, Weights(1, eta))
            model.advance(coupling, Weights(1, eta), 1.0)  # with no gradients, only the potential moves
        usage.append(abs(coupling.marginals["Z"][0].item() - 0.5))
    assert usage[1] < 0.02 < 0.1 < usage[0]


@pytest.mark.parametrize("name", ["alpha_logits", "code_logits"])
def test_eta_scales_the_gradients_of_alpha_and_pi(small_bars, pictures, name):
    model, batch = (
        start(TopicModel(6), small_bars.counts[:9])
        if name == "alpha_logits"
        else start(ImageCodec(8, width=8), pictures[:4])
    )
    (parameter,) = (each for key, each in model.named_parameters() if key.endswith(name))
    full, tenth = (torch.autograd.grad(evaluate(model, batch, eta=eta)[0].total, parameter)[0] for eta in (1.0, 0.1))
    assert full.any()
    assert_close(tenth * 10, full, rtol=1e-3, atol=1e-4)  # π's KL is weighted by 1000, in float32
