"""The base classes of a fit's two halves: the model ψ, which generates data, and the backward map φ, which infers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from otpdag.core.coupling import Coupling
from otpdag.core.graph import Graph


@dataclass(frozen=True)
class Weights:
    """The weights of the information term (ε) and of the push-forward term (η)."""

    epsilon: float
    eta: float


EXACT = Weights(epsilon=1.0, eta=0.0)  # under which an entropic coupling is the posterior


class ByNode(nn.Module):
    """A module for each node. Unlike `nn.ModuleDict`, it takes any column name as a key."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.position = {name: index for index, name in enumerate(modules)}
        self.members = nn.ModuleList(modules.values())

    def __getitem__(self, name: str) -> Any:
        return self.members[self.position[name]]

    def items(self) -> list[tuple[str, Any]]:
        return list(zip(self.position, self.members, strict=True))


class Model(nn.Module):
    """A graph and its mechanisms ψ: modules from a node's parents to its distribution."""

    def __init__(self, graph: Graph, mechanisms: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.graph, self.mechanisms = graph, ByNode(mechanisms)

    def ties(self) -> list[list[str]]:
        """The nodes, in groups that share one set of parameters."""
        groups: dict[int, list[str]] = {}
        for name, mechanism in self.mechanisms.items():
            groups.setdefault(id(next(mechanism.parameters(), name)), []).append(name)
        return list(groups.values())


class BackwardMap(nn.Module, ABC):
    """The backward map φ from data to hidden values. It returns a coupling, and `objective` computes the loss."""

    def read(self, batch: Any) -> Any:
        """The batch as `forward` takes it. A GPU can replay a step if that is one tensor."""
        return batch

    @abstractmethod
    def forward(self, model: Any, batch: Any, weights: Weights) -> Coupling:
        """Pair a batch of observations with values of the hidden nodes."""

    def advance(self, model: Any, coupling: Coupling, weights: Weights, rate: float) -> None:
        """After a step, update what takes no gradient, such as dual potentials."""

    def arcs(self, graph: Graph) -> list[tuple[str, str]]:
        """(observed, hidden) for each of the map's inputs and outputs."""
        return [(observed, hidden) for observed in graph.observed for hidden in graph.hidden]
