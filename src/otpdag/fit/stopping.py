"""Decides when a fit stops and which weights it keeps, and warns if it has not converged."""

import re
import warnings
from typing import Any

import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from otpdag.core.families.table import Table, tables_of
from otpdag.fit.history import remaining_fall
from otpdag.fit.quasi_newton import Posteriors, maximise_likelihood

# Shares of the loss's whole fall that came in the last tenth of the steps. A fit has converged below the first, and
# warns above the second. Between them it does neither, so that noise raises no warning.
_CONVERGED_FALL, _UNCONVERGED_FALL = 0.01, 0.03
_EMPTY_SIZE = 0.5  # a state is empty if its expected number of observations rounds to 0
# L-BFGS takes over this many steps after a start is selected. Accelerated EM, whose steps are cheaper, has nearly
# always converged by then.
_EM_STEPS = 40
LEAST_STEPS = 100  # a fit that the user cuts shorter than this is left where it stops, and is not refined by L-BFGS


def within_tolerance(learner: Any) -> bool:
    """Whether the loss has stopped changing. Adam's loss can pause as it oscillates, so it is watched for longer."""
    progress, window = learner.progress, 10 if learner.optimises() else 2
    recent = progress.recent_losses = [*progress.recent_losses, learner.loss][-window:]
    return len(recent) == window and max(recent) - min(recent) < learner.settings.tolerance * (window - 1)


def em_is_slow(learner: Any) -> bool:
    """Whether natural steps have run for so long that quasi-Newton steps should take over."""
    settings, late = learner.settings, learner.progress.step - learner.settings.race_steps >= _EM_STEPS
    return late and bool(settings.quasi_newton) and not settings.given & {"max_steps", "epochs"}


def finish(learner: Any, posteriors: Posteriors) -> None:
    """After the last step, go on to a stationary point of the likelihood, and note whether that was reached."""
    progress, model = learner.progress, learner.model
    collapsed = any(table.collapsed() for table in tables_of(model))
    if learner.on_likelihood() and not collapsed:
        ran = progress.notes["quasi_newton"] = progress.converged or progress.step >= LEAST_STEPS
        progress.notes["stationary"] = ran and maximise_likelihood(
            model, posteriors, learner.settings.tolerance, max(learner.max_steps, LEAST_STEPS)
        )


def keep_best(learner: Any) -> None:
    """Remember the weights after the pass with the least mean loss, and end on those."""
    progress, per_epoch = learner.progress, learner.batches.per_epoch
    position = (progress.step - 1) % per_epoch + 1
    progress.pass_loss += (learner.loss - progress.pass_loss) / position
    if position == per_epoch and progress.pass_loss < progress.best_loss:
        progress.best_loss, progress.best_weights = (
            progress.pass_loss,
            [parameter.clone() for parameter in learner.trained],
        )
    if learner.finished and progress.best_loss < progress.pass_loss:
        for parameter, best in zip(learner.trained, progress.best_weights, strict=True):
            parameter.copy_(best)


def diagnose(module: Any, history: pd.DataFrame) -> bool:
    """Return whether the fit converged, and warn of each reason why it did not."""
    progress = module.progress
    fall = remaining_fall(history, strict=progress.step < module.usual_steps)
    if (verdict := module.has_settled()) is not None:
        fall = 0.0 if verdict else 1.0
    messages = [*(doubts := module.fit_warnings())]
    mechanisms = dict(module.model.mechanisms.items()) if hasattr(module.model, "mechanisms") else {}
    if not doubts and (
        verdict is False or (not progress.converged and (fall > _UNCONVERGED_FALL or not module.finished))
    ):
        reason = "Raise max_steps or epochs." if module.finished else f"Its schedule has {module.max_steps:,}."
        messages.append(f"The fit stopped after {progress.step:,} steps, before its loss had settled. {reason}")
    if progress.idle:
        names = (
            re.sub(r"mechanisms\.members\.(\d+)(\.module)?", lambda match: [*mechanisms][int(match[1])], name)
            for name in progress.idle
        )
        messages.append(f"These parameters never had a gradient, and are still at their start: {', '.join(names)}.")
    if hurried := not verdict and module.still_moving(history):
        messages.append(
            f"These parameters were still moving as fast as the steps allow: {', '.join(hurried)}. "
            "Start them nearer, or raise learning_rate."
        )
    if collapsed := [
        name for name, mechanism in mechanisms.items() if isinstance(mechanism, Table) and mechanism.collapsed()
    ]:
        messages.append(
            f"A variance of {', '.join(collapsed)} has collapsed onto one value, so the likelihood means nothing. "
            "Unless a state truly is constant, use fewer states, or drop a constant column."
        )
    for message in messages:
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    settled = module.finished and (verdict or (not module.watches_tolerance() and fall <= _CONVERGED_FALL))
    return (progress.converged or settled) and not (doubts or progress.idle or hurried or collapsed or verdict is False)


def warn_of_empty(node: str, sizes: Tensor) -> None:
    """Warn of unused states. `sizes` holds the expected number of observations in each state."""
    if empty := (sizes < _EMPTY_SIZE).nonzero().flatten().tolist():
        message = f"No data belong to the states {empty} of {node}, so their parameters mean nothing. Use fewer states."
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
