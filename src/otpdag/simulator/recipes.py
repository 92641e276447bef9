"""How `otp` searches for a simulator's parameters: by least squares, by CMA-ES, or by gradient."""

from functools import partial

from otpdag.fit.learner import Learner
from otpdag.fit.method import Recipe
from otpdag.fit.settings import Settings
from otpdag.simulator.descent import GradientModule
from otpdag.simulator.evolution import EvolutionModule
from otpdag.simulator.least_squares import LeastSquaresModule
from otpdag.simulator.problem import SimulatorProblem


def _by_setting(
    for_rows: type[EvolutionModule | GradientModule], problem: SimulatorProblem, settings: Settings
) -> Learner:
    return (LeastSquaresModule if problem.by_residuals else for_rows)(problem, settings)


_ADAM = Settings(
    max_steps=800,
    learning_rate=0.05,
    warmup_steps=10,
    decay_from=0.6,
    divergence="sliced",
    update="adam",
    schedule="steady",
)

SEARCH = {"otp": Recipe(partial(_by_setting, EvolutionModule), Settings(max_steps=300, divergence="sliced"))}
GRADIENT = {"otp": Recipe(partial(_by_setting, GradientModule), _ADAM, automatic=["batch_size"])}
