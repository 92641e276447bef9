"""Update rules, which move the parameters once the gradients of J are known.

A rule is a torch optimiser, or natural-gradient steps (Amari 1998) for the built-in tables.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from otpdag.core.coupling import Coupling, pooled
from otpdag.core.families.table import Table, tables_of, takes_natural_steps
from otpdag.core.model import Model, Weights

# A step of 1 moves a state's mean by at most this many of its own widths. More is quicker, but can lose a narrow state.
_WIDTHS_PER_STEP = 3


def adam(parameters: Any, lr: float, **options: Any) -> torch.optim.Adam:
    return torch.optim.Adam(parameters, lr, fused=True, **options)


@dataclass(frozen=True)
class UpdateRule:
    """A torch optimiser moves the parameters. If `natural`, it leaves out the tables that take natural steps."""

    optimiser: Callable[..., torch.optim.Optimizer]
    natural: bool

    def tables(self, model: Model) -> dict[str, Table]:
        return {name: mechanism for name, mechanism in model.mechanisms.items() if takes_natural_steps(mechanism)}

    def optimised(self, model: Model) -> list[nn.Parameter]:
        tables = self.tables(model).values() if self.natural else ()
        taken = {id(parameter) for table in tables for parameter in table.parameters()}
        return [parameter for parameter in model.parameters() if parameter.requires_grad and id(parameter) not in taken]

    def finish(self, model: Model, coupling: Coupling, weights: Weights, rate: float) -> None:
        for names in model.ties() if self.natural else ():
            if takes_natural_steps(table := model.mechanisms[names[0]]):
                term_weight = 1.0 if any(model.graph[name].observed for name in names) else weights.epsilon
                table.natural_step(pooled([coupling.atoms[name] for name in names]), rate, term_weight)


UPDATES = {"adam": adam, "rmsprop": torch.optim.RMSprop, "sgd": torch.optim.SGD}


def natural_rate(settings: Any, step: int, share: float) -> float:
    """The size of a natural step: 1 on all the data. On minibatches it is ½, and then falls as 1/t to average noise."""
    late = max(0.0, step - settings.decay_from * settings.max_steps)
    return 1.0 if share == 1 else max(1 / (2 + late / 2), share / 2)


@contextmanager
def scaled_steps(models: nn.Module) -> Iterator[None]:
    """Scale the optimiser's step for each state by its width, since a step that suits wide states ruins narrow ones."""
    tables = [table for table in tables_of(models) if table.slopes is None and table.natural.requires_grad]
    with torch.no_grad():
        before = [(table.natural, table.natural.clone(), table.family.step_scale(table)) for table in tables]
    yield
    with torch.no_grad():
        for natural, was, step_scale in before:
            if step_scale is not None:
                natural.copy_(was.lerp(natural, (_WIDTHS_PER_STEP * step_scale).clamp_max(1).to(was)))
