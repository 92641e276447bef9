"""Trace_OTP, against Pyro's own losses and equations written by hand."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO, TraceEnum_ELBO
from pyro.infer.autoguide import AutoNormal
from torch.distributions import constraints

import otpdag
from otpdag.errors import InputError
from otpdag.programs.chain import gaussian_path

COUNTS = torch.arange(24.0).view(8, 3) % 5
SHOWN = torch.arange(24).view(8, 3) % 4 > 0


@pytest.fixture(autouse=True)
def _own_store():
    with pyro.get_param_store().scope():
        yield


def nested(counts):
    """A global site, subsampled rows, a simplex, a hidden parent, an inner plate, a mask and a factor."""
    level = pyro.sample("level", dist.Gamma(pyro.param("shape", torch.tensor(2.0), constraints.positive), 1))
    pyro.factor("penalty", -level)
    with pyro.plate("rows", len(counts), subsample_size=5, dim=-2) as rows:
        shares = pyro.sample("shares", dist.Dirichlet(torch.ones(3) * level))
        size = pyro.deterministic("twice", 2 * pyro.sample("size", dist.LogNormal(shares[..., 0], 1)))
        with pyro.plate("columns", 3, dim=-1), poutine.mask(mask=SHOWN[rows]):
            pyro.sample("counts", dist.Poisson(size * shares[..., 0, :]), obs=counts[rows])


def nested_guide(counts):
    pyro.sample("level", dist.LogNormal(pyro.param("centre", torch.tensor(0.3)), 0.2))
    with pyro.plate("rows", len(counts), subsample_size=5, dim=-2) as rows:
        shares = pyro.sample("shares", dist.Dirichlet(counts[rows, None] + pyro.param("added", torch.ones(3))))
        pyro.sample("size", dist.Gamma(3 + shares[..., 1], 1))


def topics(words):
    table = pyro.param("topics", torch.tensor([[5.0, 1, 1, 2, 1], [1, 1, 4, 1, 3]]) / 10, constraints.simplex)
    with pyro.plate("documents", len(words), dim=-2):
        share = pyro.sample("share", dist.Beta(2.0, 3.0))
        with pyro.plate("words", 3, dim=-1):
            topic = pyro.sample("topic", dist.Categorical(torch.stack([share, 1 - share], -1)))
            pyro.sample("word", dist.Categorical(table[topic]), obs=words.long())


def topics_guide(words):
    logits = pyro.param("logits", torch.linspace(-1, 1, 10).view(5, 2) ** 3)
    with pyro.plate("documents", len(words), dim=-2):
        pyro.sample("share", dist.Beta(1 + words[:, :1], 2.0))
        with pyro.plate("words", 3, dim=-1):
            pyro.sample("topic", dist.Categorical(logits=logits[words.long()]), infer={"enumerate": "parallel"})


def effects(values):
    mean = pyro.sample("mean", dist.Normal(0.0, 3.0))
    with pyro.plate("rows", len(values)):
        effect = pyro.sample("effect", dist.LogNormal(mean, torch.ones(3)).to_event(1))
        pyro.sample("values", dist.Normal(effect, 1).to_event(1), obs=values)


def loss_and_gradients(loss, model, guide):
    torch.manual_seed(1)
    value = loss.differentiable_loss(model, guide, COUNTS)
    leaves = [leaf for _, leaf in sorted(pyro.get_param_store().named_parameters())]
    return value, torch.autograd.grad(value, leaves)


@pytest.mark.parametrize(
    ("model", "guide", "elbo"),
    [
        (nested, nested_guide, Trace_ELBO()),
        (topics, topics_guide, TraceEnum_ELBO(max_plate_nesting=2)),
        (effects, AutoNormal(effects), Trace_ELBO()),
    ],
)
def test_with_the_information_term_alone_it_is_pyros_elbo(model, guide, elbo):
    guide(COUNTS)
    ours = loss_and_gradients(otpdag.Trace_OTP(eta=0, epsilon=1), model, guide)
    torch.testing.assert_close(ours, loss_and_gradients(elbo, model, guide), rtol=1e-4, atol=1e-4)
    assert otpdag.Trace_OTP(eta=1, epsilon=1).loss(model, guide, COUNTS) != pytest.approx(ours[0].item())


def test_the_papers_objective_is_the_cost_and_the_transport_and_a_global_sites_kl():
    values, shown = torch.linspace(-2, 2, 4000), torch.arange(4000) % 2 == 0
    hidden = 1 + torch.distributions.Normal(0, 1).icdf((torch.arange(4000) + 0.5) / 4000)

    def model():
        pyro.sample("global", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", 4000), poutine.mask(mask=shown):
            pyro.sample("values", dist.Normal(pyro.sample("hidden", dist.Normal(0.0, 1.0)), 1), obs=values)

    def guide():
        pyro.sample("global", dist.Delta(torch.tensor(3.0)))
        with pyro.plate("rows", 4000):
            pyro.sample("hidden", dist.Delta(hidden.where(shown, 50)))

    without, whole = (otpdag.Trace_OTP(eta, 0, "wasserstein", "squared_error").loss(model, guide) for eta in (0, 2))
    assert without == pytest.approx((values - hidden)[shown].square().sum().item() + 4.5 + 0.9189, abs=0.01)
    # W₂² between N(1, 1) and N(0, 1) is 1, and together they have the variance 1.25.
    assert whole - without == pytest.approx(2 * 2000 / 1.25, rel=0.15)


def test_in_pyros_svi_the_constraint_alone_teaches_a_prior():
    values = 3 + 2 * torch.randn(300)

    def model():
        prior = dist.Normal(pyro.param("mean", torch.tensor(0.0)), pyro.param("log_sd", torch.tensor(0.0)).exp())
        with pyro.plate("rows", 300):
            pyro.sample("values", dist.Normal(pyro.sample("hidden", prior), 0.1), obs=values)

    def guide():
        with pyro.plate("rows", 300):
            pyro.sample("hidden", dist.Delta(values))

    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), otpdag.Trace_OTP())
    for _ in range(150):
        svi.step()
    assert pyro.param("mean").item() == pytest.approx(values.mean().item(), abs=0.2)
    assert pyro.param("log_sd").exp().item() == pytest.approx(values.std().item(), abs=0.2)


def test_refusals_name_the_site_and_the_cause():
    def count(values):
        with pyro.plate("rows", len(values)):
            pyro.sample("values", dist.Normal(pyro.sample("count", dist.Poisson(2.0)), 1), obs=values)

    loss = otpdag.Trace_OTP().loss
    with pytest.raises(InputError, match="'count' has neither a gradient nor an enumeration"):
        loss(count, poutine.block(count, hide=["values"]), COUNTS[:, 0])
    with pytest.raises(InputError, match="must draw the hidden site 'count'"):
        loss(count, lambda _: None, COUNTS[:, 0])
    with pytest.raises(InputError, match="no data plate.*'x'"):
        loss(lambda: pyro.sample("x", dist.Normal(0.0, 1.0), obs=torch.ones(3)), lambda: None)
    with pytest.raises(InputError, match="Did you mean 'sliced'"):
        otpdag.Trace_OTP(divergence="slice")


@pytest.mark.parametrize("n_steps", [5, 65, 203])
def test_a_chains_backward_map_is_its_exact_gaussian_posterior(n_steps):
    """Then log P(path) + the potentials − log φ(path) is the same for every draw."""
    chain = otpdag.MarkovChain(2.0, lambda before: dist.Normal(0.5 + 0.8 * before, 0.7), n_steps)
    precision, pull, around = torch.rand(n_steps).double(), torch.randn(n_steps).double(), torch.tensor([-1.0, 1])
    ratios = []
    for _ in range(4):
        path, log_density = gaussian_path(chain, around.double(), precision, pull)
        before = torch.cat([torch.tensor([2.0]), path[:-1]])
        by_hand = torch.distributions.Normal(0.5 + 0.8 * before, 0.7).log_prob(path).sum()
        assert chain.log_prob(path).item() == pytest.approx(by_hand.item())
        ratios.append((by_hand + (pull * path - precision * path**2 / 2).sum() - log_density).item())
    assert max(ratios) - min(ratios) < 1e-6
