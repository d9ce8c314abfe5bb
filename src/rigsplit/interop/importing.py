"""Imports other harnesses' results as an experiment."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from math import isfinite
from pathlib import Path
from typing import Any

from rigsplit.core.errors import InputError, Problem
from rigsplit.core.experiment import Experiment, ModelSpec, Scaffold
from rigsplit.core.frozen import digest
from rigsplit.core.phrase import Phrase
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.score import Results, Score
from rigsplit.core.task import Task
from rigsplit.core.trace import Output, Trace
from rigsplit.core.version import versioned_digest
from rigsplit.interop.finding import find_trials
from rigsplit.interop.grading import as_in_run, deciding_rewards, ending_of, tasks_of
from rigsplit.interop.keys import KEY_SHAPED, secrets_of
from rigsplit.interop.records import Reject
from rigsplit.interop.transcript import completed, texts_of
from rigsplit.interop.trials import UNKNOWN, Trial, Warn, list_names
from rigsplit.interop.variants import cell_names
from rigsplit.scoring.diagnosis.experiment import diagnose_experiment
from rigsplit.scoring.score import Rubric, score_run
from rigsplit.store import Slot, Store, Writer
from rigsplit.util.key_shapes import KeyHider
from rigsplit.util.redaction import Redactor
from rigsplit.util.text import brief, path_text, plural

ImportedRun = tuple[Task, Trace]
# Marks the rubric, API, sandbox and key of an imported run, so that `run` never takes it for one of its own.
IMPORTED = "imported"
_BATCH = 2000  # slots that are filled in one transaction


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
    if name and (set(name) & set(":@#") or not name.strip()):
        raise InputError(
            Problem(
                "an experiment's name cannot be blank, and cannot hold `:`, `@` or `#`", fix="change --name"
            )
        )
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
    places = []
    cells = cell_names(trials, [task.id for task in tasks], ignore)
    for trial, task, cell in zip(trials, tasks, cells, strict=True):
        model_name, scaffold_name = map(Redactor(secrets).text, cell)
        models.setdefault(model_name, _model_spec(model_name, trial))
        scaffolds.setdefault(scaffold_name, Scaffold(name=scaffold_name, imported_from=trial.harness))
        place = safe_tasks[task.id].id, model_name, scaffold_name
        places.append((*place, repeats[place]))
        repeats[place] += 1
        if trial.stop_reason:  # A reward that is refused must be met before anything is stored.
            ending_of(trial, deciding[trial.group], pass_at)

    def run_of(trial: Trial, task: Task) -> tuple[str, ImportedRun | None]:
        if not trial.stop_reason:
            return versioned_digest(trial.identity, None), None
        trial = trial.whole()
        # A log's run has lost its own keys already.
        redact = (redactor if secrets or not trial.line else Redactor(())).record
        ending = redactor.record(ending_of(trial, deciding[trial.group], pass_at))
        trace, own_task = redact(Trace(steps=trial.steps, ending=ending)), redact(as_in_run(task, trial))
        trace = KeyHider().record(trace)
        whole = completed(trace, own_task, list(map(redact, trial.tools)), trial.has_content)
        return versioned_digest(trial.identity, trace.digest()), (own_task, whole)

    def runs() -> Iterator[tuple[Slot, ImportedRun | None]]:
        for trial, task, place in zip(trials, tasks, places, strict=True):
            key, run = run_of(trial, safe_tasks[task.id])
            yield Slot(*place, f"{IMPORTED}:{key}", IMPORTED), run

    experiment = Experiment(
        name=name or _default_name(paths),
        tasks=tuple(safe_tasks.values()),
        models=tuple(models[one] for one in sorted(models)),
        scaffolds=tuple(scaffolds[one] for one in sorted(scaffolds)),
        repeats=max(repeats.values()),
        sandbox=IMPORTED,
    )
    return store_runs(db, experiment, runs(), warn)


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


def store_runs(
    db: str | Path,
    experiment: Experiment,
    runs: Iterable[tuple[Slot, ImportedRun | None]],
    warn: Warn = lambda text: None,
) -> tuple[Results, int]:
    """Return the experiment's results, and the number of new runs. A slot with no trace is a run that never finished.

    Each run has a short transaction of its own, so that no other command waits long. The revision comes last, so
    an import that is cut off shows no half of an experiment, and the next one reuses what it stored.
    """
    models = {model.name: model for model in experiment.models}
    scaffolds = {scaffold.name: scaffold for scaffold in experiment.scaffolds}
    ids: dict[Slot, str | None] = {}
    new = read_again = 0
    with Writer(db) as writer:
        earlier = _read_by_other_versions(writer, experiment.name)
        for slot, run in runs:
            ids[slot] = run and writer.run_with_key(slot.key)
            if not run or ids[slot]:
                continue
            task, trace = run
            cell_specs = {"model": models[slot.model], "scaffold": scaffolds[slot.scaffold]}
            spec = RunSpec(task=task, repeat=slot.repeat, sandbox=IMPORTED, **cell_specs)
            same = earlier.get(_likeness(slot, trace)) if earlier else None
            read_again, new = read_again + bool(same), new + (not same)
            score = imported_score(trace, Rubric(task), spec.scaffold)
            ids[slot] = writer.add_whole(spec, slot, trace, score, same.pop(0) if same else None)
        revision = writer.revise(experiment, list(ids))
        filled = iter(ids.items())
        while batch := dict(islice(filled, _BATCH)):
            writer.adopt(revision.id, batch)
        diagnose_experiment(writer, revision)
        if read_again:
            warn(
                f"read {plural(read_again, 'run')} again that another version of rigsplit imported; marks are kept"
            )
        return writer.results(str(revision)), new


def _read_by_other_versions(store: Store, experiment: str) -> dict[str, list[str]]:
    """Return the ids of the experiment's runs that another harness version imported, by their likeness.

    Such a run is not reused as it is. It is read again under its old id, so that it is neither doubled nor unmarked.
    """
    found = defaultdict(list)
    for slot, run_id in store.imported_by_other_versions(experiment):
        found[_likeness(slot, store.trace(run_id))].append(run_id)
    return found


def _likeness(slot: Slot, trace: Trace) -> str:
    assert trace.ending
    texts = texts_of(trace.sent(1), trace.steps) if trace.steps else [slot.task]
    words = "".join("".join(texts).split())
    return digest(slot.model, slot.scaffold, words, trace.ending.passed, trace.ending.seconds)


def imported_score(trace: Trace, rubric: Rubric, scaffold: Scaffold) -> Score:
    """Score and diagnose a trace like one of our own, except that the recorded outcome alone decides."""
    ending, without_checkpoints = trace.ending, Rubric(rubric.task.but(checkpoints=()))
    assert ending
    if ending.stop_reason == "no_outcome":
        # It gets its metrics as a pass would, since there is no failure to diagnose.
        as_passed = trace.but(ending=ending.but(stop_reason="done", check=Output(exit_code=0)))
        score = score_run(as_passed, without_checkpoints, scaffold)
    else:
        score = score_run(trace, rubric, scaffold)
        if score.passed != ending.passed:
            score = score_run(trace, without_checkpoints, scaffold)
    detail = str(ending.detail)
    return score.but(
        passed=ending.passed,
        score=None if ending.passed is None else float(ending.passed),
        stop_reason=ending.stop_reason,
        detail=ending.detail if len(detail) <= 500 else Phrase.literal(brief(detail, 500)),
    )
