"""The recursions of a hidden Markov model (Rabiner 1989), compiled for a CPU: scaled, and in the log domain."""

import numpy as np

from otpdag.core.compiling import compiled

# The one-step predictions of this many steps are stored for the backward pass. Storing all would double the memory of
# a long series, and storing none would add half to the arithmetic of a short one.
_KEPT_STEPS = 2**16
_LOG_NEGLIGIBLE = -40.0  # a term this far below the largest changes no float64 sum


@compiled(inline="always")
def _predict(predicted: np.ndarray, row: int, states: np.ndarray, step: int, moves: np.ndarray, matrix: int) -> None:
    for state in range(states.shape[1]):
        predicted[row, state] = 0.0
    for before in range(states.shape[1]):
        weight = states[step - 1, before]
        for state in range(states.shape[1]):
            predicted[row, state] += weight * moves[matrix, before, state]


@compiled(fastmath={"contract", "reassoc"}, error_model="numpy")
def forward_backward(moves: np.ndarray, states: np.ndarray, continues: np.ndarray, pairs: np.ndarray) -> float:
    """Return the log-likelihood, turn `states` into the posterior, and add the expected transitions to `pairs`.

    `moves` and `pairs` have shape (1, K, K), or (T, K, K) for the transition into each step. Every transition must be
    possible. `states` (T, K) holds each step's likelihood up to scale. At the first step of a sequence, where
    `continues` is false, it also includes the start probabilities.
    """
    n_steps, n_states = states.shape
    varies = len(moves) > 1
    predicted, total, product = np.empty((min(n_steps, _KEPT_STEPS), n_states)), 0.0, 1.0
    last = len(predicted) - 1  # later steps share this row, and the backward pass computes theirs again
    for step in range(n_steps):
        row, evidence = min(step, last), 0.0
        if continues[step]:
            _predict(predicted, row, states, step, moves, step * varies)
        for state in range(n_states):
            states[step, state] *= predicted[row, state] if continues[step] else 1.0
            evidence += states[step, state]
        for state in range(n_states):
            states[step, state] *= 1 / evidence
        product *= evidence
        if not 1e-200 < product < 1e200:
            total, product = total + np.log(product), 1.0

    ratios = np.empty(n_states)
    for step in range(n_steps - 1, 0, -1):
        if continues[step]:
            matrix, counts, row = moves[step * varies], pairs[step * varies], min(step, last)
            if row == last:
                _predict(predicted, row, states, step, moves, step * varies)
            for state in range(n_states):
                ratios[state] = states[step, state] / predicted[row, state]
            for before in range(n_states):
                weight, smoothed = states[step - 1, before], 0.0
                for state in range(n_states):
                    pair = weight * matrix[before, state] * ratios[state]
                    counts[before, state] += pair
                    smoothed += pair
                states[step - 1, before] = smoothed
    return total + np.log(product)


@compiled()
def log_predictions(start: np.ndarray, moves: np.ndarray, emissions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """log p(zₜ, x₁..xₜ₋₁) from log-probabilities of shapes (K,), (K, K) and (T, K). Transitions may be impossible."""
    predicted, terms, first = np.empty_like(emissions), np.empty_like(start), 0
    for length in lengths:
        predicted[first] = start
        for step in range(first, first + length - 1):
            for state in range(len(start)):
                peak, total = -np.inf, 0.0
                for before in range(len(start)):
                    terms[before] = predicted[step, before] + emissions[step, before] + moves[before, state]
                    peak = max(peak, terms[before])
                for term in terms:
                    if not term - peak < _LOG_NEGLIGIBLE:  # so that a NaN is passed on
                        total += np.exp(term - peak)
                predicted[step + 1, state] = peak + np.log(total) if peak > -np.inf else terms.sum()
        first += length
    return predicted
