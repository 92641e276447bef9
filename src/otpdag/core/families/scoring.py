"""Fisher scoring for a generalised linear model (Nelder & Wedderburn 1972). For a Normal node it is least squares."""

from typing import Any

import torch
from torch import Tensor

from otpdag.core.coupling import Atoms
from otpdag.core.ranks import mean_over_ranks

# The most that one step changes any log-rate or log-odds. Further away, the quadratic approximation may overshoot.
_LONGEST_STEP = 3.0
_ENTRIES_PER_BLOCK = 2_000_000  # 16 MB of outer products at a time; smaller blocks would spend more time in Python


def scoring_step(table: Any, atoms: Atoms, rate: float, term_weight: float) -> Tensor:
    """Moves the intercepts and slopes. Returns each row's mean squared change of the predictor."""
    n_rows, labelled = len(table.natural), table.family.support == "labels"
    one_feature = table.natural.ndim == 2 and not labelled  # an emission keeps that as an axis
    index, weight, *inputs = (
        tensor.flatten()
        for tensor in torch.broadcast_tensors(
            table.row_index(atoms.parents),
            atoms.weight[..., 0] if one_feature else atoms.weight,
            *atoms.parents[len(table.sizes) :],
        )
    )
    design = torch.stack([torch.full_like(weight, table.natural.requires_grad), *inputs], -1)
    current = torch.cat([table.natural.unsqueeze(-1), table.slopes], -1)
    if labelled:
        probs = torch.einsum("nlq,nq->nl", table.slopes[index], design[:, 1:]).add_(table.natural[index]).softmax(-1)
        curvature = -_gram((probs.unsqueeze(-1) * design.unsqueeze(1)).flatten(1), weight, index, n_rows)
        blocks = curvature.view(n_rows, *current.shape[1:], *current.shape[1:])
        for label, share in enumerate(probs.T):
            blocks[:, label, :, label] += _gram(design, weight * share, index, n_rows)
    else:
        natural = table.natural.flatten()[index] + (table.slopes.flatten(1)[index] * design[:, 1:]).sum(-1)
        information = table.family.information(natural, *(extra.flatten()[index] for extra in table.extras))
        curvature = _gram(design, weight * information, index, n_rows)
    curvature = mean_over_ranks(curvature)
    diagonal = curvature.diagonal(0, 1, 2)
    diagonal += (1e-7 if labelled else 1e-13) * diagonal + 1e-15 * diagonal.amax(1, keepdim=True) + 1e-30

    intercepts = torch.zeros_like(table.natural) if table.natural.grad is None else table.natural.grad
    gradient = torch.cat([intercepts.unsqueeze(-1), table.slopes.grad], -1) / term_weight
    step = -rate * torch.linalg.solve_ex(curvature, gradient.flatten(1)).result.view_as(current)
    if labelled:
        step -= step.mean(1, keepdim=True)
    change = torch.einsum("n...q,nq->n...", step[index], design).view(len(design), -1).abs().amax(1)
    if table.family.support != "reals":
        longest = change.new_zeros(n_rows).scatter_reduce_(0, index, change * (weight > 0), "amax")
        step *= (_LONGEST_STEP / mean_over_ranks(longest)).clamp_max(1).view(-1, *(1,) * (step.ndim - 1))
    table.natural.add_(step[..., 0])
    table.slopes.add_(step[..., 1:])
    return mean_over_ranks(change.new_zeros(n_rows).index_add_(0, index, weight * change.square()))


def _gram(design: Tensor, weight: Tensor, index: Tensor, n_rows: int) -> Tensor:
    """Σ weight z zᵀ over the atoms of each row of the table."""
    if n_rows <= design.shape[1] + 2:
        return torch.stack([design.T * (weight * (index == row)) @ design for row in range(n_rows)])
    total, size = design.new_zeros(n_rows, design.shape[1], design.shape[1]), _ENTRIES_PER_BLOCK // design.shape[1] ** 2
    for rows, weights, owners in zip(*(tensor.split(max(1, size)) for tensor in (design, weight, index)), strict=True):
        total.index_add_(0, owners, (rows * weights.unsqueeze(-1)).unsqueeze(-1) * rows.unsqueeze(1))
    return total
