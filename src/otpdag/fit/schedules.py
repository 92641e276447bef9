"""Schedules for the learning rate and the weights of J.

A schedule is a function f(settings, step). It returns the values at that step of any of the `SCHEDULED` settings.
"""

from typing import Any

SCHEDULED = ("learning_rate", "model_speedup", "eta", "epsilon")
# η reaches 0 after this share of the multi-start steps. The rest let each start recover before their losses are
# compared.
_CONSTRAINED_SHARE = 0.6
# ε reaches 0 after this share of all the steps. Longer keeps states from emptying, but leaves fewer steps for the final
# J.
_WARM_SHARE = 0.2


def steady(settings: Any, step: int) -> dict[str, float]:
    """Keep the weights constant. The learning rate rises over `warmup_steps`, and falls to 0 after `decay_from`."""
    rising = (step + 1) / (settings.warmup_steps + 1)
    falling = (settings.max_steps - step) / max(1.0, (1 - settings.decay_from) * settings.max_steps)
    return {"learning_rate": (settings.learning_rate or 0) * min(1.0, rising, falling)}


def polished(settings: Any, step: int) -> dict[str, float]:
    """With `polish`, lower η to 0 before a start is selected, or the selection would favour equally used states."""
    remaining = max(0.0, 1 - step / max(1, _CONSTRAINED_SHARE * settings.race_steps)) if settings.polish else 1.0
    return {**steady(settings, step), "eta": settings.eta * remaining}


def cooled(settings: Any, step: int) -> dict[str, float]:
    """Anneal ε to 0. While it is positive, it keeps every state in use."""
    remaining = max(0.0, 1 - step / (_WARM_SHARE * settings.max_steps))
    return {**steady(settings, step), "epsilon": settings.epsilon * remaining}


def map_first(settings: Any, step: int) -> dict[str, float]:
    """Train only the backward map during the warm-up, since an untrained map would ruin the model's start."""
    waiting = step < min(settings.warmup_steps, settings.max_steps // 10)
    return {**steady(settings, step), **({"model_speedup": 0.0} if waiting else {})}


SCHEDULES = {"steady": steady, "polished": polished, "cooled": cooled, "map_first": map_first}
