"""Maximises an exact likelihood by L-BFGS, to refine a fit where EM is slow and to test whether it has converged.

A small gain from an EM step says little, since EM is slowest where most information is missing. The gain of
quasi-Newton steps estimates the Newton decrement, which is how far the maximum lies above the fit. Gradients come
from the E-step by Fisher's identity, and the complete-data information is the metric, so that no unit matters
(Jamshidian & Jennrich 1997, "Acceleration of the EM algorithm by using quasi-Newton methods").
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from scipy import optimize, sparse
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from otpdag.core.costs import log_loss
from otpdag.core.coupling import Atoms, Coupling, expected_cost
from otpdag.core.families.table import Table, tables_of
from otpdag.core.flattening import assign
from otpdag.core.model import Model

# The exact posterior at the model's present parameters, in blocks of data, each with its share of them.
Posteriors = Callable[[], Iterable[tuple[float, Coupling]]]

# The most parameters in a user's mechanisms. Their information is a dense matrix that takes a backward pass for each.
_MOST_OWN_PARAMETERS = 200
_ROUND = 40  # iterations before the preconditioner is computed again, which also discards what L-BFGS has learned
_WINDOW = 4  # a round ends early once this many iterations have gained almost nothing; fewer could stop on a plateau
_LEAST_INFORMATION = 1e-8  # per observation; it bounds the step of a parameter that hardly affects the likelihood


def maximise_likelihood(model: Model, posteriors: Posteriors, tolerance: float, max_evaluations: int) -> bool:
    """Move `model` to a stationary point of its likelihood, with the priors of its tables.

    Returns whether it got there: whether a fresh round of L-BFGS gains under `tolerance` nats a datum. That last
    round is undone, so a model that had already arrived is left exactly as it was.
    """
    likelihood = _Likelihood(model, posteriors)
    while likelihood.free and likelihood.n_evaluations < max_evaluations:
        start = likelihood.point()
        if not (gain := likelihood.descend(tolerance / 10)) >= tolerance:
            likelihood.move_to(start)
            return gain < tolerance
    return not likelihood.free


def gain_of_a_step(model: Model, first: Posteriors, second: Posteriors) -> float:
    """Estimate what one step of EM would gain, ½ gᵀF⁻¹g. Two independent estimates of g keep this unbiased."""
    if not (likelihood := _Likelihood(model, first)).free:
        return 0.0
    _, gradient, root = likelihood.evaluate(with_metric=True)
    return float((root.T @ gradient) @ (root.T @ _Likelihood(model, second).evaluate()[1])) / 2


def own_parameters(model: Model) -> list[nn.Parameter]:
    """The free parameters of the user's own mechanisms, which are those in no table."""
    tabled = {id(parameter) for table in tables_of(model) for parameter in table.parameters()}
    return [parameter for parameter in model.parameters() if parameter.requires_grad and id(parameter) not in tabled]


def has_few_own_parameters(model: Model) -> bool:
    return sum(map(torch.numel, own_parameters(model))) <= _MOST_OWN_PARAMETERS


