"""The categorical distribution, for one of several labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, distributions

from otpdag.core.coupling import Atoms, barycentres
from otpdag.core.families.base import Family, Given, Variable


class Labels(distributions.Categorical):
    """A value may also be weights on the labels, such as a document's word frequencies, and so has a mean."""

    def __init__(self, probs: Any = None, logits: Any = None) -> None:
        """Unlike torch's, this normalises only the form that is asked for, and takes `probs` to sum to 1."""
        self._param: Any = logits if probs is None else probs
        self._from_logits, self._num_events = probs is None, self._param.shape[-1]
        distributions.Distribution.__init__(self, self._param.shape[:-1], validate_args=False)

    @cached_property
    def logits(self) -> Tensor:  # type: ignore[override]
        return self._param.log_softmax(-1) if self._from_logits else self._param.clamp_min(1e-30).log()

    @cached_property
    def probs(self) -> Tensor:  # type: ignore[override]
        return self._param.softmax(-1) if self._from_logits else self._param

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Labels":
        return Labels(logits=self.logits.expand(*batch_shape, -1))

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        return (value * self.logits).sum(-1) if value.is_floating_point() else super().log_prob(value)


@dataclass(frozen=True)
class Categorical(Family):
    """One of several labels.

    A parameter that is given is held fixed, and the others are fitted. Give one value, or an array with an axis for
    each discrete parent.

    Parameters
    ----------
    categories : int or list, optional
        The labels, or their number. Labels that are not listed come from the data.
    probs : array, optional
        The probability of each label, along a last axis.

    Examples
    --------
    >>> import pandas as pd
    >>> from otpdag import DAG, BayesianNetwork, Categorical
    >>> frame = pd.DataFrame({"x": ["a", "b", "b", "b"]})
    >>> net = BayesianNetwork(DAG().observed("x", Categorical()), smoothing=0, random_state=0).fit(frame)
    >>> net.parameters_["x"].round(2).to_dict("records")
    [{'a': 0.25, 'b': 0.75}]
    """

    categories: int | Sequence[Any] | None = None
    probs: Any = None

    support = "labels"
    pseudo_count, start_blur, start_windows = 0.1, 0.3, (5, 1, 25, 3)

    def law(self, natural: Tensor, *extras: Tensor) -> distributions.Categorical:
        return Labels(logits=natural)

    def to_mean(self, natural: Tensor) -> Tensor:
        return natural.softmax(-1)

    def to_natural(self, mean: Tensor) -> Tensor:
        return mean.clamp_min(1e-12).log()

    def typical_mean(self, variable: Variable) -> float:
        return 1 / variable.size

    # As an emission, a value is one-hot.
    def log_kernel(self, values: Tensor, seen: Tensor, natural: Tensor, *extras: Tensor) -> Tensor:
        return values @ natural.log_softmax(-1).T

    def emitted(self, plan: Tensor, values: Tensor, seen: Tensor) -> Atoms:
        mass, states = plan.T @ seen[:, :1], torch.arange(plan.shape[1], device=plan.device)
        return Atoms(barycentres(plan.T @ values, mass), (states,), mass[:, 0])

    def every_pair(self, plan: Tensor, values: Tensor, seen: Tensor) -> Atoms:
        states = torch.arange(plan.shape[1], device=plan.device).expand(plan.shape)
        return Atoms(values.unsqueeze(1), (states,), plan * seen[:, :1])

    def frozen(self, variable: Variable, given: Given) -> dict[str, Tensor]:
        return {} if self.probs is None else {"natural": self.to_natural(given("probs", 0, 1, variable.size))}
