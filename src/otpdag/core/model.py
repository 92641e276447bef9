"""A graphical model with everything that the objective needs from it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from otpdag.core.costs import Cost
from otpdag.core.coupling import Coupling
from otpdag.core.graph import Graph
from otpdag.core.mechanisms import Table


@dataclass(frozen=True)
class Weights:
    """The weights of the information term (ε) and of the push-forward term (η)."""

    epsilon: float
    eta: float


class Mechanisms(nn.Module):
    """Each node's mechanism. Unlike `nn.ModuleDict`, it takes any column name as a key."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.position = {name: index for index, name in enumerate(modules)}
        self.members = nn.ModuleList(modules.values())

    def __getitem__(self, name: str) -> Any:
        return self.members[self.position[name]]

    def items(self) -> list[tuple[str, Any]]:
        return list(zip(self.position, self.members, strict=True))


class Model(nn.Module, ABC):
    """A graph, its mechanisms ψ, a cost per observed node, a backward map φ and its divergences.

    A model supplies these parts and never a loss: `objective` puts them together.
    """

    natural = False  # whether tables take natural-gradient steps; Adam takes every other parameter

    def __init__(self, graph: Graph, mechanisms: Mapping[str, nn.Module], costs: Mapping[str, Cost]) -> None:
        super().__init__()
        self.graph, self.mechanisms, self.costs = graph, Mechanisms(mechanisms), dict(costs)

    @abstractmethod
    def backward_map(self, batch: Any, weights: Weights) -> Coupling:
        """Pair a batch of observations with values of the hidden nodes."""

    @abstractmethod
    def divergences(self, coupling: Coupling) -> dict[str, Tensor]:
        """D(φ#P_data, P_model) for each constrained group of hidden nodes, per datum."""

    def backward_arcs(self) -> list[tuple[str, str]]:
        """(observed, hidden) for each input and output of a backward map."""
        return [(observed, hidden) for observed in self.graph.observed for hidden in self.graph.hidden]

    def natural_tables(self) -> dict[str, Table]:
        return {
            name: mechanism
            for name, mechanism in self.mechanisms.items()
            if self.natural and isinstance(mechanism, Table) and mechanism.slopes is None
        }

    def adam_parameters(self) -> list[nn.Parameter]:
        natural = {id(each) for table in self.natural_tables().values() for each in table.parameters()}
        return [each for each in self.parameters() if each.requires_grad and id(each) not in natural]

    def advance(self, coupling: Coupling, weights: Weights, rate: float) -> None:
        """Once J's gradients are known, update what Adam does not: tables and dual potentials."""
        for name, table in self.natural_tables().items():
            if name in coupling.atoms:
                term_weight = 1.0 if self.graph[name].observed else weights.epsilon
                table.natural_step(coupling.atoms[name], rate, term_weight)
