"""Enforces the push-forward constraint on an exact coupling, by Sinkhorn updates of a dual potential.

The constraint is soft, as in unbalanced optimal transport (Chizat et al. 2018).
"""

import torch
from torch import Tensor, nn

from otpdag.core.coupling import Constraint
from otpdag.core.model import Weights
from otpdag.core.ranks import mean_over_ranks
from otpdag.ot.sinkhorn import scaling_step


class Balance(nn.Module):
    """The constraint that a discrete hidden node uses its states equally often, as a penalty of η times a KL.

    `potential` is the constraint's dual variable, which a backward map subtracts from each state's cost. One Sinkhorn
    update in each training step is enough to track it, since the model moves little between steps.
    """

    potential: Tensor

    def __init__(self, n_states: int, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.register_buffer("potential", torch.zeros(n_states, dtype=dtype))

    def forward(self, usage: Tensor) -> Constraint:
        return Constraint(usage[None], usage.new_full((1, len(usage)), 1 / len(usage)), categorical=True)

    def update(self, constraint: Constraint, weights: Weights, damping: float) -> None:
        usage = mean_over_ranks(constraint.backward[0].detach())
        updated = scaling_step(self.potential, usage, constraint.model[0], weights.eta, weights.epsilon)
        self.potential.lerp_(updated, damping if weights.eta > 0 else 1.0)
