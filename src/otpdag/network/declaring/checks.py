"""Refuses declarations that could be fitted, but would give a wrong answer without any warning."""

from collections.abc import Mapping

from otpdag.core.families.base import Variable
from otpdag.core.seeding import seeded
from otpdag.errors import InputError
from otpdag.network.declaring.dag import DAG
from otpdag.network.declaring.user_mechanisms import Custom


def check_declarations(dag: DAG, variables: Mapping[str, Variable]) -> None:
    """Raise an `InputError` for such a declaration. Only a fit calls this, so that a stored model always loads."""
    _refuse_angles_as_regressors(dag)
    _refuse_shared_submodules(dag)
    for name, declared in dag.declared.items():
        if declared.mechanism is not None and not declared.carried:
            parents = [(dag.declared[parent], variables[parent]) for parent in declared.node.parents]
            with seeded(0):
                Custom(declared, variables[name], parents).check_family(declared.family, variables[name])


def _refuse_angles_as_regressors(dag: DAG) -> None:
    for name, declared in dag.declared.items():
        for parent in declared.node.parents if declared.mechanism is None else ():
            if dag.declared[parent].family.period:
                raise InputError(
                    f"The angle {parent!r} cannot be a parent of {name!r}: a slope on it would depend on where the "
                    f"circle is cut. Make inputs of its cosine and sine, or give {name!r} a mechanism of your own."
                )


def _refuse_shared_submodules(dag: DAG) -> None:
    """Each node trains its own copy of a mechanism, so a part that two of them share would come apart.

    A whole module that is given twice is allowed, since the `DAG` has already warned of it.
    """
    owners: dict[int, str] = {}
    for name, declared in dag.given.items():
        for key, parameter in declared.mechanism.named_parameters() if declared.mechanism is not None else ():
            other = owners.setdefault(id(parameter), name)
            tied = dag.tied.get(name, name) == dag.tied.get(other, other)
            if parameter.requires_grad and not tied and dag.given[other].mechanism is not declared.mechanism:
                raise InputError(
                    f"The mechanisms of {other!r} and {name!r} share the parameter {key!r}, but a graph shares only "
                    "whole mechanisms, by dag.tie. Give their columns one mechanism, in a MultivariateNormal node, "
                    "or give each node its own copy.deepcopy of the part."
                )
