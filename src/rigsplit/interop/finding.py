"""Finds the trials in the files and folders that the user names, and hands each to its format."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rigsplit.core.errors import InputError, Problem
from rigsplit.core.frozen import digest
from rigsplit.core.messages import Json
from rigsplit.interop.formats import FORMATS
from rigsplit.interop.formats.base import Source
from rigsplit.interop.outcomes import MOST_PROBLEMS
from rigsplit.interop.records import Reject, read_records
from rigsplit.interop.trials import Trial, Warn, list_names
from rigsplit.util.nesting import check_depth
from rigsplit.util.spool import Spool
from rigsplit.util.text import plural
from rigsplit.wire.reading import is_message

_LOG_SUFFIXES = (".json", ".jsonl", ".ndjson")
_HEAD_BYTES = 1 << 20
_WRAPPERS = ("conversations", "data", "results", "records", "spans")
_KNOWN = ", ".join(one.name for one in FORMATS[:-1]) + f" or {FORMATS[-1].name}"


def find_trials(paths: Sequence[Path], rewards: Sequence[str], warn: Warn, reject: Reject) -> list[Trial]:
    """Return each trial under `paths` once, with its bulk put aside.

    The order does not depend on the paths, so importing the same results again makes the same revision.
    """
    trials, rejected, passed_over, spool = list[Trial](), list[Problem](), list[Path](), Spool()
    references: dict[tuple[str, str], Json] = {}
    for path in paths:
        problems: list[Problem] = []
        found = []
        for trial in _read_named(Source(path, rewards, warn, problems.append, spool, passed_over)):
            known = references.setdefault((trial.task, trial.version), trial.reference)
            found.append(
                trial.put_aside(spool).but(reference=known if known == trial.reference else trial.reference)
            )
        if not (found or problems):
            fix = f"name a file or folder with {_KNOWN}; `rigsplit analyze` reads tables"
            raise InputError(Problem("holds no run that can be read", str(path), fix=fix))
        trials += found
        rejected += problems
    if not trials:
        raise InputError(*rejected[:MOST_PROBLEMS])
    for problem in sorted(rejected, key=lambda one: (one.file or "", one.line or 0)):
        reject(problem)
    if passed_over:
        names = list_names({path.name for path in passed_over})
        warn(f"passed over {plural(len(passed_over), 'file')} with no record of a known format: {names}")
    latest = _latest(trials)
    if repeated := len(trials) - len(latest):
        warn(f"left out {plural(repeated, 'run')} that a copy, a retry or a regrade replaces")
    return sorted(
        latest, key=lambda one: (one.task, not one.stop_reason, one.order, one.time, one.line or 0, one.id)
    )


def _latest(trials: list[Trial]) -> list[Trial]:
    latest: dict[tuple[str, ...], Trial] = {}
    for trial in sorted(trials, key=lambda one: (one.stop_reason is not None, one.time, bool(one.rewards))):
        old = latest.get(trial.identity)
        if old and old.rewards and old.time == trial.time and digest(old.rewards) != digest(trial.rewards):
            message = f"holds the same run of {trial.task} as {old.file}, with other rewards"
            raise InputError(Problem(message, trial.file, fix="import only one of the two"))
        latest[trial.identity] = trial
    return list(latest.values())


def _read_named(source: Source) -> Iterator[Trial]:
    path = source.path
    if not path.exists():
        raise InputError(Problem("no such file or folder", str(path)))
    if format := next((one for one in (kind(source) for kind in FORMATS) if one.claims_path(path)), None):
        return iter(format.read_paths([path]))
    return _read_folder(source) if path.is_dir() else _read_log(source, named=True)


def _read_folder(source: Source) -> Iterator[Trial]:
    rest = sorted(path for path in source.path.iterdir() if not path.name.startswith("."))
    for format in (kind(source) for kind in FORMATS):
        if claimed := list(filter(format.claims_path, rest)):
            rest = sorted(path for path in set(rest).difference(claimed) if path.name not in format.own_files)
            yield from format.read_paths(claimed)
    for path in rest:
        if path.is_dir() and path.is_symlink():
            source.warn(f"{path} is a link, and was not followed; name it to import it")
        elif path.is_dir():
            yield from _read_folder(replace(source, path=path))
        elif path.suffix.lower() in _LOG_SUFFIXES and path.is_file():
            yield from _read_log(replace(source, path=path), named=False)
        elif set(_LOG_SUFFIXES).intersection(map(str.lower, path.suffixes)):  # It is packed, or was rotated.
            source.passed_over.append(path)


def _read_log(source: Source, *, named: bool) -> Iterator[Trial]:
    """A file that is no log is passed over, unless it is a broken .json file, which might be anything."""
    formats, unknown, broken, is_log = [kind(source) for kind in FORMATS], [], list[Problem](), False
    for line, value in read_records(source.path, broken.append):
        for record in _unwrapped(value):
            if format := isinstance(record, dict) and next(
                (f for f in formats if f.claims_record(record)), None
            ):
                is_log = True
                with format.reading(line):
                    yield from format.read_record(check_depth(record), line)
            else:
                unknown.append(line)
    if is_log or _mentions_a_format(source.path):
        for problem in broken:
            source.reject(problem)
        for line in unknown if is_log or named else ():
            source.reject(Problem(f"this record is not {_KNOWN}", str(source.path), line))
    elif broken and source.path.suffix.lower() == ".json":
        raise InputError(*broken[:MOST_PROBLEMS])
    if not is_log:
        source.passed_over.append(source.path)
    for format in formats:
        yield from format.finish()


def _mentions_a_format(file: Path) -> bool:
    """Tell a log of which no record could be read from a file of another kind."""
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES).replace(b"\0", b"")  # UTF-16 has these between its letters.
    return any(f'"{key}"'.encode() in head for kind in FORMATS for key in kind.keys)


def _unwrapped(value: Any) -> list[Any]:
    """Return the records in an object such as {"model": ..., "conversations": [...]}, each with its fields."""
    if isinstance(value, list) and any(map(is_message, value)):
        return [{"messages": value}]
    if isinstance(value, dict) and not {"messages", "traj", "steps", "role"} & value.keys():
        for name in _WRAPPERS:
            if isinstance(items := value.get(name), list) and items and not is_message(items[0]):
                shared = {key: value[key] for key in ("model", "scaffold", "system", "tools") if key in value}
                return [shared | item if isinstance(item, dict) else item for item in items]
    return [value]
