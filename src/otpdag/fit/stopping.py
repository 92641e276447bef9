"""When a fit stops, on which weights, and whether it had settled by then."""

import re
import warnings
from typing import Any

import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from otpdag.core.families.table import Table, tables_of
from otpdag.fit.history import remaining_fall
from otpdag.fit.quasi_newton import Posteriors, maximise_likelihood

_SETTLED, _FAR = 0.01, 0.03  # of the loss's whole fall, in the last tenth of the steps
_EMPTY = 0.5
_EM_STEPS = 40  # after the race; extrapolated EM has nearly always arrived by then, unless it crawls
LEAST_STEPS = 100  # a fit that the user cuts shorter than this is left where it stops


def within_tolerance(learner: Any) -> bool:
    """Whether the loss has stopped moving. Adam's can pause at the turn of a swing, so it is watched for longer."""
    progress, window = learner.progress, 10 if learner.optimises() else 2
    recent = progress.recent_losses = [*progress.recent_losses, learner.loss][-window:]
    return len(recent) == window and max(recent) - min(recent) < learner.settings.tolerance * (window - 1)


def is_crawling(learner: Any) -> bool:
    """Whether natural steps have had their turn, and quasi-Newton ones should take over."""
    settings, late = learner.settings, learner.progress.step - learner.settings.race_steps >= _EM_STEPS
    return late and bool(settings.quasi_newton) and not settings.given & {"max_steps", "epochs"}


def finish(learner: Any, posteriors: Posteriors) -> None:
    """After the last step, go on to a stationary point of the likelihood, and note whether that was reached."""
    progress, model = learner.progress, learner.model
    collapsed = any(table.collapsed() for table in tables_of(model))
    if learner.on_likelihood() and not collapsed:
        progress.notes["stationary"] = (progress.converged or progress.step >= LEAST_STEPS) and maximise_likelihood(
            model, posteriors, learner.settings.tolerance, max(learner.max_steps, LEAST_STEPS)
        )


def keep_best(learner: Any) -> None:
    """Remember the weights after the pass with the least mean loss, and end on those."""
    progress, per_epoch = learner.progress, learner.batches.per_epoch
    position = (progress.step - 1) % per_epoch + 1
    progress.pass_loss += (learner.loss - progress.pass_loss) / position
    if position == per_epoch and progress.pass_loss < progress.best_loss:
        progress.best_loss, progress.best_weights = progress.pass_loss, [each.clone() for each in learner.trained]
    if learner.finished and progress.best_loss < progress.pass_loss:
        for each, best in zip(learner.trained, progress.best_weights, strict=True):
            each.copy_(best)


def diagnose(module: Any, history: pd.DataFrame) -> bool:
    """Whether it converged. Warns if it stopped far from that, or if something could have no effect."""
    progress = module.progress
    fall = remaining_fall(history, strict=progress.step < module.usual_steps)
    if (verdict := module.has_settled()) is not None:
        fall = 0.0 if verdict else 1.0
    for message in (doubts := module.doubts()):
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    if not doubts and (verdict is False or (not progress.converged and (fall > _FAR or not module.finished))):
        reason = "Raise max_steps or epochs." if module.finished else f"Its schedule has {module.max_steps:,}."
        message = f"The fit stopped after {progress.step:,} steps, before its loss had settled. {reason}"
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    if progress.idle:
        nodes = list(module.model.mechanisms.position) if hasattr(module.model, "mechanisms") else []
        names = (
            re.sub(r"mechanisms\.members\.(\d+)(\.module)?", lambda found: nodes[int(found[1])], name)
            for name in progress.idle
        )
        message = f"These parameters never had a gradient, and are still at their start: {', '.join(names)}."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    if hurried := not verdict and module.hurried(history):
        message = f"These parameters were still moving as fast as the steps allow: {', '.join(hurried)}."
        warnings.warn(f"{message} Start them nearer, or raise learning_rate.", ConvergenceWarning, stacklevel=4)
    mechanisms = module.model.mechanisms.items() if hasattr(module.model, "mechanisms") else ()
    if collapsed := [name for name, each in mechanisms if isinstance(each, Table) and each.collapsed()]:
        message = f"A variance of {', '.join(collapsed)} has collapsed onto one value, so the likelihood means nothing."
        warnings.warn(
            f"{message} Unless a state truly is constant, use fewer states, or drop a constant column.",
            ConvergenceWarning,
            stacklevel=4,
        )
    settled = module.finished and (verdict or (not module.watches_tolerance() and fall <= _SETTLED))
    return (progress.converged or settled) and not (doubts or progress.idle or hurried or collapsed or verdict is False)


def warn_of_empty(node: str, sizes: Tensor) -> None:
    """`sizes` are the expected numbers of data in each state."""
    if empty := (sizes < _EMPTY).nonzero().flatten().tolist():
        message = f"No data belong to the states {empty} of {node}, so their parameters mean nothing. Use fewer states."
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
