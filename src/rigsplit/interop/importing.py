"""Imports other harnesses' results as an experiment."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from math import isfinite
from pathlib import Path
from typing import Any

from rigsplit.core.errors import InputError, Problem
from rigsplit.core.experiment import Experiment, ModelSpec, Scaffold
from rigsplit.core.frozen import digest
from rigsplit.core.score import Results
from rigsplit.core.task import Task
from rigsplit.core.trace import Trace
from rigsplit.core.version import versioned_digest
from rigsplit.interop.finding import find_trials
from rigsplit.interop.grading import as_in_run, deciding_rewards, ending_of, tasks_of
from rigsplit.interop.keys import KEY_SHAPED, secrets_of
from rigsplit.interop.records import Reject
from rigsplit.interop.storing import IMPORTED, ImportedRun, store_runs
from rigsplit.interop.transcript import completed
from rigsplit.interop.trials import UNKNOWN, Trial, Warn, list_names
from rigsplit.interop.variants import cell_names
from rigsplit.store import Slot
from rigsplit.util.redaction import Redactor
from rigsplit.util.text import path_text


def import_results(
    paths: Sequence[Path],
    db: str | Path,
    name: str | None = None,
    *,
    rewards: Sequence[str] = (),
    pass_at: float | None = None,
    ignore: Sequence[str] = (),
    model: str | None = None,
    scaffold: str | None = None,
    warn: Warn = lambda text: None,
    reject: Reject | None = None,
) -> tuple[Results, int]:
    """Return the stored experiment and the number of new runs.

    A log's bad records go to `reject`, or else to `warn`, and the rest are stored. After an error, none is.
    """
    if pass_at is not None and not isfinite(pass_at):
        raise InputError("--pass-at must be a finite number")
    if name and set(name) & set(":@#"):
        raise InputError(Problem("an experiment's name cannot hold `:`, `@` or `#`", fix="change --name"))
    trials = find_trials(paths, rewards, warn, reject or (lambda problem: warn(str(problem))))
    trials = _renamed(_renamed(trials, "model", model, warn), "agent", scaffold, warn)
    secrets = secrets_of(trials)
    redactor = Redactor(secrets, KEY_SHAPED)
    deciding = deciding_rewards(trials, rewards)
    tasks = tasks_of(trials, deciding, "task_version" in ignore, warn)
    safe_tasks = _redacted(tasks, redactor)
    models: dict[str, ModelSpec] = {}
    scaffolds: dict[str, Scaffold] = {}
    repeats: Counter[tuple[str, str, str]] = Counter()
    runs: dict[Slot, ImportedRun | None] = {}
    cells = cell_names(trials, [task.id for task in tasks], ignore)
    for trial, task, cell in zip(trials, tasks, cells, strict=True):
        model_name, scaffold_name = map(Redactor(secrets).text, cell)
        models.setdefault(model_name, _model_spec(model_name, trial))
        scaffolds.setdefault(scaffold_name, Scaffold(name=scaffold_name, imported_from=trial.harness))
        ending = trial.stop_reason and ending_of(trial, deciding[trial.group], pass_at)
        # A log's run has lost its own keys already.
        redact = (redactor if secrets or not trial.line else Redactor(())).record
        trace = redact(Trace(steps=trial.steps, ending=redactor.record(ending))) if ending else None
        content = versioned_digest(trial.identity, trace and trace.digest())
        place = safe_tasks[task.id].id, model_name, scaffold_name
        slot = Slot(*place, repeats[place], f"{IMPORTED}:{content}", IMPORTED)
        runs[slot] = None
        if trace:
            own_task = redact(as_in_run(safe_tasks[task.id], trial))
            runs[slot] = (
                own_task,
                completed(trace, own_task, list(map(redact, trial.tools)), trial.has_content),
            )
        repeats[place] += 1
    experiment = Experiment(
        name=name or _default_name(paths),
        tasks=tuple(safe_tasks.values()),
        models=tuple(models[one] for one in sorted(models)),
        scaffolds=tuple(scaffolds[one] for one in sorted(scaffolds)),
        repeats=max(repeats.values()),
        sandbox=IMPORTED,
    )
    return store_runs(db, experiment, runs, warn)


def _renamed(trials: list[Trial], part: str, name: str | None, warn: Warn) -> list[Trial]:
    """Give every trial the model or agent that the user named."""
    option = "--model" if part == "model" else "--scaffold"
    found = {getattr(trial, part).name for trial in trials}
    if name is None:
        files = {trial.file for trial in trials if getattr(trial, part).name == UNKNOWN}
        if part == "model" and len(files) > 1:
            warn(f"{len(files):,} files do not name their model, so their runs count as one model's")
        return trials
    if not name.strip():
        raise InputError(f"{option} cannot be blank")
    if len(found - {UNKNOWN}) > 1:
        warn(f"{option} pools runs that the files tell apart: {list_names(found)}")
    return [trial.but(**{part: getattr(trial, part).but(name=name.strip())}) for trial in trials]


def _redacted(tasks: Sequence[Task], redactor: Redactor) -> dict[str, Task]:
    """Return the tasks without secrets, by their original ids. Ids that differed only in a secret still differ."""
    safe = {task.id: redactor.record(task) for task in tasks}
    for original, task in safe.items():
        if task.id != original:
            safe[original] = task.but(id=f"{task.id}-{digest(original)[:6]}")
    return safe


def _default_name(paths: Sequence[Path]) -> str:
    if len(paths) > 1:
        return IMPORTED
    path = paths[0].resolve()
    name = path_text(path.name if path.is_dir() else path.stem)
    return name.translate(str.maketrans(":@#", "---")) or IMPORTED


def _model_spec(name: str, trial: Trial) -> ModelSpec:
    temperature: Any = None
    with suppress(TypeError, ValueError):
        temperature = float(trial.model.settings.get("temperature", ""))
    api = "simulated" if trial.simulated or trial.model.name.startswith("mockllm/") else IMPORTED
    return ModelSpec(name=name, model=trial.model.name, api=api, temperature=temperature)
