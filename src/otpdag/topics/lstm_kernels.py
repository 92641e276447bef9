"""The forward and backward pass of an LSTM (Hochreiter and Schmidhuber 1997), as loops compiled for a CPU.

At width 50, torch's LSTM takes three times as long, mostly for its dense inputs and the calls between small steps.
Arrays are float32, and indexed by (step, sequence, unit). Gates are in torch's order: input, forget, candidate, output.
In `backward`, `to_x` is the gradient of the loss with respect to x.
"""

import numpy as np
from numpy.polynomial import Polynomial

from otpdag.core.compiling import compiled

_compiled = compiled(fastmath={"contract", "reassoc"}, error_model="numpy")
# The width of the authors' LSTMs. It is a constant so that the compiler unrolls the loops over units.
WIDTH = 50
_FORGET, _CANDIDATE, _OUTPUT = WIDTH, 2 * WIDTH, 3 * WIDTH
_ONE, _HALF, _SATURATION = np.float32(1), np.float32(0.5), np.float32(8.5)  # beyond the last, tanh is ±1


def _lambert(depth: int) -> list[tuple[np.float32, ...]]:
    """Lambert's continued fraction, tanh(x) / x = 1 / (1 + x² / (3 + x² / (5 + …))), cut off at `depth`.

    Returns the coefficients of its numerator and denominator as polynomials in x², highest power first.
    """
    numerator, denominator = Polynomial([0]), Polynomial([1])
    for odd in range(2 * depth - 1, 0, -2):
        numerator, denominator = denominator, odd * denominator + Polynomial([0, 1]) * numerator
    return [
        tuple((polynomial.coef[::-1] / denominator.coef[0]).astype(np.float32))
        for polynomial in (numerator, denominator)
    ]


_NUMERATOR, _DENOMINATOR = _lambert(13)


@_compiled
def _tanh(x: np.float32) -> np.float32:
    """tanh to within 3e-7. Unlike the library's, it compiles to vector instructions."""
    x = -_SATURATION if x < -_SATURATION else _SATURATION if x > _SATURATION else x
    numerator = denominator = np.float32(0)
    for power in range(len(_NUMERATOR)):
        numerator, denominator = numerator * (x * x) + _NUMERATOR[power], denominator * (x * x) + _DENOMINATOR[power]
    return x * numerator / denominator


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
    """Fill `gates` and `states`. The latter holds hidden states, memory cells and their tanh, from a zero step on."""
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
                cell[i, j] = gate[i, _FORGET + j] * old[i, j] + gate[i, j] * gate[i, _CANDIDATE + j]
        flat_cell, flat_tanh = cell.ravel(), tanh.ravel()
        for j in range(n * WIDTH):
            flat_tanh[j] = _tanh(flat_cell[j])
        for i in range(n):
            for j in range(WIDTH):
                state[i, j] = gate[i, _OUTPUT + j] * tanh[i, j]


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
                input_gate, forget_gate, candidate, output_gate = (
                    gate[i, j],
                    gate[i, _FORGET + j],
                    gate[i, _CANDIDATE + j],
                    gate[i, _OUTPUT + j],
                )
                to_tanh = (to_state[i, j] + to_output[i, t, j]) * output_gate
                total = to_cell[i, j] + to_tanh * (_ONE - tanh[i, j] * tanh[i, j])
                to_gate[i, j] = total * candidate * input_gate * (_ONE - input_gate)
                to_gate[i, _FORGET + j] = total * old[i, j] * forget_gate * (_ONE - forget_gate)
                to_gate[i, _CANDIDATE + j] = total * input_gate * (_ONE - candidate * candidate)
                to_gate[i, _OUTPUT + j] = to_tanh * tanh[i, j] * (_ONE - output_gate)
                to_cell[i, j] = total * forget_gate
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
