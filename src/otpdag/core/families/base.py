"""The interface of a family of distributions.

A family has a link function, as in a generalised linear model (Nelder & Wedderburn 1972). It also supplies the Fisher
information and the natural-gradient step with which its parameters are fitted.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from otpdag.core.coupling import Atoms, barycentres

# (argument, lowest, highest, *event shape) -> the user's value for each row of a table, once checked
Given = Callable[..., Tensor]
# A value is heaped if it occurs this many times as often as its neighbours, and at least twice this many times. A
# smaller ratio would take chance ties for heaps, and so accept states that have collapsed onto them.
_HEAP_RATIO = 5


@dataclass(frozen=True)
class Variable:
    """A discrete node's labels, or the centre and scale that standardise a continuous one."""

    labels: Sequence[Any] = ()
    centre: float = 0.0
    scale: float = 1.0
    resolution: float = 0.0  # the least gap between two of a real column's values
    heaps: Sequence[float] = ()  # values that it repeats far more often than their neighbours, such as exact zeros

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def least_log_scale(self) -> float:
        """The floor on a log spread, from the column's resolution. Without one, the likelihood would be unbounded."""
        return math.log(max(1e-3 * self.resolution / self.scale, 1e-12))

    @classmethod
    def of_numbers(cls, values: np.ndarray) -> "Variable":
        values = values[~np.isnan(values)]
        if not len(values):
            return cls()
        distinct, repeats = np.unique(values, return_counts=True)
        frequent = np.flatnonzero(repeats >= 2 * _HEAP_RATIO)
        around = np.pad(repeats, 2)[frequent[:, None] + np.array([0, 1, 3, 4])].max(1)
        heaps = distinct[frequent[repeats[frequent] >= _HEAP_RATIO * around]].tolist()
        gap = float(np.diff(distinct).min()) if len(distinct) > 1 else 0.1
        return cls((), float(values.mean()), float(values.std()) if len(distinct) > 1 else 1.0, gap, heaps)


