"""The EM algorithm (Dempster, Laird & Rubin 1977), for any model whose backward map can give the exact posterior."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from otpdag.core.costs import log_loss
from otpdag.core.coupling import Atoms, expected_cost, pooled
from otpdag.core.families.table import takes_natural_steps
from otpdag.core.model import EXACT, Model
from otpdag.fit.learner import Learner


class EMModule(Learner):
    """Each step is an E-step by the backward map at ε = 1 and η = 0, and then an M-step of every mechanism."""

    algorithm = "EM"

    closed_form = True

    def terms(self, start: int, batch: Any) -> dict[str, Tensor]:
        model = self.start(start)
        with torch.no_grad():
            posterior = self.map_of(start)(model, batch, EXACT)
        losses = maximise_all(model, posterior.atoms)
        if self.progress.idle != []:
            self.note_gradients(model)
        return {"loss": sum(losses, torch.as_tensor(posterior.log_density))}


def maximise(*nodes: tuple[Any, Atoms]) -> Tensor:
    """The M-step of a node's mechanism, or of tied ones': in closed form for a table, and otherwise by L-BFGS.

    Returns the expected loss before it.
    """
    mechanism, loss = nodes[0][0], _expected_loss(nodes)
    if takes_natural_steps(mechanism):
        mechanism.natural_step(pooled([atoms for _, atoms in nodes]), rate=1)
    elif free := [parameter for parameter in mechanism.parameters() if parameter.requires_grad]:
        search = torch.optim.LBFGS(free, max_iter=5, line_search_fn="strong_wolfe")
        search.step(partial(_expected_loss, nodes))
    return loss


def maximise_all(model: Model, atoms: Mapping[str, Atoms], tables_only: bool = False) -> list[Tensor]:
    groups = ([(model.mechanisms[name], atoms[name]) for name in names] for names in model.ties())
    return [maximise(*nodes) for nodes in groups if takes_natural_steps(nodes[0][0]) or not tables_only]


@torch.enable_grad()
def _expected_loss(nodes: Sequence[tuple[nn.Module, Atoms]]) -> Tensor:
    """The expected negative log-likelihood. Its gradient is left on the mechanisms."""
    nodes[0][0].zero_grad()
    first, *others = (expected_cost(atoms, mechanism(*atoms.parents), log_loss) for mechanism, atoms in nodes)
    if (loss := sum(others, first)).requires_grad:
        loss.backward()
    return loss.detach()
