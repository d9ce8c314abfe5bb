"""Scores imported runs and writes them to the database."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from rigsplit.core.experiment import Experiment
from rigsplit.core.frozen import digest
from rigsplit.core.phrase import Phrase
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.score import Results, Score
from rigsplit.core.task import Task
from rigsplit.core.trace import Output, Trace
from rigsplit.interop.transcript import texts_of
from rigsplit.interop.trials import Warn
from rigsplit.scoring.diagnosis.experiment import diagnose_experiment
from rigsplit.scoring.score import Rubric, score_run
from rigsplit.store import Slot, Store, Writer
from rigsplit.util.text import brief, plural

ImportedRun = tuple[Task, Trace]
# Marks the rubric, API, sandbox and key of an imported run, so that `run` never takes it for one of its own.
IMPORTED = "imported"


def store_runs(
    db: str | Path,
    experiment: Experiment,
    runs: Mapping[Slot, ImportedRun | None],
    warn: Warn = lambda text: None,
) -> tuple[Results, int]:
    """Store the runs in one transaction. Return the experiment's results, and the number of new runs.

    A slot with no trace is a run that never finished.
    """
    models = {model.name: model for model in experiment.models}
    scaffolds = {scaffold.name: scaffold for scaffold in experiment.scaffolds}
    new = read_again = 0
    with Writer(db) as writer, writer.transaction():
        earlier = _read_by_other_versions(writer, experiment.name)
        revision = writer.revise(experiment, list(runs))
        for slot, run in runs.items():
            if run is None:
                continue
            task, trace = run
            cell_specs = {"model": models[slot.model], "scaffold": scaffolds[slot.scaffold]}
            spec = RunSpec(task=task, repeat=slot.repeat, sandbox=IMPORTED, **cell_specs)
            if stored := writer.query("SELECT id FROM attempts WHERE key = ?", slot.key):
                run_id = stored[0][0]
            elif earlier and (same := earlier.get(_likeness(slot, trace))):
                run_id = writer.begin_again(same.pop(0), spec, slot.key)
                read_again += 1
            else:
                run_id = writer.begin(spec, slot.key, revision.id)
                new += 1
            if not stored:
                _record(writer, run_id, spec, trace)
            writer.assign(revision.id, slot, run_id)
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


def _record(writer: Writer, run_id: str, spec: RunSpec, trace: Trace) -> None:
    assert trace.ending
    for step in trace.steps:
        writer.record(run_id, step)
    writer.set_spending(run_id, trace.ending.usage)
    writer.finish(run_id, trace.ending)
    writer.save_score(run_id, IMPORTED, _imported_score(trace, spec))


def _imported_score(trace: Trace, spec: RunSpec) -> Score:
    """Score and diagnose a trace like one of our own, except that the recorded outcome alone decides."""
    ending, without_checkpoints = trace.ending, Rubric(spec.task.but(checkpoints=()))
    assert ending
    if ending.stop_reason == "no_outcome":
        # It gets its metrics as a pass would, since there is no failure to diagnose.
        as_passed = trace.but(ending=ending.but(stop_reason="done", check=Output(exit_code=0)))
        score = score_run(as_passed, without_checkpoints, spec.scaffold)
    else:
        score = score_run(trace, Rubric(spec.task), spec.scaffold)
        if score.passed != ending.passed:
            score = score_run(trace, without_checkpoints, spec.scaffold)
    detail = str(ending.detail)
    return score.but(
        passed=ending.passed,
        score=None if ending.passed is None else float(ending.passed),
        stop_reason=ending.stop_reason,
        detail=ending.detail if len(detail) <= 500 else Phrase.literal(brief(detail, 500)),
    )