@dataclass(frozen=True)
class Family(ABC):
    """A family holds no state. A `Table` keeps its `natural` parameter, on the scale of the link, and any `extras`.

    The extras are its other parameters, such as a log standard deviation. A field that is given freezes that parameter.
    It may be one value for all, or an array with one axis per discrete parent, in the order of `parents`.
    """

    support: ClassVar[Literal["bits", "labels", "counts", "reals", "bounded"]]  # only reals are standardised
    domain: ClassVar[str] = ""  # its values in words, where `limits` would not say enough
    period: ClassVar[float] = 0.0
    mean_name: ClassVar[str] = "mean"
    extras: ClassVar[tuple[str, ...]] = ()

    # For HMM emissions: the pseudo-observations at the data's mean that smooth each state, the share of that mean
    # in a state's start, and the widths of the moving averages that successive starts cluster.
    pseudo_count: ClassVar[float] = 1e-3
    start_blur: ClassVar[float] = 0.0
    start_windows: ClassVar[tuple[int, ...]] = (1, 5, 25, 9)

    @abstractmethod
    def law(self, natural: Tensor, *extras: Tensor) -> Distribution:
        """The torch distribution with these parameters."""

    @abstractmethod
    def frozen(self, variable: Variable, given: Given) -> dict[str, Tensor]:
        """The values of the table's parameters that this family's fields fix."""

    @property
    def limits(self) -> tuple[float, float]:
        """The least and greatest values. A count may equal them, and a bounded number may not."""
        return 0 if self.support == "counts" else -math.inf, math.inf

    @property
    def link(self) -> str:
        """The name of the link function, which is also the scale on which a mean's interval is symmetric."""
        if self.support == "bounded":
            return "logit" if self.limits == (0, 1) else "log"
        return {"reals": "identity", "counts": "log"}.get(self.support, "logit")

    def to_mean(self, natural: Tensor) -> Tensor:
        """The inverse of the link function."""
        if self.link == "identity":
            return natural
        return natural.exp() if self.link == "log" else natural.sigmoid()

    def to_natural(self, mean: Tensor) -> Tensor:
        """The link function. It is finite at a mean of 0, and a positive amount may be far smaller than a rate."""
        if self.link == "log":
            return mean.clamp_min(1e-100 if self.support == "bounded" else 1e-12).log()
        return mean if self.link == "identity" else mean.logit(1e-12)

    def of_node(self) -> "Family":
        """The family whose table a graph node keeps."""
        return self

    def typical_mean(self, variable: Variable) -> float:
        """The mean at which a node's table starts, and on which its prior is centred."""
        if self.support == "reals":  # they are standardised
            return 0.0
        centre = torch.tensor([variable.centre + 0.01 * (self.support == "counts")], dtype=torch.float64)
        return float(self.centres(torch.ones_like(centre), centre))

    def centres(self, shares: Tensor, values: Tensor) -> Tensor:
        """What `to_mean` would give for each group of values. Shapes: (K, n), (n, ...) -> (K, ...)."""
        return shares @ values

    def moments(self, shares: Tensor, distribution: Any) -> tuple[Tensor, Tensor]:
        """The means and standard deviations of n mixtures of K components. Shapes: (n, K), (K, D) -> (n, D) twice."""
        means = shares @ distribution.mean
        return means, (
            shares.unsqueeze(-1) * (distribution.variance + (distribution.mean - means.unsqueeze(1)).square())
        ).sum(1).sqrt()

    def least_log_scale(self, variable: Variable) -> float:
        return variable.least_log_scale

    def step_scale(self, table: Any) -> Tensor | None:
        """The change of `natural` that moves a distribution by about its own width."""
        return None

    def extra_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(shape)

    def prior_mean(self, table: Any) -> Tensor:
        """The prior's centre. For counts it only lifts a rate off 0, so that no distant group biases the rest."""
        if self.support == "counts":
            return self.to_mean(table.natural).maximum(table.prior_mean.clamp_max(1))
        return table.prior_mean

    def prior_gradient(self, table: Any) -> Tensor:
        return table.pseudo_count * (self.to_mean(table.natural) - self.prior_mean(table))

    def prior_cost(self, table: Any) -> Tensor | float:
        """The negative log-prior, whose gradient is `prior_gradient`. Only probabilities and rates have one."""
        if table.slopes is not None or self.support not in ("bits", "labels", "counts"):
            return 0.0
        if self.support == "counts":
            least = table.prior_mean.clamp(1e-300, 1)
            natural = table.natural.minimum(least.log())
            return table.pseudo_count * (natural.exp() - least * natural).sum()
        return -table.pseudo_count * self.law(table.natural).log_prob(table.prior_mean.expand_as(table.natural)).sum()

    def information(self, natural: Tensor, *extras: Tensor) -> Tensor:
        """One observation's Fisher information about `natural`."""
        return self.law(natural, *extras).variance

    def extra_information(self, natural: Tensor, *extras: Tensor) -> list[Tensor | float]:
        """One observation's Fisher information about each of the `extras`."""
        return []

    def blend(self, weights: Tensor, natural: Tensor) -> Tensor:
        """The parameter under a relaxed parent. Shapes: (..., rows), (rows,) or (rows, D) -> (...) or (..., D)."""
        return weights @ natural

    def descend(self, table: Any, step: Tensor, term_weight: float) -> None:
        """A natural-gradient step, which for an exponential family is a plain step on its mean."""
        if table.natural.grad is not None:
            gradient = table.natural.grad / term_weight + self.prior_gradient(table)
            table.natural.copy_(self.to_natural(self.to_mean(table.natural) - step * gradient))

    def descend_extras(self, table: Any, step: Tensor, term_weight: float, explained: Tensor | float) -> None:  # noqa: B027
        """A natural-gradient step on `extras`. `explained` is the weighted sum of squares of the mean's last step."""

    def start_extras(self, table: Any, scatter: Tensor) -> None:  # noqa: B027
        """Start an emission's `extras` from each state's covariance, (K, D, D)."""

    def rescale(self, table: Any, centre: Tensor, scale: Tensor) -> None:
        """Take an emission from standardised units to the user's."""
        if self.support == "reals":
            table.natural.mul_(scale).add_(centre)
            table.log_scale.add_(scale[: table.log_scale.shape[1]].log())
            if table.slopes is not None:
                table.slopes.mul_(scale.unsqueeze(-1))

    def log_scales(self, table: Any) -> Tensor | None:
        """The log spreads, which can collapse onto a single value. None if the family has no spread."""
        return None

    def readable_extras(self, table: Any) -> dict[str, Tensor]:
        """Further columns of `parameters_`, in units of the standardised value."""
        return {}

    def stabilised(self, values: np.ndarray) -> np.ndarray:
        """The values after a variance-stabilising transformation, for clustering."""
        return values

    def log_kernel(self, values: Tensor, seen: Tensor, natural: Tensor, *extras: Tensor) -> Tensor:
        """log p(xₜ | k) less `log_base`, with gaps marginalised. Shapes: (T, D) twice, (K, D) -> (T, K)."""
        return (self.law(natural, *extras).log_prob(self.filled(values, seen).unsqueeze(1)) * seen.unsqueeze(1)).sum(-1)

    def filled(self, values: Tensor, seen: Tensor) -> Tensor:
        """Replace the 0 that marks a missing value, if it lies outside the family's support."""
        return values.where(seen > 0, 0.5) if self.support == "bounded" else values

    def log_base(self, values: Tensor) -> Tensor | float:
        """The part of the log-likelihood that no parameter changes."""
        return 0.0

    def emitted(self, plan: Tensor, values: Tensor, seen: Tensor) -> Atoms:
        """Atoms that give the log-likelihood of steps (T, D) sent to states by `plan` (T, K)."""
        return self.every_pair(plan, self.filled(values, seen), seen)

    def every_pair(self, plan: Tensor, values: Tensor, seen: Tensor) -> Atoms:
        """An atom for each step, state and feature, which suits any cost."""
        states = torch.arange(plan.shape[1], device=plan.device).expand(plan.shape)
        return Atoms(values.unsqueeze(1), (states,), plan.unsqueeze(-1) * seen.unsqueeze(1))


@dataclass(frozen=True)
class LinearFamily(Family, ABC):
    """log p(x) = x · natural − log_partition(natural) + base(x), so steps may be merged into their mean."""

    @abstractmethod
    def log_partition(self, natural: Tensor) -> Tensor: ...

    @abstractmethod
    def sample(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray: ...

    def kernel_loss(self, value: Tensor, distribution: Distribution) -> Tensor:
        """Negative log-likelihood less the base."""
        return -distribution.log_prob(value)

    def log_kernel(self, values: Tensor, seen: Tensor, natural: Tensor, *extras: Tensor) -> Tensor:
        return (values @ natural.T).addmm_(seen, self.log_partition(natural).T, alpha=-1)

    def emitted(self, plan: Tensor, values: Tensor, seen: Tensor) -> Atoms:
        mass, states = plan.T @ seen, torch.arange(plan.shape[1], device=plan.device)
        return Atoms(barycentres(plan.T @ values, mass), (states,), mass, self.kernel_loss)
