"""Finds the messages that the source and the templates ask the catalogue for."""

import ast
import re
from pathlib import Path

from jinja2 import Environment, nodes

import rigsplit

SOURCE = Path(rigsplit.__file__).parent


def _in_python(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            texts = [one.value for one in node.args if isinstance(one, ast.Constant)]
            if node.func.id in ("tr", "later", "plural") and texts:
                yield node.func.id, texts[-1]


def _in_template(path):
    for node in Environment().parse(path.read_text(encoding="utf-8")).find_all((nodes.Call, nodes.Filter)):
        name = node.name if isinstance(node, nodes.Filter) else getattr(node.node, "name", "")
        if name in ("tr", "plural") and isinstance(node.args[0], nodes.Const):
            yield name, node.args[0].value


def messages():
    """Return each message, with the file that has it first. A counted noun is given as `{count} noun`."""
    found = {}
    for path in sorted(SOURCE.glob("report/**/*.*")):
        read = {".py": _in_python, ".html": _in_template}.get(path.suffix)
        calls = read(path) if read else ()
        counts_in_english = (
            re.search(r"util\.text import .*plural", path.read_text("utf-8")) if read else None
        )
        for name, text in calls:
            if name != "plural" or not counts_in_english:
                found.setdefault(f"{{count}} {text}" if name == "plural" else text, path.relative_to(SOURCE))
    return found
