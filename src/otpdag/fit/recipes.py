"""The default settings that a method's recipes share across all kinds of model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from otpdag.fit.learner import Learner
from otpdag.fit.method import Recipe
from otpdag.fit.settings import Settings

# Maximum likelihood stops once a step gains this many nats over all the data. Less gives more digits, in more steps.
_LAST_GAIN = 2e-5

PAPER = Settings(learning_rate=1e-3, epsilon=0.0, update="adam", schedule="steady")
RELEASED = replace(PAPER, reading="code", keep_best=True)
TEXT = {"cost": "noisy", "keep_best": False}
AMORTISED = Settings(init="data", cost="log_likelihood", update="adam", schedule="steady")


def exact_recipe(build: Callable[[Any, Settings], Learner], base: Settings, *automatic: str) -> Recipe:
    """The recipe of `otp`. An exact coupling is ∝ exp(−cost / ε), so a small ε stands in for ε = 0."""
    parts: dict[str, Any] = {"backward": "exact", "cost": "log_likelihood", "divergence": "kl", "update": "natural"}
    defaults = replace(base, eta=1.0, epsilon=1.0, polish=True, schedule="polished", **parts)
    return Recipe(
        build, defaults, parts.keys(), automatic, adaptive=("eta", "max_steps", "learning_rate"), least_epsilon=0.01
    )


def to_the_maximum(settings: Settings, smoothing: float, n_data: float) -> Settings:
    """Tighten the stopping rule if there is no smoothing, since the user may then compare models by likelihood."""
    if smoothing:
        return settings
    tolerance = min(settings.tolerance, max(_LAST_GAIN / n_data, 1e-9))
    return settings.adapted(extrapolate=True, quasi_newton=settings.polish is not False, tolerance=tolerance)
