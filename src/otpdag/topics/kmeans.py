"""Weighted k-means for the starts of topic models with a large vocabulary.

The algorithm is the one that `fit.clustering.cluster` runs through scikit-learn: greedy k-means++ seeding (Arthur and
Vassilvitskii 2007), at most 20 of Lloyd's iterations, and the best of several restarts. Only the arithmetic is arranged
differently. scikit-learn transposes a sparse matrix once for every seed, and keeps centres in an order that misses the
cache. It also moves a cluster that has become empty, which stays empty here.
"""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from otpdag.topics.documents import Documents


def cluster_unit_rows(
    points: Any, n_clusters: int, seed: int, n_init: int = 1, weights: np.ndarray | None = None
) -> np.ndarray:
    """One-hot membership (points, clusters) of dense or sparse rows whose length is at most 1."""
    points = points.astype(np.float32)
    weights = (np.ones(points.shape[0]) if weights is None else weights).astype(np.float32)
    seeds = _kmeans_plus_plus(points, weights, n_clusters, n_init, np.random.default_rng(seed))
    _, labels = min((lloyd(points, weights, rows) for rows in seeds), key=lambda fit: fit[0])
    return np.eye(n_clusters, dtype=np.float32)[labels]


def _kmeans_plus_plus(
    points: Any, weights: np.ndarray, n_clusters: int, n_init: int, rng: np.random.Generator
) -> np.ndarray:
    """The rows (n_init, clusters) that seed the restarts, which share every pass over the points."""
    transposed = points.T.tocsr() if sparse.issparse(points) else points.T.copy()
    norms, restarts, seeds = row_norms(points, squared=True), np.arange(n_init), []
    n_candidates = 2 + int(np.log(n_clusters))  # as in scikit-learn
    closest = np.full((n_init, len(norms)), 4, np.float32)  # the largest squared distance in the unit ball
    for _ in range(n_clusters):
        cumulative = (closest.clip(0) * weights).cumsum(1, float)
        candidates = np.concatenate([row.searchsorted(rng.random(n_candidates) * row[-1]) for row in cumulative])
        distances = safe_sparse_dot(-2 * points[candidates], transposed, dense_output=True)
        distances += norms
        distances += norms[candidates, None]
        distances = distances.reshape(n_init, n_candidates, -1)
        best = (np.minimum(distances, closest[:, None], out=distances) @ weights).argmin(1)
        closest = distances[restarts, best]
        seeds.append(candidates[restarts * n_candidates + best])
    return np.transpose(seeds)


def lloyd(points: Any, weights: np.ndarray, seeds: np.ndarray) -> tuple[float, np.ndarray]:
    """Iterate from centres at the rows `seeds`. Returns the inertia, up to a constant, and each point's cluster."""
    n_points, n_clusters = len(weights), len(seeds)
    documents = Documents.of(points) if sparse.issparse(points) else None
    members = sparse.csr_array((weights[seeds], (np.arange(n_clusters), seeds)), (n_clusters, n_points))
    labels = np.full(n_points, -1)
    for _ in range(21):  # the first only assigns the points to the seeds
        centres = (normalize(members, "l1") @ points).T
        if documents is None:
            scores = points @ centres
        else:  # torch multiplies four times as fast as SciPy does, and on every core
            centres = centres.toarray(order="C")
            scores = documents.gather_sum(torch.from_numpy(centres), documents.words, documents.counts).numpy()
        scores -= np.where(members.sum(1) > 0, row_norms(centres.T, squared=True) / 2, np.inf)
        previous, labels = labels, scores.argmax(1)
        if np.array_equal(previous, labels):
            break
        members = sparse.csr_array((weights, (labels, np.arange(n_points))), members.shape)
    return -2 * float(scores.max(1).astype(float) @ weights), labels
