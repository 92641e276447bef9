"""A simple surrogate for a mixture or a hidden Markov model, on which a search for starts runs EM.

It is written in plain arrays with an axis for the runs, so that many runs share each operation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.stats import rankdata

from otpdag.core.families import Family, Poisson
from otpdag.core.families.base import Variable
from otpdag.core.forward_backward import forward_backward

# A search finds some narrow classes by chance. Each narrow class therefore forfeits the gain of this many rows, and of
# one more for each coefficient. A larger penalty would also reject small classes that are real.
_NARROWNESS_PENALTY = 3.0


@dataclass(frozen=True)
class SurrogateColumn:
    """One column of the data. `values` (rows, features) are one-hot for labels, and NaN where they are missing.

    `inputs` (rows, Q) are the regressors of its mean.
    """

    family: Family
    values: np.ndarray
    inputs: np.ndarray


class SurrogateMixture:
    """Columns are independent given the class. Each is categorical, Poisson, or Normal after a transformation.

    With `continues`, which says whether each row follows the one before, the classes form a Markov chain. A `plan`
    holds responsibilities, of shape (runs, classes, rows).
    """

    def __init__(
        self,
        columns: Sequence[SurrogateColumn],
        weights: np.ndarray,
        rng: np.random.Generator,
        continues: np.ndarray | None,
    ) -> None:
        self.columns, self.weights, self.continues, none = columns, weights, continues, np.zeros((len(weights), 0))
        labels, counts, self.reals = [none], [none], list[tuple[np.ndarray, np.ndarray, float]]()
        for column in columns:
            if column.family.support in ("bits", "labels"):
                labels += [column.values, 1 - column.values][: 1 + (column.family.support == "bits")]
            elif isinstance(column.family, Poisson) and not column.inputs.size:
                counts.append(column.values)
            else:  # jitter counts, so that no class can collapse onto equal ones
                blur = (rng.random(column.values.shape) - 0.375) * (column.family.support == "counts")
                self.reals += [
                    _real(values, column.inputs) for values in column.family.stabilised(column.values + blur).T
                ]
        self.labels, self.counts = np.hstack(labels), np.hstack(counts)
        self._linear = np.nan_to_num(np.hstack([self.labels, self.counts]))
        self._seen = ~np.isnan(np.hstack([self.labels, self.counts])) * 1.0

    @property
    def work(self) -> float:
        """The rough cost of one step, for each run and class."""
        return len(self.weights) * (4 + self._linear.shape[1] / 8 + 4 * len(self.reals))

    @cached_property
    def numbers(self) -> np.ndarray:
        """The standardised counts, reals and regressors. A missing value takes its column's mean."""
        reals = (np.where(design[:, 0] > 0, values, np.nan) for values, design, _ in self.reals)
        inputs = (design[:, 1:] for _, design, _ in self.reals)
        masked = np.ma.masked_invalid(np.column_stack([np.sqrt(self.counts), *reals, *inputs]))
        return ((masked - masked.mean(0)) / masked.std(0)).filled(0) if masked.size else masked.data

    @cached_property
    def ranks(self) -> np.ndarray:
        """The labels, and the ranks of the numbers. On ranks, a distant group cannot attract every centre."""
        ranks = rankdata(self.numbers, axis=0) / len(self.numbers) if self.numbers.size else self.numbers
        return np.hstack([np.nan_to_num(self.labels) / 2, 3 * ranks])

    def fit(self, plan: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The M-step. Returns each row's log-likelihood in each class, and each run's penalty for narrow classes."""
        plan, charge, n_labels = plan * self.weights, np.zeros(len(plan)), self.labels.shape[1]
        logits = np.zeros(plan.shape)
        if self._linear.size:
            means = (plan @ self._linear + 1e-9) / (plan @ self._seen + 1e-6)
            logits += np.log(means) @ self._linear.T
            if self.counts.size:
                logits -= means[..., n_labels:] @ self._seen[:, n_labels:].T
        for values, design, floor in self.reals:
            size, shown = design.shape[1], design[:, 0]
            gram = (plan @ (design[:, :, None] * design[:, None]).reshape(len(design), -1)).reshape(-1, size, size)
            totals = (plan @ (design * values[:, None])).reshape(-1, size, 1)
            means = np.linalg.solve(gram + 1e-12 * np.eye(size), totals).reshape(*plan.shape[:2], size)
            squares = np.square(values - (means * shown if size == 1 else means @ design.T))
            mass = gram[:, 0, 0].reshape(plan.shape[:2]) + 1e-30
            variances = np.maximum(np.einsum("fkr,fkr->fk", plan, squares) / mass, floor)
            charge -= (_NARROWNESS_PENALTY + size) * self.weights.min() * np.log(variances).clip(max=0).sum(1) / 2
            logits -= squares / (2 * variances[..., None]) + np.log(variances)[..., None] / 2 * shown
        return logits, charge

    def moves(self, plan: np.ndarray) -> np.ndarray:
        """Counts (runs, classes, classes) of transitions. Without a chain, every row of it holds the class sizes."""
        if self.continues is None:
            return (plan @ self.weights)[:, None].repeat(plan.shape[1], 1)
        return (plan[..., :-1] * self.continues[1:]) @ plan[..., 1:].transpose(0, 2, 1)

    def assign(self, logits: np.ndarray, moves: np.ndarray, hard: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The E-step. Returns the next plan, its transitions, and the log-likelihood (if `hard`, of that plan)."""
        shares = moves + (1e-9 if self.continues is None else 0.05)
        shares /= shares.sum(-1, keepdims=True)
        if self.continues is None:
            logits += np.log(shares[:, 0, :, None])
        peak = logits.max(1, keepdims=True)
        plan = (logits == peak) * 1.0 if hard else np.exp((logits - peak).clip(-300))
        if self.continues is None:
            total = plan.sum(1, keepdims=True)
            plan /= total
            return plan, self.moves(plan), (peak + (0 if hard else np.log(total)))[:, 0] @ self.weights
        pairs = np.zeros_like(moves)
        fits = zip(shares[:, None], plan.transpose(0, 2, 1), pairs[:, None], strict=True)
        scores = [forward_backward(matrix, states, self.continues, counts) for matrix, states, counts in fits]
        return plan, pairs, scores + peak.sum((1, 2))


def _real(values: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Standardised values, their design matrix, and a floor for the variance that matches the column's rounding.

    The values and the design are 0 where an observation is missing.
    """
    variable, shown = Variable.of_numbers(values), ~np.isnan(values + inputs.sum(1))
    design = np.where(shown[:, None], np.column_stack([shown, inputs]), 0)
    floor = max(variable.resolution / variable.scale, 1e-9) ** 2 / (2 * np.pi)
    return np.where(shown, (values - variable.centre) / variable.scale, 0), design, floor
