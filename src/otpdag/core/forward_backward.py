"""Rabiner's scaled forward-backward recursions, compiled for a CPU."""

import numpy as np

from otpdag.core.compiling import compiled


@compiled(fastmath={"contract", "reassoc"}, error_model="numpy")
def forward_backward(moves: np.ndarray, states: np.ndarray, continues: np.ndarray, pairs: np.ndarray) -> float:
    """Returns the log-likelihood, turns `states` into the posterior, and adds the expected moves to `pairs`.

    moves, pairs: (1, K, K), or (T, K, K) into each step. Every move must be possible.
    states: (T, K), each step's likelihood up to scale, times the start where a sequence opens.
    """
    n_steps, n_states = states.shape
    varies = len(moves) > 1
    predicted, total, product = np.zeros((n_steps, n_states)), 0.0, 1.0
    for step in range(n_steps):
        matrix, evidence = moves[step * varies], 0.0
        for before in range(n_states if continues[step] else 0):
            weight = states[step - 1, before]
            for state in range(n_states):
                predicted[step, state] += weight * matrix[before, state]
        for state in range(n_states):
            states[step, state] *= predicted[step, state] if continues[step] else 1.0
            evidence += states[step, state]
        for state in range(n_states):
            states[step, state] *= 1 / evidence
        product *= evidence
        if not 1e-200 < product < 1e200:
            total, product = total + np.log(product), 1.0

    ratios = np.empty(n_states)
    for step in range(n_steps - 1, 0, -1):
        if continues[step]:
            matrix, counts = moves[step * varies], pairs[step * varies]
            for state in range(n_states):
                ratios[state] = states[step, state] / predicted[step, state]
            for before in range(n_states):
                weight, smoothed = states[step - 1, before], 0.0
                for state in range(n_states):
                    pair = weight * matrix[before, state] * ratios[state]
                    counts[before, state] += pair
                    smoothed += pair
                states[step - 1, before] = smoothed
    return total + np.log(product)
