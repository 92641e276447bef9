"""Distances between estimated and true topics.

Topics are first matched by the Hungarian algorithm (Kuhn 1955), except in the metric of the authors' released code.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import rel_entr, softmax

# A topic counts as recovered within this Hellinger distance of the truth. A larger one accepts more blurred topics.
RECOVERED_HELLINGER = 0.15


def hellinger(truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """Between every pair of rows, from 0 to 1."""
    return np.sqrt((1 - np.sqrt(truth) @ np.sqrt(estimate).T).clip(0))


def match_topics(truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """The estimated topic for each true one (Hungarian matching on Hellinger distance)."""
    return linear_sum_assignment(hellinger(truth, estimate))[1]


def topic_recovery(
    truth: np.ndarray, true_alpha: np.ndarray, estimate: np.ndarray, alpha: np.ndarray
) -> dict[str, float]:
    """Means over matched topics. KL is of the truth from the estimate, in nats."""
    order = match_topics(truth, estimate)
    matched, middle = estimate[order], (truth + estimate[order]) / 2
    distances = hellinger(truth, matched).diagonal()
    return {
        "kl": rel_entr(truth, matched).sum(1).mean(),
        "js": (rel_entr(truth, middle) + rel_entr(matched, middle)).sum(1).mean() / 2,
        "hellinger": distances.mean(),
        "recovered": (distances < RECOVERED_HELLINGER).sum(),
        "alpha_error": np.abs(alpha[order] / true_alpha - 1).mean(),
    }


def bar_patterns(truth: np.ndarray, estimate: np.ndarray) -> dict[str, float]:
    """Count the bars whose pattern was found. That is the paper's claim, which a blurred topic can also meet.

    A bar's pattern is found if, in some topic, each of its words is more probable than every other word. Sharpness is
    the mean probability that a matched topic gives to its bar's words.
    """
    on_bar = truth > 0
    least_inside = np.where(on_bar[:, None], estimate, np.inf).min(-1)  # (bars, topics)
    most_outside = np.where(on_bar[:, None], -np.inf, estimate).max(-1)
    return {
        "patterns": (least_inside > most_outside).any(1).sum(),
        "sharpness": (estimate[match_topics(truth, estimate)] * on_bar).sum(1).mean(),
    }


def released_metric(truth: np.ndarray, estimate: np.ndarray) -> dict[str, float]:
    """Table 1's scores as the authors' code takes them: unmatched, and with a softmax over probabilities."""
    middle = (truth + estimate) / 2
    return {
        "released_kl": rel_entr(estimate, softmax(truth, 1)).sum(1).mean(),
        "released_js": (rel_entr(middle, softmax(estimate, 1)) + rel_entr(middle, softmax(truth, 1))).sum(1).mean() / 2,
        "released_hellinger": float(np.linalg.norm(np.sqrt(estimate) - np.sqrt(truth)) / np.sqrt(2)),
    }


def released_metric_controls(truth: np.ndarray, seed: int) -> dict[str, dict[str, float]]:
    """What that metric gives to answers of known quality."""
    shuffled = np.random.default_rng(seed).permutation(truth)
    uniform = np.full_like(truth, 1 / truth.shape[1])
    controls = {
        "the truth, in order": truth,
        "the truth, shuffled": shuffled,
        "the truth, shuffled, 20% uniform": 0.8 * shuffled + 0.2 * uniform,
        "a uniform guess": uniform,
    }
    return {name: released_metric(truth, estimate) for name, estimate in controls.items()}
