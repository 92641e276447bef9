"""Opening a saved estimator."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from otpdag.errors import InputError
from otpdag.estimators.hmm import BernoulliHMM, CategoricalHMM, GaussianHMM, PoissonHMM
from otpdag.estimators.images import ImageCodec
from otpdag.estimators.mixed_hmm import HMM
from otpdag.estimators.network import BayesianNetwork
from otpdag.estimators.simulator import SimulatorModel
from otpdag.estimators.storage import read_model
from otpdag.estimators.topics import TopicModel

_ESTIMATORS: dict[str, Any] = {
    each.__name__: each
    for each in (
        TopicModel,
        PoissonHMM,
        BernoulliHMM,
        GaussianHMM,
        CategoricalHMM,
        HMM,
        ImageCodec,
        BayesianNetwork,
        SimulatorModel,
    )
}


def load(
    path: str | os.PathLike[str],
    mechanisms: Mapping[str, nn.Module] | None = None,
    *,
    backward: Any = None,
    cost: Any = None,
    divergence: Any = None,
    simulator: Any = None,
) -> Any:
    """Open what an estimator's `save` wrote, on the CPU and without running code from the file.

    Your own code is passed again where the model answers with it: new instances of a network's `mechanisms`, by
    node, a `SimulatorModel`'s `simulator`, and an `ImageCodec`'s `backward`.
    Other parts of your own are needed only to fit again.
    """
    header, arrays = read_model(Path(path))
    parts = {"backward": backward, "cost": cost, "divergence": divergence}
    try:
        kind, params = _ESTIMATORS[header["estimator"]], {**header["params"], "device": "cpu"}
        params.update({name: part for name, part in parts.items() if part is not None})
        estimator = kind._restored(
            params, arrays, *{BayesianNetwork: [mechanisms], SimulatorModel: [simulator]}.get(kind, [])
        )
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} does not hold a whole otpdag model: {error}") from error
    estimator.n_steps_ = header["n_steps"]
    if header.get("history") is not None:  # format 1 has none
        estimator.converged_ = header["converged"]
        estimator.history_ = pd.DataFrame(header["history"]).set_index("step")
    if header.get("errors") is not None:
        estimator._errors = pd.DataFrame(header["errors"]).set_index(["node", "given", "parameter"])
    if header["inputs"] is not None:
        estimator.inputs_ = header["inputs"]
    return estimator
