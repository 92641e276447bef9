"""Attributes that are set by hand, as with hmmlearn, are used as they are or refused by name."""

import itertools

import numpy as np
import pytest
from hmmlearn import hmm

from otpdag import BernoulliHMM, CategoricalHMM, GaussianHMM, PoissonHMM
from otpdag.errors import InputError

X = np.random.default_rng(0).integers(2, size=(20, 3))
ROWS, MATRIX = np.array([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]]), np.eye(3) + 0.5
COVARS = {"diag": ROWS, "spherical": [1.0, 2.0], "tied": MATRIX, "full": [MATRIX, 2 * MATRIX]}
MODELS = [
    (PoissonHMM(2), {"lambdas_": ROWS}, X),
    (BernoulliHMM(2), {"probs_": ROWS}, X),
    (CategoricalHMM(2), {"emissionprob_": ROWS}, [0, 2, 1]),
    *((GaussianHMM(2, covariance_type=kind), {"means_": ROWS, "covars_": COVARS[kind]}, X) for kind in COVARS),
]
SHAPES = [shape for n_axes in range(4) for shape in itertools.product((1, 2, 3, 4), repeat=n_axes)]


def by_hand(model, attributes):
    for name, value in ({"startprob_": [0.4, 0.6], "transmat_": [[0.9, 0.1], [0.2, 0.8]]} | attributes).items():
        setattr(model, name, np.array(value))
    return model


@pytest.mark.parametrize(("model", "attributes", "data"), MODELS)
def test_any_other_shape_or_an_impossible_value_is_refused_by_name(model, attributes, data):
    kind = getattr(model, "covariance_type", None)
    others = {"covars_": [(2, 3, 3), *[(2, 1), (2, 3)] * (kind == "spherical")], "emissionprob_": [(2, 4)]}
    for name in ("startprob_", "transmat_", *attributes):
        right = getattr(by_hand(model, attributes), name)
        allowed = [right.shape, *others.get(name, [])]
        wrong = [np.ones(shape) / (shape or [1])[-1] for shape in SHAPES if shape not in allowed]
        for value in [*wrong, right * np.inf, *[-right] * (name != "means_")]:
            with pytest.raises(InputError, match=name):
                by_hand(model, attributes | {name: value}).score(data)


@pytest.mark.parametrize("kind", COVARS)
def test_covariances_are_taken_in_hmmlearns_shapes_if_they_are_of_the_type(kind):
    attributes = {"means_": ROWS, "covars_": COVARS[kind]}
    ours = by_hand(GaussianHMM(2, covariance_type=kind), attributes)
    assert ours.score(X) == pytest.approx(by_hand(hmm.GaussianHMM(2, kind), attributes).score(X))
    unsuited = {"full": np.tril(MATRIX), "tied": 2 * MATRIX, "diag": MATRIX, "spherical": np.diag(ROWS[0])}[kind]
    with pytest.raises(InputError, match=f"{kind}.*covars_"):
        by_hand(ours, attributes | {"covars_": [np.eye(3), unsuited]}).score(X)
