"""Algorithm 1 of the paper, for any graph and any choice of parts.

     1  Write each node as Xᵢ = ψᵢ(parents, Uᵢ)             a `Model`
     2  Initialise ψ and the backward maps φ                the model's `recipes.py`
     3  while not converged                                 Lightning's loop; `stopping.py`
     4      for each observed node i
     5          draw a batch of Xᵢ                          `read`
     6          draw its parents from φᵢ(Xᵢ)                `terms`
     7          draw the noise Uᵢ                           `objective`
     8          push both forward, X̃ᵢ = ψᵢ(parents, Uᵢ)     `objective`
     9      end
    10      descend Σᵢ c(Xᵢ, X̃ᵢ) + η D(φ#P_data, P_model)   `objective`, `update`
    11  end

`examples/algorithm1.py` is the same step with nothing around it. What the paper does not have lies beside this file:
`multistart.py` selects among starts, `extrapolation.py` accelerates EM, and `replay.py` runs a step as a CUDA graph.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from otpdag.core.costs import Cost, log_loss
from otpdag.core.coupling import Coupling, expected_cost
from otpdag.core.divergences import Divergence, measure
from otpdag.core.model import BackwardMap, Model, Weights
from otpdag.fit import extrapolation, multistart, stopping
from otpdag.fit.batches import Batches
from otpdag.fit.learner import Learner
from otpdag.fit.settings import Settings
from otpdag.fit.updates import natural_rate, scaled_steps


class TransportModule(Learner):
    """One step of Algorithm 1, in the order of its lines. Each of the `starts` has a backward map of its own."""

    em_name = "EM"

    def __init__(
        self, starts: Sequence[Model], batches: Batches, settings: Settings, backward_maps: Sequence[BackwardMap]
    ) -> None:
        super().__init__(starts, batches, settings, backward_maps)
        # A part that is a module is copied, so that moving or training it leaves the user's object unchanged.
        parts = settings.part("cost"), settings.part("divergence")
        self.cost, self.divergence = (deepcopy(part) if isinstance(part, nn.Module) else part for part in parts)
        self.memory, self.replays = extrapolation.Cycle(), not self.update_rule.natural

    def read(self, batch: Any) -> Any:
        """Line 5. `batches` has drawn the rows of every observed node at once."""
        return self.map_of(0).read(batch)

    def terms(self, start: int, batch: Any) -> dict[str, Tensor]:
        """Line 6: the backward map couples the batch with values of the hidden nodes. Returns J and its terms."""
        model, weights = self.start(start), self.weights(start)
        coupling = self.couplings[start] = self.map_of(start)(model, batch, weights)
        return objective(model, coupling, self.cost, self.divergence, weights)

    def update(self, descend: Callable[[], Any]) -> None:
        """Line 10: the optimiser's step, and then the updates of dual potentials and the natural-gradient steps."""
        with scaled_steps(self.starts) if self.settings.strides else nullcontext():
            descend()
        rate = natural_rate(self.settings, self.progress.step, self.batches.share(self.progress.step))
        with torch.no_grad():
            for start, coupling in self.couplings.items():
                self.map_of(start).advance(self.start(start), coupling, self.weights(start), rate)
                self.update_rule.finish(self.start(start), coupling, self.weights(start), rate)

    def has_converged(self) -> bool:
        """Line 3."""
        if not extrapolation.applies(self):
            return super().has_converged()
        return extrapolation.converged(self) or stopping.em_is_slow(self)

    def first_solver(self) -> str:
        """With an exact coupling, ε = 1 and no push-forward term, a natural step is a step of EM."""
        if self.settings.backward != "exact" or not self.update_rule.natural or (history := self.history()).empty:
            return super().first_solver()
        balanced = (history["eta"] != 0) & (history["push_forward"] != 0)
        stages = np.where(balanced | (history["epsilon"] != 1), "entropic transport", self.em_name)
        return ", then ".join(dict.fromkeys(stages)) + " with Adam" * bool(self.update_rule.optimised(self.model))

    def weights(self, start: int) -> Weights:
        return Weights(self.in_force["epsilon"], self.settings_in_force(start)["eta"])

    def settings_in_force(self, start: int) -> dict[str, float]:
        return self.in_force | ({"eta": 0.0} if multistart.is_unregularised(self, start) else {})


def objective(
    model: Model, coupling: Coupling, cost: Cost, divergence: Divergence, weights: Weights
) -> dict[str, Tensor]:
    """J = E Σᵢ c(xᵢ, ψᵢ(parents, noise)) + ε I + η Σ_g D(φ#P_data, P_model), as "loss", and its three terms.

    Each term sums over nodes and averages over the batch. The paper has ε = 0. I is E KL(φ(h | x) ‖ P(h)), which
    is the mutual information where the push-forward constraint holds and an upper bound on it elsewhere.
    With a log-likelihood cost, ε = 1 and η = 0, J is the negative ELBO.
    """
    # Lines 7 and 8. ψ gives each node's distribution. The "noisy" cost draws X̃ from it; others integrate U out.
    distributions = {name: model.mechanisms[name](*atoms.parents) for name, atoms in coupling.atoms.items()}

    # Line 10: the cost of the move from X to X̃ ...
    first, *others = (expected_cost(coupling.atoms[name], distributions[name], cost) for name in model.graph.modelled)
    reconstruction = sum(others, first)
    zero = reconstruction.new_zeros(())

    # ... and the divergence of φ's parents from the model's.
    push_forward = sum(
        (measure(constraint, divergence) for constraint in coupling.constraints), zero + coupling.penalty
    )

    priors = (
        expected_cost(coupling.atoms[name], distributions[name], log_loss)
        for name in model.graph.hidden
        if name in distributions
    )
    information = sum(priors, zero) + coupling.log_density
    loss = reconstruction + weights.epsilon * information + weights.eta * push_forward
    return {"loss": loss, "reconstruction": reconstruction, "information": information, "push_forward": push_forward}
