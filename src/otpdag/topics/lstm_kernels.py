"""An LSTM's forward and backward pass as compiled loops, for a CPU.

At width 50, torch's own takes three times as long: most of it goes on dense inputs and on calls between small steps.
Arrays are float32 and by (step, sequence, unit). Gates are in torch's order: admit, keep, offer, emit.
"""

import numpy as np
from numpy.polynomial import Polynomial

from otpdag.core.compiling import compiled

_compiled = compiled(fastmath={"contract", "reassoc"}, error_model="numpy")
WIDTH = 50  # a constant, so that the loops over units unroll
_KEEP, _OFFER, _EMIT = WIDTH, 2 * WIDTH, 3 * WIDTH
_ONE, _HALF, _FLAT = np.float32(1), np.float32(0.5), np.float32(8.5)  # beyond which tanh is ±1


def _lambert(depth: int) -> list[tuple[np.float32, ...]]:
    """tanh(x) / x = 1 / (1 + x² / (3 + x² / (5 + …))), as two polynomials in x², highest power first."""
    above, below = Polynomial([0]), Polynomial([1])
    for odd in range(2 * depth - 1, 0, -2):
        above, below = below, odd * below + Polynomial([0, 1]) * above
    return [tuple((each.coef[::-1] / below.coef[0]).astype(np.float32)) for each in (above, below)]


_ABOVE, _BELOW = _lambert(13)


@_compiled
def _tanh(x: np.float32) -> np.float32:
    """Within 3e-7 and, unlike the library's, open to vector instructions."""
    x = -_FLAT if x < -_FLAT else _FLAT if x > _FLAT else x
    above = below = np.float32(0)
    for power in range(len(_ABOVE)):
        above, below = above * (x * x) + _ABOVE[power], below * (x * x) + _BELOW[power]
    return x * above / below


@_compiled
def forward(
    rows: np.ndarray,
    table: np.ndarray,
    gains: np.ndarray,
    biases: np.ndarray,
    weight: np.ndarray,
    gates: np.ndarray,
    states: np.ndarray,
) -> None:
    """Fills `gates`, and `states`: the hidden ones, the cells and their tanh, each after a first step of zeros."""
    (n_steps, n), transposed = rows.shape, weight.T.copy()
    slope = np.full(4 * WIDTH, _HALF)  # σ(x) = ½ + ½ tanh(x / 2)
    slope[2 * WIDTH : 3 * WIDTH] = 1
    for t in range(n_steps):
        gate, gain, bias = np.dot(states[0, t], transposed, gates[t]), gains[t], biases[t]
        old, state, cell, tanh = states[1, t], states[0, t + 1], states[1, t + 1], states[2, t + 1]
        for i in range(n):
            row = rows[t, i]
            for j in range(4 * WIDTH):
                gate[i, j] = (
                    _ONE - slope[j] + slope[j] * _tanh(slope[j] * (gate[i, j] + gain * table[row, j] + bias[j]))
                )
            for j in range(WIDTH):
                cell[i, j] = gate[i, _KEEP + j] * old[i, j] + gate[i, j] * gate[i, _OFFER + j]
        every_cell, every_tanh = cell.ravel(), tanh.ravel()
        for j in range(n * WIDTH):
            every_tanh[j] = _tanh(every_cell[j])
        for i in range(n):
            for j in range(WIDTH):
                state[i, j] = gate[i, _EMIT + j] * tanh[i, j]


@_compiled
def backward(
    rows: np.ndarray,
    table: np.ndarray,
    gains: np.ndarray,
    weight: np.ndarray,
    gates: np.ndarray,
    states: np.ndarray,
    to_output: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Gradients of the table, gains, biases and weight, from that of the output (sequence, step, unit)."""
    n_steps, n = rows.shape
    to_table, to_gains, to_weight = np.zeros_like(table), np.zeros_like(gains), np.zeros_like(weight)
    to_biases, to_gate, this_step = np.zeros_like(gates[:, 0]), np.empty_like(gates[0]), np.empty_like(weight)
    to_state, to_cell = np.zeros_like(states[0, 0]), np.zeros_like(states[0, 0])
    for t in range(n_steps - 1, -1, -1):
        gate, old, tanh = gates[t], states[1, t], states[2, t + 1]
        gain, to_bias, to_gain = gains[t], to_biases[t], np.float32(0)
        for i in range(n):
            for j in range(WIDTH):
                admit, keep, offer, emit = gate[i, j], gate[i, _KEEP + j], gate[i, _OFFER + j], gate[i, _EMIT + j]
                to_tanh = (to_state[i, j] + to_output[i, t, j]) * emit
                total = to_cell[i, j] + to_tanh * (_ONE - tanh[i, j] * tanh[i, j])
                to_gate[i, j] = total * offer * admit * (_ONE - admit)
                to_gate[i, _KEEP + j] = total * old[i, j] * keep * (_ONE - keep)
                to_gate[i, _OFFER + j] = total * admit * (_ONE - offer * offer)
                to_gate[i, _EMIT + j] = to_tanh * tanh[i, j] * (_ONE - emit)
                to_cell[i, j] = total * keep
            row = rows[t, i]
            for j in range(4 * WIDTH):
                to_gain += to_gate[i, j] * table[row, j]
                to_table[row, j] += to_gate[i, j] * gain
                to_bias[j] += to_gate[i, j]
        to_gains[t] = to_gain
        np.dot(to_gate, weight, to_state)
        added, sums = np.dot(to_gate.T, states[0, t], this_step).ravel(), to_weight.ravel()
        for j in range(len(sums)):
            sums[j] += added[j]
    return to_table, to_gains, to_biases, to_weight
