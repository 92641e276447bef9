"""Computes the marginal distribution of each step of a Markov chain whose transitions vary, with its gradient."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from otpdag.core.compiling import compiled


def marginals(moves: Tensor) -> Tensor:
    """Shapes: (T, K, K), into each step -> (T, K). At the first step of a sequence, all rows of `moves` are equal."""
    if moves.is_cpu:
        return _Sequential.apply(moves.contiguous())
    for round_ in range((len(moves) - 1).bit_length()):  # products of ever longer runs (Hillis & Steele 1986)
        moves = torch.cat([moves[: 2**round_], moves[: -(2**round_)] @ moves[2**round_ :]])
    return moves[:, 0]


class _Sequential(torch.autograd.Function):
    """The step-by-step recursion, which on a CPU takes a tenth of the time of the parallel scan."""

    @staticmethod
    def forward(ctx: Any, moves: Tensor) -> Tensor:
        states = torch.from_numpy(_propagate(moves.detach().numpy()))
        ctx.save_for_backward(moves, states)
        return states[1:]

    @staticmethod
    def backward(ctx: Any, to_states: Tensor) -> Tensor:
        moves, states = ctx.saved_tensors
        to_steps = _propagate_gradients(moves.detach().numpy(), to_states.numpy().copy())
        return states[:-1].unsqueeze(-1) * torch.from_numpy(to_steps).unsqueeze(1)


@compiled()
def _propagate(moves: np.ndarray) -> np.ndarray:
    n_steps, n_states, _ = moves.shape
    states = np.zeros((n_steps + 1, n_states), moves.dtype)
    states[0, 0] = 1
    for step, before, state in np.ndindex(moves.shape):
        states[step + 1, state] += states[step, before] * moves[step, before, state]
    return states


@compiled()
def _propagate_gradients(moves: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    for step in range(len(moves) - 1, 0, -1):
        for before, state in np.ndindex(moves.shape[1:]):
            gradients[step - 1, before] += moves[step, before, state] * gradients[step, state]
    return gradients
