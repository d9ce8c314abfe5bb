"""Scores stored runs again under edited checkpoints, or replays them under an edited check."""

from collections.abc import Sequence
from pathlib import Path

from rigsplit.config.experiment import load_experiment
from rigsplit.config.refusals import judge_problems
from rigsplit.core.errors import InputError, Problem
from rigsplit.core.experiment import Experiment
from rigsplit.core.frozen import digest
from rigsplit.core.phrase import NOTHING, Phrase
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.score import Results, RunResult, Score
from rigsplit.core.task import Task
from rigsplit.core.trace import Ending, Trace
from rigsplit.run.machines import Machines, open_machines
from rigsplit.run.plan import METADATA_KEYS
from rigsplit.run.replay import whole_run
from rigsplit.run.runner import Runner, open_runner
from rigsplit.run.watcher import Watcher
from rigsplit.scoring.diagnosis import diagnose_experiment
from rigsplit.scoring.score import SCORING_KEYS, Rubric
from rigsplit.store import Slot, Store
from rigsplit.studies.replay import finished_trace, refuse_outside, replay
from rigsplit.util.concurrency import together
from rigsplit.util.text import plural

_FROM_THE_CHECK = (
    "check",
    "checkpoint_checks",
    "state_differences",
    "changed",
    "violated",
    "untouched",
    "broken_task",
)
_CHECK_KEYS = ("check", "protect", "same_as_solution", "hidden_files")
_START_KEYS = ("description", "files", "setup", "repo")


def _differ(one: Task, other: Task, keys: Sequence[str]) -> bool:
    return any(getattr(one, key) != getattr(other, key) for key in keys)


def _check_differs(one: Task, other: Task) -> bool:
    return _differ(one, other, _CHECK_KEYS) or (one.same_as_solution and one.solution != other.solution)


def _scripts(task: Task) -> set[str]:
    return {script.digest() for script in task.checkpoint_scripts}


def _edited(
    old: Experiment,
    config: str | Path | None,
    tasks: Sequence[str],
    allow_mounts: Sequence[str],
    with_checks: bool,
    watcher: Watcher,
) -> Experiment:
    """Return the stored experiment, updated with what its files now say about scoring."""
    if not all(task.runnable for task in old.tasks):
        message = f"the runs of {old.name} were imported, and only the outcomes that their source recorded decide them"
        raise InputError(Problem(message, fix="import them again, with another --reward or --pass-at"))
    paths = tasks or [f"builtin:{task.id}" if task.source == "builtin" else task.source for task in old.tasks]
    config = config or (old.source if old.source and Path(old.source).exists() else None)
    new = load_experiment(
        config, tasks=list(dict.fromkeys(paths)), allow_mounts=allow_mounts, need_models=False
    )
    current = {task.id: task for task in new.tasks}
    if not any(task.id in current for task in old.tasks):
        raise InputError(Problem(f"none of these tasks is in {old.name}", fix="a task is known by its id"))
    keys = (*SCORING_KEYS, *METADATA_KEYS, *(_CHECK_KEYS if with_checks else ()))

    def update(task: Task) -> Task:
        now = current.get(task.id, task)
        if not with_checks and (_check_differs(now, task) or _scripts(now) - _scripts(task)):
            watcher.say(f"warning: a check of {task.id} has changed; `rescore --replay` applies it")
        if _differ(now.without_packs(), task.without_packs(), _START_KEYS):
            watcher.say(f"warning: {task.id} itself has changed; its runs keep the old text, files and setup")
        if task.same_as_solution and not with_checks:  # The solution is its check.
            now = now.but(solution=task.solution)
        return task.but(**{key: getattr(now, key) for key in keys})

    settings = {"judge": new.judge, "false_success_below": new.false_success_below} if config else {}
    edited = old.but(tasks=tuple(map(update, old.tasks)), **settings)
    if not edited.judge and (problems := judge_problems(edited.tasks)):
        raise InputError(*problems)
    return edited


def _needs_replay(store: Store, run: RunResult, task: Task, asked: bool) -> bool:
    """A run whose verdict came from a replay needs one again, so that it never goes back to an old check."""
    if not (run.id and run.score):
        return False
    made_with = store.run_spec(run.id).task
    new_scripts = (asked or run.score.replayed_check) and _scripts(task) - _scripts(made_with)
    return _check_differs(task, made_with) or bool(new_scripts)


