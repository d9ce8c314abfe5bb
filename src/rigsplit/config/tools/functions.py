"""Reads a file of Python functions as tools, without running it."""

import ast
import os
import re
import typing
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pydantic import Field, create_model

from rigsplit.config.document import read_text
from rigsplit.config.node import Loading, Node, suggest
from rigsplit.config.tools.definitions import read_schemas
from rigsplit.core.messages import ToolSpec
from rigsplit.core.tool_source import ToolSource

# Arguments arrive as JSON, so these are all the types that an annotation may name.
_TYPES: dict[str, Any] = {
    **{kind.__name__: kind for kind in (str, int, float, bool, list, dict)},
    **{
        name: getattr(typing, name)
        for name in ("Annotated", "Any", "Dict", "List", "Literal", "Optional", "Union")
    },
    "typing": typing,
    "Field": Field,
    "pydantic": SimpleNamespace(Field=Field),
}


def _parse(path: Path, loading: Loading) -> tuple[str, ast.Module] | None:
    text = read_text(path, loading)
    try:
        return None if text is None else (text, ast.parse(text))
    except (SyntaxError, RecursionError, MemoryError) as error:
        place = replace(loading.node(None, path), line=getattr(error, "lineno", None))
        place.problem(f"is not Python: {getattr(error, 'msg', 'it is nested too deeply')}")
        return None


def _sources_with_imports(path: Path, loading: Loading) -> dict[str, str]:
    """The file's source, and that of every file beside it that it imports."""
    modules, waiting = dict[str, str](), [path]
    while waiting:
        file = waiting.pop()
        if file.stem not in modules and (parsed := _parse(file, loading)):
            modules[file.stem] = parsed[0]
            for found in ast.walk(parsed[1]):
                names = [one.name for one in found.names] if isinstance(found, ast.Import) else []
                names += [found.module or ""] if isinstance(found, ast.ImportFrom) else []
                waiting += filter(Path.is_file, (path.parent / f"{name}.py" for name in names))
    return modules


def read_functions(entry: Node, source: ToolSource) -> ToolSource:
    """Read a `python` entry. The file is not run, since it may need packages that only the sandbox has."""
    node = entry["python"]
    path = node.folder / node.text()
    if not os.path.isfile(path) or path.suffix.lower() != ".py" or "." in path.stem:
        node.problem(f"python: {node} is not a file named MODULE.py", "paths start at the config's folder")
        return source
    modules = _sources_with_imports(path, node.loading)
    text = modules.get(path.stem, "")
    if source.state and text:
        _check_state(entry["state"], text)
    if source.host and path.parent != node.folder:
        source = source.but(file_folder=os.path.relpath(path.parent, node.folder))
    specs = read_schemas(entry["schemas"]) if entry["schemas"] else _annotated(path, text, node.loading)
    return source.but(main=path.stem, modules=modules, specs=specs)


def _check_state(node: Node, text: str) -> None:
    """Catch a misspelt name now. Only running the file can prove that the value exists."""
    name = node.text()
    if not name.isidentifier():
        node.expected("the name of a variable in the Python file")
    elif name not in re.findall(r"\w+", text) and "import *" not in text:
        names = [
            one.id
            for one in ast.walk(ast.parse(text))
            if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)
        ]
        node.problem(f"the Python file has no variable {node}", suggest(name, names) if names else None)


def _annotated(path: Path, text: str, loading: Loading) -> tuple[ToolSpec, ...]:
    specs = {}
    for found in ast.parse(text).body:
        if isinstance(found, ast.FunctionDef | ast.AsyncFunctionDef) and not found.name.startswith("_"):
            place = replace(loading.node(None, path), line=found.lineno)
            specs[found.name] = ToolSpec(
                name=found.name,
                description=ast.get_docstring(found) or "",
                parameters=_schema(place, found.args),
            )
    return tuple(specs.values())


def _evaluated(source: str) -> Any:
    return eval(source, {"__builtins__": {}, **_TYPES})


def _field(default: ast.expr | None, settings: dict[str, Any]) -> Any:
    """Return an argument's default as a field. None stands for a value that is not shown to the model."""
    if default is None:
        return Field(**settings)
    if not (isinstance(default, ast.Call) and ast.unparse(default.func).rpartition(".")[2] == "Field"):
        return Field(default=None, **settings)
    written = {word.arg: word.value for word in default.keywords if word.arg}
    if default.args:
        written["default"] = default.args[0]
    for name, value in written.items():
        with suppress(Exception):
            settings[name] = _evaluated(ast.unparse(value))
    if written.keys() & {"default", "default_factory"} - settings.keys():
        settings["default"] = None
    settings.pop("alias", None)  # The function is called with its own names.
    return Field(**settings)


def _schema(place: Node, signature: ast.arguments) -> dict[str, Any]:
    hidden = "if the function is no tool, start its name with _; or define the tools in a `schemas` file"
    if signature.posonlyargs or signature.vararg or signature.kwarg:
        place.problem("a tool takes only named arguments", hidden)
    defaults = [*[None] * (len(signature.args) - len(signature.defaults)), *signature.defaults]
    properties, required = {}, []
    for arg, default in zip(
        [*signature.args, *signature.kwonlyargs], [*defaults, *signature.kw_defaults], strict=False
    ):
        written = ast.unparse(arg.annotation) if arg.annotation else "Any"
        try:
            kind = _evaluated(written.strip("'"))
            extra = getattr(kind, "__metadata__", ())
            texts = [one for one in extra if isinstance(one, str)]
            field = _field(default, {"description": texts[0]} if texts else {})
            model = create_model("Tool", value=(kind, field))
            schema = model.model_json_schema()
        except Exception:
            place.problem(
                f"the type of {arg.arg}, {written}, is not one that JSON has",
                f"use str, int, float, bool, list, dict, Literal or a union of them; {hidden}",
            )
            continue
        rules = schema["properties"]["value"].items()
        properties[arg.arg] = {
            key: value for key, value in rules if key != "title" and (key, value) != ("default", None)
        }
        if "required" in schema:
            required.append(arg.arg)
        elif isinstance(default, ast.Constant) and isinstance(default.value, str | int | float):
            properties[arg.arg]["default"] = default.value
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
