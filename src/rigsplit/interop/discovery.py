"""Finds the trials in the files and folders that the user names, and picks the reader for each format."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rigsplit.core.errors import InputError, Problem
from rigsplit.core.frozen import digest
from rigsplit.core.text import plural
from rigsplit.interop import harbor_job, inspect_log
from rigsplit.interop.logs import SIGNS, read_log
from rigsplit.interop.outcomes import MOST_PROBLEMS
from rigsplit.interop.records import Reject
from rigsplit.interop.trials import Trial, Warn, read_json

_LOG_SUFFIXES = (".json", ".jsonl", ".ndjson")
_HEAD_BYTES = 1 << 20  # how much of a file is searched for the signs of its format
_INSPECT_START = re.compile(rb'[^\[]{0,200}"eval"\s*:\s*\{')


@dataclass(frozen=True)
class Reading:
    """What the user asked for, and who is told of trouble."""

    rewards: Sequence[str]
    warn: Warn
    reject: Reject


def _read_file(file: Path, reading: Reading, *, named: bool) -> list[Trial]:
    """Read one file, whatever its format. An unknown format is an error only if the user `named` this file."""
    suffix = file.suffix.lower()
    if suffix == ".eval":
        return inspect_log.read_eval_log(file)
    if not (named or (suffix in _LOG_SUFFIXES and file.is_file())):
        return []
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    if SIGNS.search(head.replace(b"\0", b"")) and not _INSPECT_START.match(head):
        with suppress(InputError):  # An Inspect log whose keys were put in another order.
            if b'"eval"' in head and "samples" in (log := read_json(file)) and inspect_log.is_log(log):
                return inspect_log.read_json_log(file, log)
        return read_log(file, reading.rewards, reading.reject, named=named)
    if suffix == ".json" and inspect_log.is_log(log := read_json(file)):
        return inspect_log.read_json_log(file, log)
    if named:
        message = "this is not an Inspect log, a chat log, ATIF, OpenTelemetry spans or tau-bench results"
        fix = "name such a file, or a Harbor job's folder; `rigsplit analyze` reads tables"
        raise InputError(Problem(message, str(file), fix=fix))
    return []


def _read_path(path: Path, reading: Reading) -> Iterator[Trial]:
    def refuse(error: OSError) -> None:
        raise error

    warn = reading.warn
    if not path.exists():
        raise InputError(Problem("no such file or folder", str(path)))
    if not path.is_dir():
        yield from _read_file(path, reading, named=True)
    elif harbor_job.is_trial(path):
        yield from harbor_job.read_trials([path], warn)
    else:
        for parent, folders, files in os.walk(path, onerror=refuse):
            inside = sorted(Path(parent, name) for name in folders if not name.startswith("."))
            trials = list(filter(harbor_job.is_trial, inside))
            folders[:] = [one.name for one in inside if one not in trials]
            for link in filter(Path.is_symlink, (Path(parent, name) for name in folders)):
                warn(f"{link} is a link, and was not followed; name it to import it")
            yield from harbor_job.read_trials(trials, warn)
            if trials and (absent := harbor_job.never_started(Path(parent), len(trials))):
                warn(
                    f"{parent}: no folder for {plural(absent, 'planned trial')}; the report cannot count those"
                )
            for name in sorted(name for name in files if not name.startswith(".")):
                yield from _read_file(Path(parent, name), reading, named=False)


def find_trials(paths: Sequence[Path], reading: Reading) -> list[Trial]:
    """Return each trial under `paths` once.

    The order does not depend on the paths, so importing the same results again makes the same revision.
    """
    trials, latest, rejected = [], dict[tuple[str, ...], Trial](), list[Problem]()
    for path in paths:
        before = len(rejected)
        found = list(_read_path(path, replace(reading, reject=rejected.append)))
        if not found and len(rejected) == before:
            raise InputError(
                Problem("holds no Harbor trial, no Inspect sample and no log of a run", str(path))
            )
        trials += found
    if not trials:
        raise InputError(*rejected[:MOST_PROBLEMS])
    for problem in sorted(rejected, key=lambda one: (one.file or "", one.line or 0)):
        reading.reject(problem)
    for trial in sorted(trials, key=lambda one: (one.stop_reason is not None, one.time, bool(one.rewards))):
        identity = trial.id, trial.task, trial.model.name, trial.agent.name
        old = latest.get(identity)
        if old and old.rewards and old.time == trial.time and digest(old.rewards) != digest(trial.rewards):
            message = f"holds the same run of {trial.task} as {old.file}, with other rewards"
            raise InputError(Problem(message, trial.file, fix="import only one of the two"))
        latest[identity] = trial
    if repeated := len(trials) - len(latest):
        reading.warn(f"left out {plural(repeated, 'run')} that a copy, a retry or a regrade replaces")
    return sorted(
        latest.values(),
        key=lambda one: (one.task, not one.stop_reason, one.order, one.time, one.line or 0, one.id),
    )
