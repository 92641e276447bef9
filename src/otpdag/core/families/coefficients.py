"""Reports a table's regression coefficients in the original units of their inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from otpdag.core.families.base import Variable


def coefficients(
    natural: Tensor,
    slopes: Tensor,
    inputs: Mapping[str, Variable],
    labels: Sequence[Any] = (),
    beside: Sequence[str] = (),
) -> pd.DataFrame:
    """An intercept and slopes for each row. With several logits, they are log-odds against the first.

    `labels` name the logits, unless there is only one contrast to show. `beside` names the columns that will follow.
    """
    centres, scales = np.array([(variable.centre, variable.scale) for variable in inputs.values()]).T
    unscaled = slopes.detach().numpy() / scales
    values = np.concatenate([(natural.detach().numpy() - unscaled @ centres)[..., None], unscaled], -1)
    if values.ndim == 3 and (values.shape[1] > 1 or len(labels)):
        values = (values - values[:, :1])[:, 1:]
    terms = ["intercept", *(f"slope of {name}" if name in ("intercept", *beside) else name for name in inputs)]
    columns = [f"{label}: {term}" for label in labels[1:] for term in terms] if len(labels) else terms
    return pd.DataFrame(values.reshape(len(values), len(columns)), columns=columns)
