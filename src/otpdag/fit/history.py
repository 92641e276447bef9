"""Keeps a thinned history of a fit's losses, and estimates from it how far the fit is from convergence."""

import numpy as np
import pandas as pd

_WINDOW = 0.1  # the share of the steps over which losses are averaged; a wider window is less noisy and less recent
_LEAST_STEPS = 20  # a shorter history has under two steps in a window, so its noise cannot be estimated


def is_kept(step: int) -> bool:
    """Whether the history keeps this step: all up to 512, and then 256 more each time that the steps double."""
    return step % 2 ** max(0, step.bit_length() - 9) == 0


def history_frame(rows: list[dict[str, float]], start: int) -> pd.DataFrame:
    frame = pd.DataFrame(rows or {"step": [], "start": [], "loss": []})
    return frame[frame.pop("start") == start].set_index("step")


def remaining_fall(history: pd.DataFrame, strict: bool) -> float:
    """How far the loss fell in the last tenth of the steps, as a share of its whole fall.

    A steady decline gives 0.1, and so does a run too short to tell. Two standard errors are taken off or, if
    `strict`, added, so that noise cannot pass for convergence.
    """
    if len(history) < _LEAST_STEPS:
        return _WINDOW
    loss = history["loss"]
    if "eta" in history:  # at the last weights throughout, so that a schedule is not taken for progress
        epsilon, eta = history[["epsilon", "eta"]].iloc[-1]
        loss = history["reconstruction"] + epsilon * history["information"] + eta * history["push_forward"]
    tenths = ((1 - loss.index / loss.index[-1]) // _WINDOW).to_numpy()
    last, before = loss[tenths == 0], loss[tenths == 1]
    noise = np.sqrt(sum(np.square(np.diff(tenth)).sum() / 2 / len(tenth) ** 2 for tenth in (last, before)))
    gain = before.mean() - last.mean() + (2 if strict else -2) * noise
    negligible = gain < 1e-4 * max(abs(last.mean()), 1e-6)  # a start that is right already has nowhere to fall
    return 0.0 if negligible else float(gain / max(loss.max() - last.mean(), gain))
