"""Hash the user's code that a config names, so that a run is reused only while that code is unchanged."""

import ast
import hashlib
import json
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import distributions
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any


def code_digest(config: Any) -> str | None:
    """A hash of the user's modules that any `_target_` names, and of their own imports. None if there are none."""
    digests, seen, pending = dict[str, str](), set[str](), list(_targets(config))
    while pending:
        name = pending.pop()
        if name and name not in seen:
            seen.add(name)
            pending.append(name.rpartition(".")[0])  # an import runs the packages around a module too
            if module := read_module(name):
                digests[name] = module[0]
                pending += module[1]
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()[:12] if digests else None


@cache
def read_module(name: str) -> tuple[str, list[str]] | None:
    """The digest of a module of the user's, and the names that it imports.

    Python goes on running what it first imported, so a file that is edited during a sweep is not read again.
    """
    spec = _users_spec(name)
    if spec is None or not spec.has_location:
        return None
    path, imported = Path(str(spec.origin)), list[str]()
    content = path.read_bytes().replace(b"\r\n", b"\n")
    package = name if spec.submodule_search_locations else name.rpartition(".")[0]
    with suppress(SyntaxError, ValueError):  # a compiled module, or one that cannot have run
        imported = list(_imports(ast.parse(content), package))
    return hashlib.sha256(content).hexdigest(), imported


def _targets(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if isinstance(target := node.get("_target_"), str):
            yield target
            if target.startswith("hydra.utils.get_"):  # which take the name of a class or function
                yield from filter(None, [node.get("path"), *node.get("_args_", ())])
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from _targets(child)


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Every name that a module imports, even inside a function. Some of these names may not be modules."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                with suppress(ImportError):
                    base = resolve_name("." * level + (module or ""), package)
                    yield from (f"{base}.{alias.name}" for alias in names)
            case ast.Call(function, [ast.Constant(str(name)), *_]) if ast.unparse(function).endswith("import_module"):
                with suppress(ImportError):
                    yield resolve_name(name, package)


def _users_spec(name: str) -> ModuleSpec | None:
    """Locate a user's module without importing it. Returns None for a library, or a name that is not a module."""
    package, _, last = name.rpartition(".")
    if not package:
        with suppress(ValueError):  # __main__ may have no spec
            return spec if name != "otpdag" and (spec := find_spec(name)) and not _is_library(spec) else None
    folders = getattr(_users_spec(package), "submodule_search_locations", None)
    return PathFinder.find_spec(last, list(folders)) if folders else None


def _is_library(spec: ModuleSpec) -> bool:
    """Whether a module is in the standard library, or was installed from a package index."""
    place = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or ""))
    if {"site-packages", "dist-packages"} & set(place.parts):
        return place.name not in _installed_from_source()
    return spec.origin in ("built-in", "frozen") or place.is_relative_to(sysconfig.get_path("stdlib"))


@cache
def _installed_from_source() -> set[str]:
    """The top-level names that pip installed from a folder or a repository (PEP 610).

    conda's packages are left out, since they all claim to come from a folder.
    """
    from_source = (
        package
        for package in distributions()
        if {"dir_info", "vcs_info"} & json.loads(package.read_text("direct_url.json") or "{}").keys()
        and "conda" not in (package.read_text("INSTALLER") or "")
    )
    return {file.parts[0] for package in from_source for file in package.files or ()}
