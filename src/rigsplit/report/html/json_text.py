"""Lays out a text that is JSON for people to read."""

import json
import re
from textwrap import indent

_LONGEST = 1_000_000  # characters; a longer text is left as it is
_DEEPEST = 30
_LINE = 80  # characters of a list or object that may stand on one line
_NEEDS_ESCAPES = re.compile(r'["\\\n\t]')


class _Number(str):
    """A number as it was written, since 1.10 must not be shown as 1.1."""


class _Object(list[tuple[str, object]]):
    """An object's pairs as they were written, with any repeated key."""


def readable_json(text: str) -> str:
    """Indent JSON, open the JSON that its strings hold, and undo their escapes. Return other text as it is."""
    try:
        value = _parse(text)
        return text if value is None else _write(value, 0)
    except RecursionError:
        return text


def _parse(text: str) -> object:
    """Return the list or object that the text holds, or None."""
    if len(text) > _LONGEST or not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return json.loads(text, object_pairs_hook=_Object, parse_int=_Number, parse_float=_Number)
    except ValueError:
        return None


def _write(value: object, depth: int) -> str:
    if depth > _DEEPEST:
        raise RecursionError
    if isinstance(value, _Number):
        return value
    if isinstance(value, _Object):
        return _enclose("{", [f"{_write_key(key)}: {_write(item, depth + 1)}" for key, item in value], "}")
    if isinstance(value, list):
        return _enclose("[", [_write(item, depth + 1) for item in value], "]")
    if isinstance(value, str) and _NEEDS_ESCAPES.search(value):
        # Three quotes show that this was a string, whatever it holds.
        inner = _parse(value)
        lines = value.removesuffix("\n") if inner is None else _write(inner, depth + 1)
        return f'"""\n{indent(lines, "  ")}\n"""'
    return json.dumps(value, ensure_ascii=False)


def _write_key(key: str) -> str:
    return json.dumps(key, ensure_ascii=False)


def _enclose(opening: str, items: list[str], closing: str) -> str:
    line = opening + ", ".join(items) + closing
    if len(line) <= _LINE and "\n" not in line:
        return line
    return "\n".join([opening, indent(",\n".join(items), "  "), closing])