async def _checked_again(machines: Machines, spec: RunSpec, trace: Trace, was: Ending) -> Ending:
    """If the replay differs from the run, leave it unscored: the check would be judging another run."""
    assert trace.ending
    if was.stop_reason == "resource_limit" or (was.passed is None and was.stop_reason != "checker_error"):
        return trace.ending  # It never came to a check.
    if was.broken_task and not trace.steps:
        return trace.ending  # No agent worked.
    again = await replay(machines, whole_run(spec, trace), was)
    now = again.now
    ending = trace.ending.but(**{key: getattr(now, key) for key in _FROM_THE_CHECK})
    if now.passed is None:
        return ending.but(stop_reason=now.stop_reason, detail=now.detail)
    if again.drift or now.stop_reason != "done":
        return ending.but(stop_reason="checker_error", detail=again.drift or Phrase("replay_differed_at_end"))
    # A broken check hid how the agent stopped.
    return ending.but(stop_reason="done", detail=NOTHING) if was.passed is None else ending


async def _replayed_score(runner: Runner, run_id: str, rubric: Rubric, key: str) -> Score:
    earlier = runner.store.scores(run_id)
    spec, (trace, was) = runner.store.run_spec(run_id), finished_trace(runner.store, run_id)
    if key in earlier and earlier[key].passed is not None:
        return earlier[key]
    ending = await _checked_again(runner.machines, spec.but(task=rubric.task), trace, was)
    if ending.passed is None:
        runner.watcher.say(f"warning: {run_id} ({spec.task.id}) is left unscored: {ending.detail}")
    score = await runner.scorer.score(
        run_id, trace.but(ending=ending), rubric, spec.scaffold, earlier.values()
    )
    return score.but(replayed_check=ending.check)


async def rescore(
    db: str | Path,
    name: str | None = None,
    *,
    config: str | Path | None = None,
    tasks: Sequence[str] = (),
    replay_runs: bool = False,
    outside: bool = False,
    allow_mounts: Sequence[str] = (),
    watcher: Watcher | None = None,
) -> Results:
    """Stores the new scores as a new revision; the old ones stay."""
    watcher = watcher or Watcher()
    with Store(db) as store:
        revision = store.revision(name)
        before, planned = store.results(str(revision)), store.slots(revision)
        experiment = _edited(before.experiment, config, tasks, allow_mounts, replay_runs, watcher)
        rubrics = {task.id: Rubric.of(task, experiment) for task in experiment.tasks}
        runs = [run for run in before.runs if _needs_replay(store, run, rubrics[run.task].task, replay_runs)]
    replayed, edited = {run.id for run in runs}, [rubrics[task].task for task in {run.task for run in runs}]
    for task in edited:
        refuse_outside(task, str(config or experiment.source), outside)
    scaffolds = {scaffold.name: scaffold for scaffold in experiment.scaffolds}

    def renewed(slot: Slot, run_id: str | None) -> Slot:
        rubric = rubrics[slot.task]
        checks: list[object] = [rubric.task.check and rubric.task.check.digest(), rubric.task.protect]
        if rubric.task.same_as_solution and rubric.task.solution:
            checks.append(rubric.task.solution.digest())
        if rubric.task.hidden_files:
            checks.append({path: file.digest() for path, file in rubric.task.hidden_files.items()})
        return slot._replace(rubric=digest(rubric.digest, checks) if run_id in replayed else rubric.digest)

    async def score(runner: Runner, slot: Slot, run_id: str) -> None:
        async with runner.place(rubrics[slot.task].task, experiment.sandbox):
            if run_id in replayed:
                made = await _replayed_score(runner, run_id, rubrics[slot.task], slot.rubric)
            else:
                made = await runner.scorer.stored_score(run_id, rubrics[slot.task], scaffolds[slot.scaffold])
            runner.store.save_score(run_id, slot.rubric, made)

    slots = {renewed(slot, run_id): run_id for slot, run_id in planned.items()}
    async with (
        open_machines(None, watcher) as machines,
        open_runner(db, machines, watcher, experiment.concurrency) as runner,
    ):
        writer, finished = runner.store, zip(slots, before.runs, strict=True)
        await together(score(runner, slot, run.id) for slot, run in finished if run.id and run.score)
        if slots != planned:
            with writer.transaction():
                revision = writer.revise(experiment, list(slots), revision.not_before)
                for slot, run_id in slots.items():
                    if run_id:
                        writer.assign(revision.id, slot, run_id)
        diagnose_experiment(writer, revision)
        after = writer.results(str(revision))
    watcher.say(f"{revision}: {_changes(before, after)}")
    return after


def _changes(before: Results, after: Results) -> str:
    both = zip(before.runs, after.runs, strict=True)
    pairs = [(old.score, new.score) for old, new in both if old.score and new.score]
    moved = sum(old.score != new.score for old, new in pairs)
    flipped = sum(old.passed != new.passed for old, new in pairs)
    return f"{plural(len(pairs), 'run')} scored again; {moved} changed score, {flipped} changed verdict"
