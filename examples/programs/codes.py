"""Discrete codes on MNIST, after the paper's Section 4.3: 16 positions, each with one of 16 codes."""

from functools import partial

import numpy as np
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
        codes = pyro.sample("codes", dist.OneHotCategorical(logits=torch.zeros(16, 16)).to_event(1))
        pyro.sample("pixels", dist.Bernoulli(logits=decoder(codes.flatten(1))).to_event(1), obs=pixels)


def run(seed: int, axes: Axes) -> dict[str, float]:
    torch.manual_seed(seed)
    train, test = digits()
    fit = otpdag.PyroModel(partial(model, network(256, 1024)), random_state=seed).fit(train)
    likeliest = fit.infer(test, n_draws=16)["codes"].to_numpy().reshape(-1, 16, 16).argmax(-1)
    show(axes, fit.sample(test)["pixels"], "Digits drawn from the model")
    in_use = np.mean([len(set(position)) / 16 for position in likeliest.T])
    return {"share of codes in use": float(in_use), "held-out bound": fit.score(test, n_draws=16)}
