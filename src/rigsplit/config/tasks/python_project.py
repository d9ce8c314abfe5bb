"""Reads what a commit says about its Python package. None of the repository's code is run."""

import ast
import configparser
import re
import tomllib
import warnings
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from rigsplit.util.git import Repository

_PACKAGE = re.compile(r"(?:src/|lib/|python/)?(\w+)/__init__\.py|src/(\w+)\.py")


def toml_table(text: str) -> dict[str, Any]:
    with suppress(tomllib.TOMLDecodeError, RecursionError):
        return tomllib.loads(text)
    return {}


def ini_table(text: str) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error):
        parser.read_string(text)
    return {section: dict(parser[section]) for section in parser.sections()}


def lookup(table: Any, *keys: str) -> Any:
    """Return the value under these nested keys, or None."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def syntax_tree(text: str) -> ast.Module:
    """Code that cannot be parsed counts as empty."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)
    return ast.Module([], [])


def setup_arguments(text: str) -> dict[str, Any]:
    """Return those arguments of `setup(...)` that are written out, in the call or in a variable."""
    tree = syntax_tree(text)
    arguments: dict[str, Any] = {}
    variables = {
        target.id: statement.value
        for statement in tree.body
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name)
    }

    def value(node: ast.expr | None, depth: int = 0) -> Any:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name() if depth < 5:
                return value(variables.get(node.id), depth + 1)
            case ast.List() | ast.Tuple():
                return [value(item, depth) for item in node.elts]
            case ast.BinOp(op=ast.Add()):
                return [value(node.left, depth), value(node.right, depth)]
            case ast.Dict():
                pairs = zip(node.keys, node.values, strict=True)
                return {str(value(key, depth)): value(item, depth) for key, item in pairs}
        return None

    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == "setup":
            arguments |= {keyword.arg: value(keyword.value) for keyword in call.keywords if keyword.arg}
    return arguments


def project_name(repository: Repository, commit: str, paths: Collection[str]) -> str:
    """Return the name under which the project is published, in its normal form, or empty text."""

    def read(path: str) -> str:
        return repository.read_text(commit, path) if path in paths else ""

    pyproject = toml_table(read("pyproject.toml"))
    name = (
        lookup(pyproject, "project", "name")
        or lookup(pyproject, "tool", "poetry", "name")
        or lookup(pyproject, "tool", "flit", "metadata", "module")
        or lookup(ini_table(read("setup.cfg")), "metadata", "name")
        or setup_arguments(read("setup.py")).get("name")
    )
    if not name and {"setup.py", "pyproject.toml"} & {*paths}:  # The name is computed, so it is guessed.
        name = next((one for one in import_names(paths) if not one.startswith(("test", "doc"))), "")
    if isinstance(name, str) and re.fullmatch(r"[\w.-]+", name, re.ASCII):
        return re.sub(r"[-_.]+", "-", name).lower()
    return ""


def import_names(paths: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted({found[1] or found[2] for path in paths if (found := _PACKAGE.fullmatch(path))}))
