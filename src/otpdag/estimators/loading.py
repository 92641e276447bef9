"""Opening a saved estimator."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from otpdag.errors import InputError
from otpdag.estimators.hmm import BernoulliHMM, PoissonHMM
from otpdag.estimators.images import ImageCodec
from otpdag.estimators.network import BayesianNetwork
from otpdag.estimators.storage import read_model
from otpdag.estimators.topics import TopicModel

_ESTIMATORS: dict[str, Any] = {
    each.__name__: each for each in (TopicModel, PoissonHMM, BernoulliHMM, ImageCodec, BayesianNetwork)
}


def load(path: str | os.PathLike[str], mechanisms: Mapping[str, nn.Module] | None = None) -> Any:
    """Open what an estimator's `save` wrote, on the CPU and without running code from the file.

    A network with the user's own mechanisms needs new instances of them, by node, to load weights into.
    """
    header, arrays = read_model(Path(path))
    try:
        kind, params = _ESTIMATORS[header["estimator"]], {**header["params"], "device": "cpu"}
        estimator = kind._restored(params, arrays, *([mechanisms] if kind is BayesianNetwork else []))
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} does not hold a whole otpdag model: {error}") from error
    estimator.n_steps_ = header["n_steps"]
    if header["inputs"] is not None:
        estimator.inputs_ = header["inputs"]
    return estimator
