"""Opening a saved estimator."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from otpdag.errors import InputError
from otpdag.fit.storage import read_model
from otpdag.hmm.estimator import HMM
from otpdag.hmm.presets import BernoulliHMM, CategoricalHMM, GaussianHMM, PoissonHMM
from otpdag.images.estimator import ImageCodec
from otpdag.network.estimator import BayesianNetwork
from otpdag.simulator.estimator import SimulatorModel
from otpdag.topics.estimator import TopicModel

_ESTIMATORS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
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
    tokenizer: Any = None,
    model: Any = None,
    guide: Any = None,
) -> Any:
    """Open what an estimator's `save` wrote, on the CPU and without running code from the file.

    Your own code is passed again where the model answers with it: new instances of a network's `mechanisms`, by
    node, a `SimulatorModel`'s `simulator`, a `TopicModel`'s `tokenizer`, an `ImageCodec`'s `backward`, and a
    `PyroModel`'s `model`, `guide` and `backward`. Other parts of your own are needed only to fit again.
    """
    header, arrays = read_model(Path(path))
    parts = {"backward": backward, "cost": cost, "divergence": divergence, "tokenizer": tokenizer}
    parts |= {"model": model, "guide": guide}
    try:
        kind = _ESTIMATORS.get(header["estimator"])
        if header["estimator"] == "PyroModel":  # Pyro is an extra, so it is imported only for a file that needs it
            from otpdag.programs.estimator import PyroModel

            kind = PyroModel
        if kind is None:
            raise InputError(f"{path} holds a {header['estimator']}, which is not one of otpdag's own estimators.")
        params = {**header["params"], "device": "cpu"}
        if kind is TopicModel and "tokenizer" not in params and (inputs := header["inputs"]):
            # The command line once kept these beside the model, and split words by a pattern.
            params.update(tokenizer="pattern", stop_words=inputs.get("stop_words"), vocabulary=inputs.get("vocabulary"))
        params.update({name: part for name, part in parts.items() if part is not None})
        code = {BayesianNetwork: [mechanisms], SimulatorModel: [simulator]}.get(kind, [])
        return _with_account(kind._restored(params, arrays, *code), header)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError, ArithmeticError) as error:
        raise InputError(f"{path} does not hold a whole otpdag model: {error!r}") from error


def own_code(estimator: Any) -> dict[str, Any]:
    """The arguments that `load` needs for the file of an estimator like this one."""
    given = estimator.dag.given if isinstance(estimator, BayesianNetwork) else {}
    return {
        "mechanisms": {name: node.mechanism for name, node in given.items() if node.mechanism is not None},
        "backward": estimator._settings().backward
        if isinstance(estimator, ImageCodec) or hasattr(estimator, "guide")
        else None,
        **{name: getattr(estimator, name, None) for name in ("simulator", "tokenizer", "model", "guide")},
    }


def _with_account(estimator: Any, header: dict[str, Any]) -> Any:
    """What the file says of the fit. Format 1 has only the steps and the inputs."""
    estimator.n_steps_ = header["n_steps"]
    if header.get("history") is not None:
        estimator.converged_ = header["converged"]
        estimator.history_ = pd.DataFrame(header["history"]).set_index("step")
    if header.get("solver") is not None:
        estimator.solver_ = header["solver"]
    if header.get("errors") is not None:
        estimator._errors = pd.DataFrame(header["errors"]).set_index(["node", "given", "parameter"])
    if header.get("feature_names") is not None:
        estimator.feature_names_in_ = np.array(header["feature_names"], object)
    if header["inputs"] is not None:
        estimator.inputs_ = dict(header["inputs"])
    return estimator
