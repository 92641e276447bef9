"""Finds a start for hidden classes or states by many short EM runs of a surrogate model.

The short runs follow Biernacki, Celeux & Govaert (2003). Split-and-merge moves (Ueda et al. 2000) then try to improve
the best of them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import softmax

from otpdag.fit.surrogate import SurrogateMixture

# The search uses a sample of this many rows, and is skipped above this many classes. Both bound its time, and a smaller
# sample may miss a rare class.
MOST_ROWS, MOST_CLASSES = 3000, 30
# The array entries in one step of all the runs together. More buys more and longer runs, and takes longer.
_MAX_WORK = 600_000
_SAME_OPTIMUM = 0.05  # a move that gains fewer nats than this has found the same maximum again, and ends the search
MOVE_ROUNDS = 6  # the most split-and-merge moves; each can repair one misplaced class, and costs a set of short runs


def _by_window(surrogate: SurrogateMixture, rng: np.random.Generator) -> np.ndarray:
    return uniform_filter1d(surrogate.ranks, int(rng.choice([3, 7, 15])), axis=0)


def _by_neighbour(surrogate: SurrogateMixture, rng: np.random.Generator) -> np.ndarray:
    return np.hstack([surrogate.ranks, 0.8 * np.roll(surrogate.ranks, rng.choice([-1, 1]), 0)])


# A view turns the rows into points to cluster, for a start or a split. Different views separate different classes.
View = Callable[[SurrogateMixture, np.random.Generator], np.ndarray]
VIEWS: dict[str, View] = {
    "ranks": lambda surrogate, _: surrogate.ranks,
    "values": lambda surrogate, _: np.hstack([np.nan_to_num(surrogate.labels) / 2, surrogate.numbers]),
}
CHAIN_VIEWS: dict[str, View] = {"windows": _by_window, "neighbours": _by_neighbour}


@dataclass
class Runs:
    """Several EM runs: each one's responsibilities, its counts of transitions and its penalised log-likelihood."""

    plans: np.ndarray  # (runs, classes, rows)
    moves: np.ndarray  # (runs, classes, classes)
    scores: np.ndarray

    def best(self, count: int) -> "Runs":
        kept = np.argsort(-self.scores, kind="stable")[: max(1, count)]
        return Runs(self.plans[kept], self.moves[kept], self.scores[kept])


def affordable_share(surrogate: SurrogateMixture, n_classes: int) -> float:
    """The share of the rows on which one run would take all the work that is allowed. It may exceed 1."""
    return _MAX_WORK / (surrogate.work * n_classes)


def short_run_em(
    surrogate: SurrogateMixture, n_classes: int, rng: np.random.Generator, hard: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The best run's responsibilities, of shape (rows, classes), and its counts of transitions between classes.

    With `hard`, each row belongs wholly to its most probable class. That is classification EM (Celeux & Govaert 1992),
    which is like k-means with a spread and a weight for each cluster.
    """
    views = [*VIEWS.values(), *(() if surrogate.continues is None else CHAIN_VIEWS.values())]
    affordable = affordable_share(surrogate, n_classes) / (1 if surrogate.continues is None else 2)
    n_runs = int(np.clip(affordable, 8, 128 if surrogate.continues is None else 16))

    def successive_halving(plans: list[np.ndarray]) -> Runs:
        """The best of these runs. Each round keeps fewer of them, and trains those for longer."""
        stacked = np.stack(plans)
        runs = Runs(stacked, surrogate.moves(stacked), np.zeros(len(plans)))
        for share, n_steps in ((1, 100), (2, 200), (8, 600)):
            runs = runs.best(len(plans) // share)
            _run_em(surrogate, runs, min(n_steps, int(20 * share * affordable / n_runs) + 8), hard)
        return runs.best(1)

    row_shares = surrogate.weights / surrogate.weights.sum()
    best = successive_halving(
        [_soft_clusters(views[run % len(views)](surrogate, rng), row_shares, n_classes, rng) for run in range(n_runs)]
    )
    for _ in range(MOVE_ROUNDS):
        candidate = successive_halving(
            _split_and_merge(surrogate, best.plans[0], views, min(n_runs, 4 * n_classes), rng)
        )
        if candidate.scores[0] < best.scores[0] + _SAME_OPTIMUM * surrogate.weights.mean():
            break
        best = candidate
    return best.plans[0].T, best.moves[0]


def _run_em(surrogate: SurrogateMixture, runs: Runs, n_steps: int, hard: bool) -> None:
    """Take up to `n_steps` EM steps in place. Each run stops when its score no longer changes."""
    moving, least = (
        np.arange(len(runs.scores)),
        (1e-8 if surrogate.continues is None else 1e-5) * surrogate.weights.sum(),
    )
    for _ in range(n_steps):
        logits, charges = surrogate.fit(runs.plans[moving])
        runs.plans[moving], runs.moves[moving], scores = surrogate.assign(logits, runs.moves[moving], hard)
        gains, runs.scores[moving] = scores - charges - runs.scores[moving], scores - charges
        if not len(moving := moving[np.abs(gains) > least]):
            return


def _soft_clusters(points: np.ndarray, shares: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Responsibilities (count, rows) that assign each point softly to centres drawn as k-means++ draws them."""
    distances = np.zeros((0, len(points)))
    for _ in range(count):
        odds = shares * (distances.min(0) + 1e-12 if len(distances) else 1)
        centre = points[rng.choice(len(points), p=odds / odds.sum())]
        distances = np.vstack([distances, np.square(points - centre).sum(1)])
    softness = 0.3 * (distances.min(0) @ shares) + 0.02 * (distances.mean(0) @ shares) + 1e-12
    return softmax(0.5 * rng.gumbel(size=distances.shape) - distances / softness, 0) + 1e-12


def _split_and_merge(
    surrogate: SurrogateMixture, plan: np.ndarray, views: list[View], count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Propose `count` moves. Each merges one of the least useful classes into the rest, and splits another in two."""
    logits, size = surrogate.fit(plan[None])[0][0], len(plan)
    without = np.where(np.eye(size, dtype=bool)[..., None], -np.inf, logits)
    losses = (plan * (logits - without.max(1))) @ surrogate.weights
    plans = []
    for index in range(count):
        merged_class = np.argsort(losses)[index % 2 if size > 2 else 0]
        merged = plan + plan[merged_class] * softmax(without[merged_class], 0)
        split = np.delete(np.arange(size), merged_class)[index // 2 % (size - 1)]
        shares = merged[split] * surrogate.weights + 1e-300
        shares /= shares.sum()
        if (kind := rng.integers(len(views) + 1)) < len(views):
            part = _soft_clusters(views[kind](surrogate, rng), shares, 2, rng)[0]
        else:  # separate the class's most typical rows from the others
            order = np.argsort(logits[split], kind="stable")
            part = 1.0 * (
                logits[split] >= logits[split, order[shares[order].cumsum().searchsorted(rng.random() * 0.9)]]
            )
        merged[merged_class], merged[split] = merged[split] * part, merged[split] * (1 - part)
        plans.append(merged.clip(1e-12))
    return plans
