"""A variational autoencoder on MNIST, beside Pyro's own SVI with an encoder of the same size and the same steps."""

import time
from functools import partial

import pyro
import pyro.distributions as dist
import torch
from matplotlib.axes import Axes
from torch import Tensor, nn

import otpdag
from examples.programs._digits import digits, network, show


def model(decoder: nn.Module, pixels: Tensor) -> None:
    pyro.module("decoder", decoder)
    with pyro.plate("images", len(pixels)):
        code = pyro.sample("code", dist.Normal(torch.zeros(16), 1).to_event(1))
        pyro.sample("pixels", dist.Bernoulli(logits=decoder(code)).to_event(1), obs=pixels)


def guide(encoder: nn.Module, pixels: Tensor) -> None:
    mean, log_scale = pyro.module("encoder", encoder)(pixels).chunk(2, 1)
    with pyro.plate("images", len(pixels)):
        pyro.sample("code", dist.Normal(mean, log_scale.exp()).to_event(1))


def by_pyro(train: Tensor, test: Tensor, n_steps: int = 1000) -> dict[str, float]:
    encoder = nn.Sequential(nn.Linear(1024, 256), nn.SiLU(), network(256, 32))
    optimiser = pyro.optim.ClippedAdam({"lr": 4e-3, "lrd": 0.1 ** (1 / n_steps)})
    svi = pyro.infer.SVI(partial(model, network(16, 1024)), partial(guide, encoder), optimiser, pyro.infer.Trace_ELBO())
    with pyro.get_param_store().scope(), pyro.validation_enabled(False):
        began = time.process_time()
        for _ in range(n_steps):
            svi.step(train[torch.randint(len(train), [250])])
        seconds = time.process_time() - began
        return {"Pyro's ELBO": -svi.evaluate_loss(test) / len(test), "Pyro's ms a step": 1000 * seconds / n_steps}


def run(seed: int, axes: Axes) -> dict[str, float]:
    torch.manual_seed(seed)
    (train, test), began = digits(), time.process_time()
    fit = otpdag.PyroModel(partial(model, network(16, 1024)), random_state=seed).fit(train)
    step = 1000 * (time.process_time() - began) / fit.n_steps_
    show(axes, fit.sample(test)["pixels"], "Digits drawn from the model")
    return {"held-out ELBO": fit.score(test, n_draws=1), "ms a step": step, **by_pyro(train, test)}
