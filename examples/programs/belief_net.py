"""A sigmoid belief net with two hidden layers, from a random start: a cause, three features and twelve pixels."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from matplotlib.axes import Axes
from scipy.optimize import linear_sum_assignment
from scipy.special import expit
from torch import Tensor

import otpdag

WEIGHTS = 5 * np.eye(3).repeat(4, 1)


def model(pixels: Tensor) -> None:
    links, weights = pyro.param("links", lambda: torch.randn(3)), pyro.param("weights", lambda: torch.randn(3, 12))
    feature_bias, pixel_bias = pyro.param("feature_bias", torch.zeros(3)), pyro.param("pixel_bias", torch.zeros(12))
    with pyro.plate("rows", len(pixels)):
        cause = pyro.sample("cause", dist.Bernoulli(0.5))
        features = pyro.sample("features", dist.Bernoulli(logits=feature_bias + cause[:, None] * links).to_event(1))
        pyro.sample("pixels", dist.Bernoulli(logits=pixel_bias + features @ weights).to_event(1), obs=pixels)


def run(seed: int, axes: Axes) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    features = rng.random((3000, 3)) < expit(-1.5 + 3 * rng.integers(2, size=(3000, 1)))
    pixels = rng.random((3000, 12)) < expit(features @ WEIGHTS - 2.5)
    fitted = otpdag.PyroModel(model, random_state=seed).fit(pixels).parameters_
    sizes = np.abs(fitted["weights"])  # a hidden unit may stand for its opposite
    sizes = sizes[linear_sum_assignment(WEIGHTS @ sizes.T, maximize=True)[1]]
    axes.figure.colorbar(axes.imshow(sizes))
    axes.set(title="The size of each fitted weight; the truth is 5 or 0", xlabel="pixel", ylabel="feature", yticks=[])
    return {
        "mean error of the weights, of 5": np.abs(sizes - WEIGHTS).mean(),
        "mean error of the links, of 3": np.abs(np.abs(fitted["links"]) - 3).mean(),
    }
