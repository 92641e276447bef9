"""Trains a graph whose backward map is exact and whose parameters all take natural steps, at any size.

At ε = 1 and η = 0 such a step is one of EM (Dempster, Laird & Rubin 1977). Rows that do not fit in memory together are
taken in blocks whose gradients are added up, and many tables of one shape are stacked. Neither changes the step.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from otpdag.core.coupling import Atoms, Coupling, pooled
from otpdag.core.divergences import measure
from otpdag.core.families.table import Table
from otpdag.core.model import EXACT, Weights
from otpdag.fit import stopping
from otpdag.fit.algorithm import objective
from otpdag.memory import check_memory
from otpdag.network.fitting.modules import NetworkModule, in_blocks
from otpdag.network.fitting.stacking import StackedModel


class NaturalStepModule(NetworkModule):
    """`block_size` is the number of rows that memory allows at once."""

    def __init__(self, *args: Any, block_size: int) -> None:
        super().__init__(*args)
        self.block_size, self._stacks, self._stacking = block_size, list[StackedModel](), False

    def on_train_start(self) -> None:
        """The weights are now restored and on their device. Several ranks would not average a stack's gradients."""
        super().on_train_start()
        stacks = (StackedModel(self.start(index)) for index in range(len(self.starts)) if self.trainer.world_size == 1)
        self._stacks = [stack for stack in stacks if stack.groups]

    def start(self, index: int) -> Any:
        return self._stacks[index] if self._stacking else super().start(index)

    def terms(self, start: int, batch: Tensor) -> dict[str, Tensor]:
        model, weights = self.start(start), self.weights(start)
        if self._stacking:
            model.zero_grad()
        if len(batch) > self.block_size:
            return self._summed_over_blocks(start, batch)
        coupling = self.couplings[start] = self._coupling(start, batch, weights)
        return objective(model, coupling, self.cost, self.divergence, weights)

    def update(self, descend: Callable[[], Any]) -> None:
        with self._stacked():
            super().update(descend)

    def finish(self) -> None:
        blocks = in_blocks(self.problem.patterns.to(self.device), self.block_size)
        with self._stacked():
            stopping.finish(self, lambda: ((share, self._coupling(self.leader, rows, EXACT)) for share, rows in blocks))

    @contextmanager
    def _stacked(self) -> Iterator[None]:
        """Let the engine see each start as its stacked model, if it has one."""
        self._stacking = bool(self._stacks)
        try:
            yield
        finally:
            self._stacking = False

    def _coupling(self, start: int, rows: Tensor, weights: Weights) -> Coupling:
        coupling = self.map_of(start)(self.starts[start], rows, weights)
        return (
            replace(coupling, atoms=self._stacks[start].stacked_atoms(coupling.atoms)) if self._stacking else coupling
        )

    def _summed_over_blocks(self, start: int, rows: Tensor) -> dict[str, Tensor]:
        """J's terms, its gradient and the coupling's weights are means over rows, and so add up over blocks."""
        model, weights = self.start(start), self.weights(start)
        free = [parameter for parameter in model.parameters() if parameter.requires_grad]
        tables = {name: table for name, table in model.mechanisms.items() if isinstance(table, Table)}
        sums, designs, usages = dict[str, Tensor](), list[dict[str, Atoms]](), []
        for share, block in (blocks := in_blocks(rows, self.block_size)):
            coupling = self._coupling(start, block, weights)
            terms = objective(model, replace(coupling, constraints=[]), self.cost, self.divergence, weights)
            terms = {name: term.detach() for name, term in terms.items()} | {"loss": _linearised(terms["loss"], free)}
            sums = {name: sums.get(name, 0) + share * term for name, term in terms.items()}
            usages.append([share * constraint.backward for constraint in coupling.constraints])
            designs.append({name: _design(table, coupling.atoms[name], share) for name, table in tables.items()})
            if len(designs) == 1:
                n_bytes = [atoms.weight.nbytes * (1 + len(atoms.parents)) for atoms in designs[0].values()]
                # Each design is held twice, and the step of one table makes about ten copies of its own.
                needed = len(blocks) * (2 * sum(n_bytes) + 10 * max(n_bytes))
                check_memory(f"A step on {len(rows):,} rows, which a smaller batch_size would reduce,", needed)
        constraints = [
            replace(constraint, backward=sum(parts))
            for constraint, *parts in zip(coupling.constraints, *usages, strict=True)
        ]
        atoms = {name: pooled([design[name] for design in designs]) for name in tables}
        self.couplings[start] = Coupling(atoms, constraints)
        push_forward = sum((measure(constraint, self.divergence) for constraint in constraints), sums["push_forward"])
        return sums | {"loss": sums["loss"] + weights.eta * push_forward, "push_forward": push_forward}


def _linearised(loss: Tensor, parameters: list[nn.Parameter]) -> Tensor:
    """A stand-in with the loss's value and gradient, which lets the tensors behind the loss be freed."""
    if not loss.requires_grad:
        return loss
    pairs = zip(parameters, torch.autograd.grad(loss, parameters, materialize_grads=True), strict=True)
    return sum((((parameter - parameter.detach()) * gradient).sum() for parameter, gradient in pairs), loss.detach())


def _design(table: Table, atoms: Atoms, share: float) -> Atoms:
    """What a natural step needs beside the gradient: the weight on each row of a table, or on a regression's inputs."""
    if table.slopes is None:
        mass = share * table.row_mass(atoms).flatten()
        return Atoms(mass, table.row_parents(), mass)
    return Atoms(weight := share * atoms.weight, atoms.parents, weight)
