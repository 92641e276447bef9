"""Clusters points by k-means with k-means++ seeding (Arthur & Vassilvitskii 2007), to start a fit from the data."""

import warnings
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning


def cluster(points: Any, n_clusters: int, seed: int, n_init: int = 1, weights: np.ndarray | None = None) -> np.ndarray:
    """One-hot membership (points, clusters). Clusters beyond the number of distinct points stay empty."""
    kmeans = KMeans(min(n_clusters, points.shape[0]), n_init=n_init, max_iter=20, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return (kmeans.fit(points, sample_weight=weights).labels_[:, None] == np.arange(n_clusters)).astype(float)
