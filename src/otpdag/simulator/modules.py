"""What every fit of a simulator shares: the cost of moving its draws onto the data (Eq. 1), and the last stage."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector
from tqdm.auto import tqdm

from otpdag.core.coupling import Constraint
from otpdag.core.divergences import debiased_sinkhorn, measure, mmd, sliced_wasserstein, wasserstein
from otpdag.core.flattening import assign
from otpdag.fit.batches import Batches
from otpdag.fit.learner import Learner
from otpdag.fit.settings import Settings
from otpdag.forward import outliers
from otpdag.forward.intervals import errors_to_each_side
from otpdag.forward.projections import Projections
from otpdag.forward.refinement import MOST_PARAMETERS, Estimate, refine
from otpdag.ot.line import sorted_transport
from otpdag.simulator.problem import SimulatorProblem

SEARCH_ROWS, BLOCK_ROWS = 512, 256  # that a step compares: by slices, and by a divergence between all pairs


@dataclass
class Findings:
    """What a fit keeps between steps, as plain data for a checkpoint."""

    counts: tuple[int, int, int] = (0, 0, 0)  # of calls, their rows, and those that were not finite
    first: list[float] | None = None  # the point at which a search began
    felt: Any = False  # which parameters have had a gradient
    done: bool = False
    settled: bool | None = None
    account: dict[str, Any] = field(default_factory=dict)  # of the estimate, as a model file keeps it


class SimulatorLearner(Learner):
    """Its batches are row numbers. `kept` marks the rows that a robust fit has not left out."""

    calls_users_code = True
    rows: Tensor
    kept: Tensor
    search_name: str
    widest: np.ndarray  # for each parameter, the standard error beyond which it is not identified

    def __init__(self, problem: SimulatorProblem, settings: Settings, model: nn.Module, size: int | None) -> None:
        super().__init__([model], Batches(problem, torch.arange(len(problem.rows)), size), settings)
        self.problem, self.simulator, self.memory = problem, problem.simulator, Findings()
        self.projections = Projections(problem.filled, window=problem.window)
        divergence = settings.part("divergence")
        self.divergence = deepcopy(divergence) if isinstance(divergence, nn.Module) else divergence
        self.sliced = divergence is sliced_wasserstein
        self.refines = self.sliced and len(self.simulator.names) <= MOST_PARAMETERS
        self.progress.winner = 0
        self.register_buffer("rows", torch.tensor(problem.filled), persistent=False)
        self.register_buffer("kept", torch.ones(len(problem.rows), dtype=torch.bool))

    @property
    def point(self) -> np.ndarray:
        return parameters_to_vector(self._free()).detach().double().cpu().numpy()

    def first_solver(self) -> str:
        moments = {"curve": "least squares", "runs": "residual moments", "design": "residual moments"}
        last = f", then Gauss–Newton on {moments.get(self.problem.setting, 'simulated quantiles')}"
        return self.search_name + last * bool(self.memory.account)

    def scores(self, data: np.ndarray) -> dict[str, float]:
        if self.problem.setting != "rows" or self.simulator.limit < math.inf or np.isnan(data).any():
            return {}
        projections, draws = Projections(data), self.simulator.draw(self.point, len(data), 0)
        seen, drawn = (projections.projected(torch.tensor(rows)) for rows in (data, draws))
        return {"cost": float(sorted_transport(seen, drawn, 1).mean())}

    def cost(self, places: Tensor, *draws: Tensor) -> Tensor:
        """From the rows at these places to one or two sets of draws.

        It is sliced W₁, or the chosen divergence less half its value between the two sets, which is its bias.
        """
        gaps, view = self.problem.gaps, self.projections.projected if self.sliced else self.projections
        if gaps.missing.any():
            draws = tuple(gaps.imposed(drawn, gaps.missing[places.cpu()]) for drawn in draws)
        rows, first, *second = map(view, (self.rows[places], *draws))
        if self.sliced:
            return sorted_transport(rows, first, power=1).mean(-1)
        costs = [measure(Constraint(points, first), self.divergence) for points in (rows, *second)]
        return costs[0] - sum(costs[1:]) / 2

    @property
    def n_copies(self) -> int:
        """How many sets of draws `cost` takes."""
        return 2 if self.divergence in (wasserstein, debiased_sinkhorn, mmd) else 1

    def on_train_start(self) -> None:
        super().on_train_start()
        simulator = self.simulator
        total = None if simulator.limit == math.inf else simulator.limit
        simulator.bar = tqdm(
            None, "Simulating", total, False, unit=" calls", initial=simulator.n_calls, delay=5, mininterval=1
        )

    def get_extra_state(self) -> dict[str, Any]:
        self.memory.counts = self.simulator.n_calls, self.simulator.n_drawn, self.simulator.n_lost
        return super().get_extra_state()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        if self.memory.first is None or self.finished:  # an unfinished search makes its calls again
            self.simulator.n_calls, self.simulator.n_drawn, self.simulator.n_lost = self.memory.counts

    def teardown(self, stage: str) -> None:
        super().teardown(stage)
        if self.simulator.bar is not None:
            self.simulator.bar.close()
        self.simulator.bar = None

    def has_settled(self) -> bool | None:
        return self.memory.settled

    def fit_warnings(self) -> list[str]:
        simulator = self.simulator
        if self.memory.account.get("blocked"):
            return [
                f"The fit is pressed against a region where the simulator fails: the data ask for values beyond "
                f"{simulator.where(self.point)}. {simulator.failures[-1] if simulator.failures else ''}"
            ]
        if simulator.limit < math.inf and self.sliced and not self.memory.settled:
            return [f"The fit had not settled within max_calls={simulator.limit:,}. Raise it, or narrow the bounds."]
        return []

    def refined(
        self, point: np.ndarray, spread: np.ndarray, kept: Any = True, bounded: bool = False
    ) -> Estimate | None:
        comparison = self.problem.comparison(kept)
        return refine(comparison, point, spread, self.widest, self.problem.seed, bounded=bounded)

    def conclude(self, estimates: Sequence[Estimate]) -> None:
        """End on the best estimate, with far rows discounted or left out. Note its errors and its rivals."""
        best, *others = sorted(estimates, key=lambda estimate: estimate.deviance)
        optima = [best.point]
        for other in (other for other in others if other.deviance[0] < sum(best.deviance)):
            distant = all((np.abs(other.point - point) > 6 * best.linearisation.errors).any() for point in optima)
            optima += [other.point] * distant
        best, far = self._with_bounded_cost(best)
        if self.problem.robust:
            best, far = self._without_outliers(best), far[:0]
        errors, freedom = errors_to_each_side(self.problem.comparison(self.kept.cpu().numpy()), best, self.problem.seed)
        self.memory.settled, self.memory.account = (
            best.settled,
            {
                "optima": [point.tolist() for point in optima[1:]],
                "errors": errors.tolist(),
                "freedom": freedom,
                "loose": (best.linearisation.errors > self.widest).tolist(),
                "blocked": best.blocked,
                "rejected": bool(best.cost > 3 * best.usual.max() > 0),
                "discounted": np.flatnonzero(far).tolist(),
            },
        )
        self._move_to(best.point)

    def residuals_at(self, point: np.ndarray, kept: Any = True) -> np.ndarray:
        """Of all rows, as partial transport takes them. A curve's noise is that of the rows that were `kept`."""
        problem, has_inputs = self.problem, self.problem.setting in ("design", "curve")
        comparison = problem.comparison()
        calls = list(comparison.replicates(point, outliers.sets_needed(has_inputs), problem.seed))
        if len(sets := np.concatenate([problem.rows[None][:0], *calls])) < outliers.sets_needed(False):
            return np.zeros((9, *problem.rows.shape))  # the calls are spent, and so no row is told from another
        if comparison.exact:
            sets = problem.comparison(kept).moments(sets[:1], bounded=True).with_noise(sets, problem.seed)
        return outliers.residuals(comparison.rows, sets, has_inputs)

    def _with_bounded_cost(self, plain: Estimate) -> tuple[Estimate, np.ndarray]:
        """If the model cannot explain some far rows and they move the estimate, the fit that discounts them."""
        errors, far = plain.linearisation.errors, plain.linearisation.moments.far
        if not (far.any() and (plain.misfit or self.problem.by_residuals)):
            return plain, far[:0]
        bounded = self.refined(plain.point, errors, bounded=True)
        # A tail that has grown to cover the far rows is a plateau, so begin again from a fit to the others.
        if bounded and bounded.misfit and (near := self.refined(plain.point, errors, ~far)):
            again = self.refined(near.point, errors, bounded=True) or bounded
            bounded = min(bounded, again, key=lambda estimate: estimate.deviance)
        if bounded and (np.abs(bounded.point - plain.point) > bounded.linearisation.errors).any():
            return bounded, bounded.linearisation.moments.far
        return plain, far[:0]

    def _without_outliers(self, first: Estimate) -> Estimate:
        fits = {}

        def residuals_after(kept: np.ndarray) -> np.ndarray:
            again = None if kept.all() else self.refined(first.point, first.linearisation.errors, kept)
            fits[kept.tobytes()] = again or first
            return self.residuals_at(fits[kept.tobytes()].point, kept)

        kept = ~outliers.outliers(residuals_after, len(self.rows))
        self.kept.copy_(torch.from_numpy(kept))
        return fits[kept.tobytes()]

    def _free(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.model.parameters() if parameter.requires_grad]

    def _move_to(self, point: np.ndarray) -> None:
        assign(self._free(), torch.tensor(point))
