"""Families of distributions, one to a file. Graph nodes and HMM emissions use the same ones."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from numbers import Integral
from typing import Any

import numpy as np

from otpdag.core.families.base import Family
from otpdag.core.families.bernoulli import Bernoulli
from otpdag.core.families.beta import Beta
from otpdag.core.families.binomial import Binomial
from otpdag.core.families.categorical import Categorical
from otpdag.core.families.gamma import Gamma
from otpdag.core.families.log_normal import LogNormal
from otpdag.core.families.multivariate_normal import MultivariateNormal
from otpdag.core.families.negative_binomial import NegativeBinomial
from otpdag.core.families.normal import Normal
from otpdag.core.families.poisson import Poisson
from otpdag.core.families.student_t import StudentT
from otpdag.core.families.von_mises import VonMises
from otpdag.errors import InputError, check_whole, unknown

FAMILIES: dict[str, type[Family]] = {
    family.__name__.lower(): family
    for family in (
        *(Bernoulli, Beta, Binomial, Categorical, Gamma, LogNormal, MultivariateNormal, NegativeBinomial, Normal),
        *(Poisson, StudentT, VonMises),
    )
}
NODE_KEYS = ("family", "parents", "hidden", "input", "tie")


def checked_family(name: str, family: Any, observed: bool = True) -> Family:
    """Check the family that a user declared for a node or an emission, and turn any columns into a list of names."""
    if not isinstance(family, Family):
        raise InputError(f"Node {name!r} needs a family such as otpdag.Normal(), not {family!r}.")
    if isinstance(family, Categorical) and (isinstance(family.categories, Integral | float) or not observed):
        check_whole(f"The number of categories of {name!r}", 1 if np.iterable(family.categories) else family.categories)
    if not isinstance(family, MultivariateNormal):
        return family
    if isinstance(family.columns, str) or not np.iterable(family.columns) or len(columns := list(family.columns)) < 2:
        raise InputError(f"Node {name!r} needs two or more columns, as in MultivariateNormal(['x', 'y']).")
    return MultivariateNormal([str(column) for column in columns])


def as_plain_data(family: Family) -> dict[str, Any]:
    return {"family": type(family).__name__.lower(), **asdict(family)}


def from_plain_data(name: str, node: Mapping[str, Any]) -> Family:
    """The family of a node as a graph file describes it. The node may also have any of the `NODE_KEYS`."""
    kind = str(node.get("family", "")).lower().replace("_", "").replace("-", "")
    if kind not in FAMILIES:
        raise InputError(f"Node {name!r}: {unknown('family', kind, FAMILIES)}")
    arguments = [field.name for field in fields(FAMILIES[kind])]
    for key in node.keys() - set(keys := [*NODE_KEYS, *arguments]):
        raise InputError(f"Node {name!r}: {unknown('key', key, keys)}")
    return FAMILIES[kind](**{key: node[key] for key in arguments if key in node})
