"""The one objective, which every task and both transport presets minimise."""

from dataclasses import dataclass

from torch import Tensor

from otpdag.core.costs import Cost, log_loss
from otpdag.core.coupling import Coupling
from otpdag.core.model import Model, Weights


@dataclass(frozen=True)
class Terms:
    reconstruction: Tensor
    information: Tensor
    push_forward: Tensor
    total: Tensor


def objective(model: Model, coupling: Coupling, weights: Weights) -> Terms:
    """J = E Σᵢ cᵢ(xᵢ, ψᵢ(parents, noise)) + ε I + η Σ_g D_g(φ#P_data, P_model).

    Each term sums over nodes and averages over the batch. I is E KL(φ(h | x) ‖ P(h)), which is the
    mutual information where the push-forward constraint holds and an upper bound on it elsewhere.
    With a log-likelihood cost, ε = 1 and η = 0, J is the negative ELBO.
    """

    def expected(name: str, cost: Cost) -> Tensor:
        atoms = coupling.atoms[name]
        return (atoms.weight * cost(atoms.value, model.mechanisms[name](*atoms.parents))).sum()

    first, *others = (expected(name, model.costs[name]) for name in model.graph.observed)
    reconstruction = sum(others, first)
    zero = reconstruction.new_zeros(())
    priors = (expected(name, log_loss) for name in model.graph.hidden if name in coupling.atoms)
    information = sum(priors, zero) + coupling.log_density
    push_forward = sum(model.divergences(coupling).values(), zero)
    total = reconstruction + weights.epsilon * information + weights.eta * push_forward
    return Terms(reconstruction, information, push_forward, total)
