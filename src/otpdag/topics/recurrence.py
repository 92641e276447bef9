"""Runs an LSTM on inputs that have already been multiplied by their weights.

That avoids forming one-hot or repeated input rows. A CPU runs the loops in `lstm_kernels.py`, and a GPU runs cuDNN.
"""

from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

_libraries = cache(ThreadpoolController)


def lstm_states(rows: Tensor, table: Tensor, gains: Tensor, biases: Tensor, weight: Tensor) -> Tensor:
    """All the hidden states (n, steps × H) of n sequences, from zero ones.

    At step t, sequence i has the gates gains[t] × table[rows[t, i]] + biases[t] + weight @ state.
    Shapes: (steps, n), (any, 4 H), (steps,), (steps, 4 H), (4 H, H).
    """
    if table.is_cpu and table.dtype == torch.float32:
        return _Compiled.apply(rows, table, gains, biases, weight).flatten(1)
    return _by_torch(gains[:, None, None] * torch.embedding(table, rows) + biases.unsqueeze(1), weight).flatten(1)


def _by_torch(gates: Tensor, weight: Tensor) -> Tensor:
    """torch's own LSTM, which on a GPU is one call of cuDNN. An identity matrix passes the inputs on to the gates."""
    n_gates, size = weight.shape
    zero, start = weight.new_zeros(n_gates), weight.new_zeros(1, gates.shape[1], size)
    parts = torch.eye(n_gates, dtype=weight.dtype, device=weight.device), weight, zero, zero
    # cuDNN wants the weights in one block of memory, and in this order.
    blocks = torch.cat([part.flatten() for part in parts]).split([part.numel() for part in parts])
    weights = [block.view_as(part) for block, part in zip(blocks, parts, strict=True)]
    layout: dict[str, Any] = {"has_biases": True, "num_layers": 1, "bidirectional": False, "batch_first": False}
    states = torch.lstm(gates, (start, start), weights, dropout=0.0, train=torch.is_grad_enabled(), **layout)[0]
    return states.transpose(0, 1)


class _Compiled(torch.autograd.Function):
    """The compiled loops. BLAS is held to one thread, since the matrix products are too small to share."""

    @staticmethod
    def forward(ctx: Any, *given: Tensor) -> Tensor:
        from otpdag.topics import lstm_kernels  # numba is slow to import, and only this needs it

        rows, table, gains, biases, weight = (tensor.detach().contiguous().numpy() for tensor in given)
        (n_steps, n), size = rows.shape, weight.shape[1]
        gates, states = torch.empty(n_steps, n, 4 * size), torch.empty(3, n_steps + 1, n, size)
        states[:, 0] = 0
        with _libraries().limit(limits=1, user_api="blas"):
            lstm_kernels.forward(rows, table, gains, biases, weight, gates.numpy(), states.numpy())
        ctx.arrays, ctx.kernel = (rows, table, gains, weight, gates.numpy(), states.numpy()), lstm_kernels.backward
        return states[0, 1:].transpose(0, 1).contiguous()

    @staticmethod
    def backward(ctx: Any, to_output: Tensor) -> tuple[Tensor | None, ...]:
        with _libraries().limit(limits=1, user_api="blas"):
            return None, *map(torch.from_numpy, ctx.kernel(*ctx.arrays, to_output.contiguous().numpy()))
