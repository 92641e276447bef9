"""Reads graphs from YAML and BIF files, and writes BIF. A graph is a mapping {node: {family, parents, ...}}."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from otpdag.errors import InputError, import_extra
from otpdag.files import read_text, write_text

# These limits refuse a malformed or hostile file before it can exhaust the memory or the stack.
MAX_BYTES = 32 * 2**20
MAX_NESTING = 32
MAX_TABLE_ENTRIES = 10_000_000
_DEFAULT_ROW = re.compile(r"""(probability\s*\(\s*"?([^\s|)"]+)[^{}]*\{(?:[^{}]*?;)??\s*)default\s([^;{}]*);""")


def read_yaml(path: Path) -> dict[str, dict[str, Any]]:
    """Read a graph file. Limits on its size, depth and aliases keep a malformed one from exhausting the memory."""
    text = read_text(path, MAX_BYTES)
    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING:
                raise InputError(f"it nests more than {MAX_NESTING} levels deep")
        # Every scalar stays text, or a category called `no` would become False.
        document = _plain(yaml.compose(text, yaml.BaseLoader), [MAX_BYTES // 100 + len(text)])
        nodes = document.get("nodes") if isinstance(document, dict) else None
        if not isinstance(nodes, dict) or not all(isinstance(node, dict) for node in nodes.values()):
            raise InputError("it needs `nodes:`, with one mapping such as `{family: normal}` per node")
        return {name: _typed(name, node) for name, node in nodes.items()}
    except (yaml.YAMLError, InputError, RecursionError) as error:
        raise InputError(f"Cannot read the graph in {path}: {error}") from error


def _plain(node: yaml.Node | None, allowance: list[int]) -> Any:
    """Convert YAML nodes to dictionaries, lists and text. `allowance` holds how many more values may be made."""
    allowance[0] -= 1
    if allowance[0] < 0:
        raise InputError("its aliases expand to too many values")
    if isinstance(node, yaml.MappingNode):
        mapping = {str(key.value): _plain(value, allowance) for key, value in node.value}
        if len(mapping) < len(node.value):
            raise InputError(f"the mapping at line {node.start_mark.line + 1} has a key twice")
        return mapping
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, allowance) for item in node.value]
    return node and node.value


def _typed(name: str, node: dict[str, Any]) -> dict[str, Any]:
    """Convert the few fields of a node that are not text."""
    node = {key.lower(): value for key, value in node.items()}
    for key in ("hidden", "input"):
        if (word := str(node.get(key, "false")).lower()) not in ("true", "yes", "false", "no"):
            raise InputError(f"`{key}` of node {name!r} must be true or false, not {word!r}")
        node[key] = word in ("true", "yes")
    if not (isinstance(tie := node.get("tie", ""), str | list) and all(isinstance(other, str) for other in tie)):
        raise InputError(f"`tie` of node {name!r} must name another node, or list some")
    if isinstance(node.get("categories"), str):
        if not node["categories"].isdecimal():
            raise InputError(f"`categories` of node {name!r} must be a count or a list")
        node["categories"] = int(node["categories"])
    return node


def read_bif(path: Path) -> dict[str, dict[str, Any]]:
    """Read a BIF file. Each table has an axis for each parent, and then one for the node.

    A file that gives only the structure fills its tables with −1. Those are returned as None.
    """
    return _parse_bif(path, read_text(path, MAX_BYTES))


def _parse_bif(path: Path, text: str) -> dict[str, dict[str, Any]]:
    bif = import_extra("pgmpy.readwrite", "bif")
    # pgmpy takes a default row for the whole table, so it sees none, and leaves zeros in their place.
    defaults = {match[2]: match[3] for match in _DEFAULT_ROW.finditer(text)}
    text = _DEFAULT_ROW.sub(r"\1", text)
    try:  # it finds blocks by their exact line ends
        reader = bif.BIFReader(string="".join(f"{line.rstrip()}\n" for line in text.split("\n")))
        states, parents, tables = reader.variable_states, reader.variable_parents, reader.variable_cpds
    except Exception as error:  # pgmpy lets through whatever its parser raises
        raise InputError(f"Cannot read the BIF file {path}: {error!r}") from error
    if not states:
        raise InputError(f"{path} declares no variables; is it a BIF file?")
    nodes = {}
    for name, labels in states.items():
        try:
            table = np.reshape(tables[name].T, [len(states[member]) for member in (*parents[name], name)])
            if name in defaults:
                table[~table.any(-1)] = [float(number) for number in defaults[name].replace(",", " ").split()]
            structure_only = (table == -1).all()
            if not (structure_only or (np.allclose(table.sum(-1), 1, atol=1e-2) and (table >= 0).all())):
                raise ValueError("a row is missing, or does not sum to 1")
        except (KeyError, ValueError) as error:
            raise InputError(f"The table of {name!r} in {path} is incomplete: {error}") from error
        probs = None if structure_only else table / table.sum(-1, keepdims=True)
        nodes[name] = {
            "family": "categorical",
            "categories": labels,
            "parents": parents[name],
            "probs": probs,
        }
    return nodes


def write_bif(path: Path, nodes: Mapping[str, Mapping[str, Any]]) -> None:
    """Write nodes as `read_bif` returns them. It refuses names that would not read back the same."""
    models, factors, bif = (
        import_extra(f"pgmpy.{module}", "bif") for module in ("models", "factors.discrete", "readwrite")
    )
    states = {name: [str(label) for label in node["categories"]] for name, node in nodes.items()}
    for word in (*states, *(label for labels in states.values() for label in labels)):
        if not re.fullmatch(r'[^\s,;|(){}\[\]"]+', word):
            raise InputError(f"BIF cannot hold the name {word!r}: rename it without spaces or brackets.")
    network = models.DiscreteBayesianNetwork()
    network.add_nodes_from(nodes)
    for name, node in nodes.items():
        family = (name, *node["parents"])
        network.add_edges_from((parent, name) for parent in node["parents"])
        table = np.reshape(node["probs"], (-1, len(states[name]))).T
        sizes = [len(states[parent]) for parent in node["parents"]]
        labels = {member: states[member] for member in family}
        network.add_cpds(factors.TabularCPD(name, len(table), table, list(node["parents"]), sizes, labels))
    text = str(bif.BIFWriter(network))
    try:
        read = _parse_bif(path, text)
        wrong = [
            name
            for name, node in nodes.items()
            if not np.allclose(np.ravel(read[name]["probs"]), np.ravel(node["probs"]), atol=1e-6)
        ]
    except (KeyError, ValueError):
        folded = [name.lower() for name in nodes]
        suspects = [name for name in nodes if folded.count(name.lower()) > 1 or re.search("table|default", name)]
        wrong = suspects or list(nodes)
    if wrong:
        raise InputError(
            f"A BIF file with the nodes {', '.join(wrong[:10])} would not read back. Rename those that differ only in "
            "case, or whose names or labels hold 'table' or 'default'."
        )
    write_text(path, text)
