"""Measures how far a fitted graph lies from the known truth of a benchmark."""

from collections.abc import Mapping
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd


def parameter_errors(truth: Mapping[str, Mapping[Any, Any]], fitted: Mapping[str, pd.DataFrame]) -> dict[str, float]:
    """The largest errors of probabilities and of means, under the best relabelling of the one hidden node.

    That node is the one whose truth has "weights". Errors of means are in true standard deviations.
    """
    hidden = next(name for name, columns in truth.items() if "weights" in columns)

    def errors(order: list[int]) -> dict[str, float]:
        differences = {"probability_error": [fitted[hidden].to_numpy()[0, order] - truth[hidden]["weights"]]}
        for name, columns in truth.items():
            if "mean" in columns:
                shift = (fitted[name]["mean"].to_numpy()[order] - columns["mean"]) / columns["sd"]
                differences.setdefault("mean_error", []).append(shift)
            elif name != hidden:
                differences["probability_error"] += [
                    fitted[name][key].to_numpy()[order] - p for key, p in columns.items()
                ]
        return {name: float(np.abs(values).max()) for name, values in differences.items()}

    candidates = (errors(list(order)) for order in permutations(range(len(truth[hidden]["weights"]))))
    return min(candidates, key=lambda candidate: sum(candidate.values()))


def moment_error(truth: pd.DataFrame, sample: pd.DataFrame) -> float:
    """The largest difference in a mean, a standard deviation or a correlation, with columns scaled by the truth's."""
    sample = sample[truth.columns]
    return float(
        max(
            ((sample.mean() - truth.mean()) / truth.std()).abs().max(),
            (sample.std() / truth.std() - 1).abs().max(),
            (sample.corr() - truth.corr()).abs().to_numpy().max(),
        )
    )
