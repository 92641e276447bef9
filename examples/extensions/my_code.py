"""A part and a baseline of your own. The YAML files beside this one name them; see docs/extending.md."""

from typing import Any

import numpy as np
import torch
from hmmlearn.hmm import PoissonHMM


def energy_distance(backward: torch.Tensor, model: torch.Tensor) -> torch.Tensor:
    """A divergence between two samples (n, d)."""
    between, *within = (torch.cdist(*pair).mean() for pair in ((backward, model), (backward, backward), (model, model)))
    return 2 * between - sum(within)


def fit_hmmlearn(X: np.ndarray, lengths: np.ndarray, n_components: int, random_state: int, **fixed: Any) -> PoissonHMM:
    """`fixed` holds `startprob` and `transmat` where the task does not learn them."""
    learned = "l" + "".join(name[0] for name in ("startprob", "transmat") if name not in fixed)
    model = PoissonHMM(n_components, n_iter=200, params=learned, init_params=learned, random_state=random_state)
    for name, value in fixed.items():
        setattr(model, f"{name}_", value)
    return model.fit(X.astype(int), lengths)
