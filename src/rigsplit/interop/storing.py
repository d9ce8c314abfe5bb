"""Scores imported runs and writes them to the database."""

from collections.abc import Mapping
from pathlib import Path

from rigsplit.core.experiment import Experiment
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.score import Results, Score
from rigsplit.core.task import Task
from rigsplit.core.text import brief
from rigsplit.core.trace import Output, Trace
from rigsplit.scoring.diagnosis.experiment import diagnose_experiment
from rigsplit.scoring.score import Rubric, score_run
from rigsplit.store import Slot, Writer

ImportedRun = tuple[Task, Trace]
# Marks the rubric, API, sandbox and key of an imported run, so that `run` never takes it for one of its own.
IMPORTED = "imported"


def store_runs(
    db: str | Path, experiment: Experiment, runs: Mapping[Slot, ImportedRun | None]
) -> tuple[Results, int]:
    """Store the runs in one transaction. Return the experiment's results, and the number of new runs.

    A slot with no trace is a run that never finished.
    """
    models = {model.name: model for model in experiment.models}
    scaffolds = {scaffold.name: scaffold for scaffold in experiment.scaffolds}
    new = 0
    with Writer(db) as writer, writer.transaction():
        revision = writer.revise(experiment, list(runs))
        for slot, run in runs.items():
            if run is None:
                continue
            task, trace = run
            cell_specs = {"model": models[slot.model], "scaffold": scaffolds[slot.scaffold]}
            spec = RunSpec(task=task, repeat=slot.repeat, sandbox=IMPORTED, **cell_specs)
            if stored := writer.query("SELECT id FROM attempts WHERE key = ?", slot.key):
                run_id = stored[0][0]
                _bring_up_to_date(writer, run_id, spec, trace)
            else:
                run_id = writer.begin(spec, slot.key, revision.id)
                _record(writer, run_id, spec, trace)
                new += 1
            writer.assign(revision.id, slot, run_id)
        diagnose_experiment(writer, revision)
        return writer.results(str(revision)), new


def _record(writer: Writer, run_id: str, spec: RunSpec, trace: Trace) -> None:
    assert trace.ending
    for step in trace.steps:
        writer.record(run_id, step)
    writer.set_spending(run_id, trace.ending.usage)
    writer.finish(run_id, trace.ending)
    writer.save_score(run_id, IMPORTED, _imported_score(trace, spec))


def _bring_up_to_date(writer: Writer, run_id: str, spec: RunSpec, trace: Trace) -> None:
    """An earlier release read less from the same file. Its run keeps its id, and so its marks."""
    if writer.run_spec(run_id).task.imported_from:
        return
    for step in trace.steps:
        writer.record(run_id, step)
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
    return score.but(
        passed=ending.passed,
        score=None if ending.passed is None else float(ending.passed),
        stop_reason=ending.stop_reason,
        detail=brief(str(ending.detail), 500),
    )
