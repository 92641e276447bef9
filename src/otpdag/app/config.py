"""Turn the nodes of a Hydra config into the objects that they name."""

from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from hydra.utils import instantiate

from otpdag.errors import InputError

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"  # a wheel, or a clone

Node = dict[str, Any]


class TrackedNode(Node):
    """A node that remembers which of its keys have been read, so that unused keys can be reported."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.read = set[str]()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        return super().get(key, default)


@cache
def top_level_keys() -> list[str]:
    """The top-level keys and groups that a user may set."""
    keys = {*yaml.safe_load((CONF / "config.yaml").read_bytes()), *(path.name for path in CONF.glob("*/"))}
    return sorted(keys - {"defaults", "fit"})


@cache
def built_in(group: str) -> dict[str, Node]:
    """The options that otpdag ships, by name."""
    files = {path.stem: yaml.safe_load(path.read_bytes()) for path in (CONF / group).glob("*.yaml")}
    return {name: content.get(group, content) for name, content in files.items()}


def recorded(group: str, node: Node) -> Node:
    """The part of an option's node that goes into the record.

    A built-in option is recorded by its name alone, so that its code can move. No other option may take that name.
    """
    name, shipped = node.get("name"), built_in(group)
    if name not in shipped:
        if name is None or "_target_" not in node:
            raise InputError(f"A {group} of your own needs a `name` and a `_target_`.")
        return node
    if any(node.get(key) != shipped[name].get(key) for key in ("_target_", "_args_", "recipe")):
        raise InputError(
            f"{group}.name={name} would label something else with a built-in name. "
            f"Write {group}={name} to run that, or choose a name of your own."
        )
    return arguments(node)


def without(node: Node, keys: Collection[str]) -> Node:
    return {key: value for key, value in node.items() if key not in keys}


def arguments(node: Node) -> Node:
    """The node's keys, less those that tell Hydra what to call."""
    return without(node, ("_target_", "_args_", "_recursive_"))


def factory(node: Node, *left_out: str) -> Any:
    """The node's target with its arguments, not yet called: Hydra would wrap whatever the call raises."""
    return instantiate(without(node, left_out), _partial_=True, _convert_="all") if "_target_" in node else None


def built(value: Any) -> Any:
    return instantiate(value, _convert_="all") if isinstance(value, dict) and "_target_" in value else value


def located(node: Node) -> Any:
    """The function that a node names, with any arguments bound; or an instance, if it names a class."""
    if node.get("_target_") is None:
        return None
    bound = factory(node, "_partial_")
    return bound() if isinstance(bound.func, type) else bound
