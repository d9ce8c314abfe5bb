"""Says how a run's end state differs from the solution's, record by record."""

import re
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from rigsplit.core.changes import Change, KeyPath, diff
from rigsplit.core.text import brief, plural
from rigsplit.core.trace import Output
from rigsplit.run.end_state import EndState
from rigsplit.tools.normalise import Normaliser

_STAND_IN = re.compile(r"<(timestamp|id|value)-\d+>")
_DEEPEST_JSON = 50  # a file that is nested deeper is compared as text


class Masker:
    """Hides what `normalize` names. An id that both runs started with is data, so it stays."""

    def __init__(self, kinds: Sequence[str], start: str, other_start: str) -> None:
        self._kinds, self._normaliser = kinds, Normaliser(kinds)
        self._kept = self._ids_in(start) & self._ids_in(other_start)

    def _ids_in(self, text: str) -> set[str]:
        found = _STAND_IN.finditer(self._normaliser.hide(text))
        return {one[0] for one in found if one[1] != "timestamp"}

    def _text(self, text: str) -> str:
        def mask(found: re.Match[str]) -> str:
            return self._normaliser.reveal(found[0]) if found[0] in self._kept else f"<{found[1]}>"

        return _STAND_IN.sub(mask, self._normaliser.hide(text))

    def __call__(self, value: Any) -> Any:
        if not self._kinds or value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, list):
            return [self(item) for item in value]
        if not isinstance(value, dict):
            return "<timestamp>" if self._text(str(value)) == "<timestamp>" else value
        groups: dict[str, list[Any]] = {}
        for key, item in value.items():
            groups.setdefault(self._text(key), []).append(self(item))
        # Records whose keys are now alike are paired by their content.
        return {
            f"{key} #{number}" if number > 1 else key: item
            for key, items in groups.items()
            for number, item in enumerate(sorted(items, key=to_json) if len(items) > 1 else items, 1)
        }


def differing_paths(expected: EndState, actual: EndState, ignored: Collection[str]) -> list[str]:
    """A path that neither side changed is left out, since setup alone may have made it differ."""
    touched = expected.changed | actual.changed.difference(ignored)
    return sorted(path for path in touched if expected.hashes.get(path) != actual.hashes.get(path))


def differences(expected: EndState, actual: EndState, paths: Sequence[str], mask: Masker) -> list[Change]:
    found = diff(expected.tools, actual.tools)
    if found:
        found = diff(mask(expected.tools), mask(actual.tools))
    wanted, got = (
        mask({path: _file(path, one, other) for path in paths if path in one.hashes})
        for one, other in ((expected, actual), (actual, expected))
    )
    return found + [part for change in diff(wanted, got) for part in _in_file(change)]


def _file(path: str, state: EndState, other: EndState) -> dict[str, Any]:
    entry, other_entry = state.entries.get(path), other.entries.get(path)
    if entry is None or (other_entry is None and path in other.hashes):
        return {"hash": state.hashes[path]}
    permissions = {"permissions": stat.filemode(entry.mode)}
    if stat.S_ISDIR(entry.mode):
        return permissions
    if entry.content is not None and (other_entry is None or other_entry.content is not None):
        with suppress(ValueError):
            if path.lower().endswith(".json"):
                value = from_json(entry.content, allow_inf_nan=False)
                if _fits(value, _DEEPEST_JSON):
                    return permissions | {"json": value}
        with suppress(UnicodeDecodeError):
            return permissions | {"text": entry.content.decode()}
    return permissions | {"hash": state.hashes[path]}


def _fits(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(_fits(item, depth - 1) for item in items)


def _in_file(change: Change) -> Iterator[Change]:
    """Word a difference of `_file` values as one of a file's records, its lines or the whole file."""
    file, *inside = change.path
    if not inside:
        yield change.but(before=_whole(change.before), after=_whole(change.after))
    elif inside[0] == "json":
        yield change.but(path=(file, *inside[1:]))
    elif inside[0] == "text" and change.kind == "modified":
        for line in diff(change.before.split("\n"), change.after.split("\n")):
            yield line.but(path=(file, f"line {int(line.path[0]) + 1}"))
    else:
        yield change


def _whole(file: dict[str, Any] | None) -> Any:
    if file is None:
        return None
    return file.get("json", file.get("text", "(a file)" if "hash" in file else "(a folder)"))


def _place(path: KeyPath) -> str:
    top, *keys = path
    inside = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
    is_file = "/" in str(top)
    return brief(f"{top}, {inside.removeprefix('.')}" if is_file and keys else f"{top}{inside}", 300)


def _sentence(change: Change) -> str:
    if change.kind == "omitted":
        return f"and {change.after:,} more"
    wanted, got = (brief(to_json(value).decode(), 200) for value in (change.before, change.after))
    if change.kind == "added":
        return f"{_place(change.path)}: the run has {got}, and the solution has nothing"
    if change.kind == "removed":
        return f"{_place(change.path)}: the run has nothing, and the solution has {wanted}"
    return f"{_place(change.path)}: the run has {got}, and the solution has {wanted}"


def as_check(changes: Sequence[Change], script: Output | None) -> Output:
    """Return one verdict for the comparison and the check script. Reports quote its last line."""
    if not changes:
        return script or Output(exit_code=0, text="PASS: the end state is the same as the solution's")
    count = sum(change.after if change.kind == "omitted" else 1 for change in changes)
    lines = [script.text.rstrip()] if script and script.text.strip() else []
    if count > 1:
        lines += map(_sentence, changes)
    lines.append(
        f"FAIL: {plural(count, 'difference')} from the solution's end state; {_sentence(changes[0])}"
    )
    failed = script if script and script.exit_code != 0 else Output(exit_code=1)
    return failed.but(text="\n".join(lines))
