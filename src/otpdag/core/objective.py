"""The one objective, which every task and every transport method minimises."""

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution

from otpdag.core.costs import Cost, log_loss
from otpdag.core.coupling import Atoms, Coupling
from otpdag.core.divergences import Divergence, measure
from otpdag.core.model import Model, Weights
from otpdag.errors import InputError


def objective(
    model: Model, coupling: Coupling, cost: Cost, divergence: Divergence, weights: Weights
) -> dict[str, Tensor]:
    """J = E Σᵢ c(xᵢ, ψᵢ(parents, noise)) + ε I + η Σ_g D(φ#P_data, P_model), as "loss", and its three terms.

    Each term sums over nodes and averages over the batch. I is E KL(φ(h | x) ‖ P(h)), which is the
    mutual information where the push-forward constraint holds and an upper bound on it elsewhere.
    With a log-likelihood cost, ε = 1 and η = 0, J is the negative ELBO.
    """

    def expected(name: str, cost: Cost) -> Tensor:
        atoms = coupling.atoms[name]
        return _expected_cost(atoms, model.mechanisms[name](*atoms.parents), atoms.linear_cost or cost)

    first, *others = (expected(name, cost) for name in model.graph.observed)
    reconstruction = sum(others, first)
    zero = reconstruction.new_zeros(())
    priors = (expected(name, log_loss) for name in model.graph.hidden if name in coupling.atoms)
    information = sum(priors, zero) + coupling.log_density
    push_forward = sum((measure(each, divergence) for each in coupling.constraints), zero + coupling.penalty)
    loss = reconstruction + weights.epsilon * information + weights.eta * push_forward
    return {"loss": loss, "reconstruction": reconstruction, "information": information, "push_forward": push_forward}


def _expected_cost(atoms: Atoms, law: Distribution, cost: Cost) -> Tensor:
    """A cost may add up a datum's features itself, and then skips the data that have gaps."""
    costs, weight = cost(atoms.value, law), atoms.weight
    if (
        isinstance(law, Categorical)
        and atoms.value.is_floating_point()
        and getattr(costs, "ndim", 0) == atoms.value.ndim
    ):
        costs = costs.sum(-1)  # a cost for each label
    shape = getattr(costs, "shape", None)
    if shape and len(shape) == max(weight.ndim, len(law.batch_shape)):
        return (weight * costs).sum()
    wanted = torch.broadcast_shapes(weight.shape, law.batch_shape)
    if not shape or shape != wanted[: len(shape)]:
        found = type(costs).__name__ if shape is None else f"shape {tuple(shape)}"
        raise InputError(f"cost must return a tensor of shape {tuple(wanted)}, one cost for each datum; got {found}.")
    return (weight.expand(wanted).flatten(len(shape)).amin(-1) * costs).sum()