class _Likelihood:
    """The negative log-likelihood per observation, as a function of one vector of all the free parameters."""

    def __init__(self, model: Model, posteriors: Posteriors) -> None:
        self.model, self.posteriors, self.n_evaluations = model, posteriors, 0
        self.tables, self.custom = tables_of(model), own_parameters(model)
        tabled = (parameter for table in self.tables for parameter in table.parameters() if parameter.requires_grad)
        self.free = [*tabled, *self.custom]

    def point(self) -> np.ndarray:
        return _as_vector(self.free)

    def move_to(self, point: np.ndarray) -> None:
        assign(self.free, torch.from_numpy(point))

    def descend(self, tolerance: float) -> float:
        """One round of L-BFGS, in coordinates in which the information is the identity. Returns its gain."""
        start, (first, gradient, root) = self.point(), self.evaluate(with_metric=True)
        if not math.isfinite(first + gradient.sum()):
            return math.nan
        # L-BFGS takes a first step of length 1, so a unit is made as long as EM's step.
        slope = root.T @ gradient
        rounding = np.clip(1e-12 * abs(first), 1e-6 * tolerance, 1e-3 * tolerance)  # which would hide a smaller gain
        if (unit := float(np.linalg.norm(slope))) ** 2 < rounding:
            return 0.0
        losses = [first]

        def objective(shift: np.ndarray) -> tuple[float, np.ndarray]:
            if not shift.any():
                return 0.0, unit * slope
            self.move_to(start + root @ (unit * shift))
            loss, gradient = self._guarded()
            if math.isfinite(loss + gradient.sum()):
                return loss - first, unit * (root.T @ gradient)
            return unit**2, np.zeros_like(shift)  # above the start, so that the line search turns back

        def stop_if_flat(intermediate_result: optimize.OptimizeResult) -> None:
            losses.append(first + intermediate_result.fun)
            if len(losses) > _WINDOW and losses[-1 - _WINDOW] - losses[-1] < tolerance:
                raise StopIteration

        options = {"maxiter": _ROUND, "maxcor": _ROUND, "ftol": 0, "gtol": 0}
        result = optimize.minimize(
            objective, np.zeros_like(slope), method="L-BFGS-B", jac=True, callback=stop_if_flat, options=options
        )
        self.move_to(start + root @ (unit * result.x))
        return first - losses[-1]

    def _guarded(self) -> tuple[float, np.ndarray]:
        """The loss and gradient. The loss is NaN if a spread is below its floor, or a distribution refuses a value."""
        try:
            if not any(table.collapsed(margin=0) for table in self.tables):
                return self.evaluate()[:2]
        except ValueError:
            pass
        return math.nan, np.zeros(0)

    @torch.enable_grad()
    def evaluate(self, with_metric: bool = False) -> tuple[float, np.ndarray, sparse.csr_array]:
        """The loss, its gradient and, if asked, a matrix R such that R Rᵀ inverts the information."""
        self.n_evaluations += 1
        loss, gradient = self._with_gradient(sum(table.family.prior_cost(table) for table in self.tables))
        information = {id(parameter): torch.zeros_like(parameter) for parameter in self.free}
        hessian = np.zeros((sum(parameter.numel() for parameter in self.custom),) * 2)
        for share, coupling in self.posteriors():
            costs = {name: share * self._cost(name, atoms) for name, atoms in coupling.atoms.items()}
            for name, atoms in coupling.atoms.items() if with_metric else ():
                if isinstance(table := self.model.mechanisms[name], Table):
                    for parameter, values in table.information(atoms):
                        information[id(parameter)] += share * values
            if with_metric and self.custom:
                hessian += _hessian(sum(costs.values()), self.custom)
            part, slope = self._with_gradient(sum(costs.values()) + share * coupling.log_density)
            loss, gradient = loss + part, gradient + slope
        if not with_metric:
            return loss, gradient, sparse.csr_array((0, 0))
        diagonal = _as_vector(information.values())[: len(gradient) - len(hessian)]
        blocks = [sparse.diags_array((diagonal + _LEAST_INFORMATION) ** -0.5)]
        if self.custom:  # the second term keeps a step short where the loss is still nearly a straight line
            custom_gradient = gradient[len(diagonal) :]
            blocks.append(_inverse_root(hessian + np.outer(custom_gradient, custom_gradient) / (1 + abs(loss))))
        return loss, gradient, sparse.csr_array(sparse.block_diag(blocks))

    def _cost(self, name: str, atoms: Atoms) -> Tensor:
        return expected_cost(atoms, self.model.mechanisms[name](*atoms.parents), log_loss)

    def _with_gradient(self, loss: Tensor | float) -> tuple[float, np.ndarray]:
        if not (isinstance(loss, Tensor) and loss.requires_grad):
            return float(loss), np.zeros_like(self.point())
        return loss.item(), _as_vector(torch.autograd.grad(loss, self.free, materialize_grads=True))


def _as_vector(tensors: Iterable[Tensor]) -> np.ndarray:
    return parameters_to_vector([tensor.detach().contiguous() for tensor in tensors]).double().cpu().numpy()


def _hessian(loss: Any, parameters: list[nn.Parameter]) -> np.ndarray:
    """The Hessian of the loss, or the identity where a user's code has no second derivative."""
    try:
        slopes = torch.autograd.grad(loss, parameters, create_graph=True, materialize_grads=True)
        rows = (
            torch.autograd.grad(slope, parameters, retain_graph=True, materialize_grads=True)
            for slope in torch.cat([slope.flatten() for slope in slopes])
        )
        return np.stack([_as_vector(row) for row in rows])
    except RuntimeError:
        return np.eye(sum(map(torch.numel, parameters)))


def _inverse_root(information: np.ndarray) -> np.ndarray:
    """A matrix R such that R Rᵀ inverts the information. Eigenvalues are made positive, as they need not be."""
    scales = np.sqrt(np.abs(information.diagonal()))
    scales = np.where(scales > 0, scales, 1)
    eigenvalues, axes = np.linalg.eigh(np.nan_to_num(information / np.outer(scales, scales)))
    return axes / np.sqrt(np.abs(eigenvalues) + 1e-14) / scales[:, None]
