"""Scores stored runs again under edited checkpoints, or replays them under an edited check."""

import asyncio
from pathlib import Path

from rigsplit.core.errors import InputError, Problem
from rigsplit.core.experiment import Experiment
from rigsplit.core.frozen import digest
from rigsplit.core.score import Results, Score
from rigsplit.core.task import Task
from rigsplit.core.text import plural
from rigsplit.core.trace import Trace
from rigsplit.experiment.plan import METADATA_KEYS
from rigsplit.experiment.session import Session, Watcher, together
from rigsplit.experiment.stage import play
from rigsplit.experiment.worker import replay
from rigsplit.formats.config import load_experiment
from rigsplit.scoring.score import SCORING_KEYS, Rubric
from rigsplit.store import Slot, Store, Writer

_CHECK_KEYS = ("check", "protect")


def _edited(
    old: Experiment, config: str | Path | None, tasks: list[str], with_checks: bool, watcher: Watcher
) -> Experiment:
    """The stored experiment, with what its files now say about scoring."""
    sources = [f"builtin:{task.id}" if task.source == "builtin" else task.source for task in old.tasks]
    config = config or (old.source if old.source and Path(old.source).exists() else None)
    new = load_experiment(config, tasks=tasks or list(dict.fromkeys(sources)), need_models=False)
    current = {task.id: task for task in new.tasks}
    keys = (*SCORING_KEYS, *METADATA_KEYS, *(_CHECK_KEYS if with_checks else ()))

    def update(task: Task) -> Task:
        now = current.get(task.id, task)
        if not with_checks and any(getattr(now, key) != getattr(task, key) for key in _CHECK_KEYS):
            watcher.say(f"warning: the check of {task.id} has changed; `rescore --replay` applies it")
        if (now.description, now.files, now.setup) != (task.description, task.files, task.setup):
            watcher.say(
                f"warning: {task.id} itself has changed; its runs were made with the old text and files"
            )
        return task.but(**{key: getattr(now, key) for key in keys})

    settings = {"judge": new.judge, "false_success_below": new.false_success_below} if config else {}
    return old.but(tasks=tuple(map(update, old.tasks)), **settings)


def reaches_outside(task: Task) -> bool:
    return task.environment.network or bool(task.environment.forward)


async def _replayed_score(session: Session, run_id: str, rubric: Rubric) -> Score:
    """Unscored where the replay drifted, since the check would then judge some other run."""
    store = session.store
    spec, trace = store.run_spec(run_id), store.trace(run_id)
    assert trace.ending
    again = await play(spec.but(task=rubric.task, replayed=trace.steps), [replay])
    evidence = {name: getattr(again, name) for name in ("check", "checkpoint_checks", "changed", "violated")}
    if trace.ending.stop_reason == "checker_error":  # the old check was broken, and hid how the agent stopped
        evidence |= {"stop_reason": "done", "detail": ""}
    if again.passed is None:
        evidence |= {"stop_reason": again.stop_reason, "detail": again.detail}
    elif again.drifted_at or again.start_state != trace.ending.start_state:
        where = f"step {again.drifted_at}" if again.drifted_at else "its starting state"
        session.watcher.say(
            f"warning: the replay of {run_id} differed at {where}, so the run is left unscored"
        )
        evidence |= {"stop_reason": "checker_error", "detail": f"the replay differed at {where}"}
    redone = Trace(steps=trace.steps, ending=trace.ending.but(**evidence))
    score = await session.score(run_id, redone, rubric, spec.scaffold, store.scores(run_id).values())
    return score.but(replayed_check=again.check)


def _checks(task: Task) -> str:
    return digest(
        [script.digest() for script in (task.check, *task.checkpoint_scripts) if script], task.protect
    )


async def rescore(
    db: str | Path,
    name: str | None = None,
    *,
    config: str | Path | None = None,
    tasks: list[str] | None = None,
    replay_runs: bool = False,
    outside: bool = False,
    watcher: Watcher | None = None,
) -> Results:
    """Stores the new scores as a new revision; the old ones stay."""
    watcher = watcher or Watcher()
    with Store(db) as store:
        revision = store.revision(name)
        before, planned = store.results(str(revision)), store.slots(revision)
    experiment = _edited(before.experiment, config, tasks or [], replay_runs, watcher)
    rubrics = {task.id: Rubric.of(task, experiment) for task in experiment.tasks}
    scaffolds = {scaffold.name: scaffold for scaffold in experiment.scaffolds}
    places = asyncio.Semaphore(
        1 if any(task.exclusive for task in experiment.tasks) else experiment.concurrency
    )
    slots: dict[Slot, Slot] = {}

    async def score(session: Session, slot: Slot, old: Score | None) -> None:
        run_id, rubric = planned[slot], rubrics[slot.task]
        slots[slot] = slot._replace(rubric=rubric.digest)
        if run_id is None or old is None:
            return
        # A run that was once judged on a replay is never moved back to its outdated check.
        if (replay_runs or old.replayed_check) and _checks(session.store.run_spec(run_id).task) != _checks(
            rubric.task
        ):
            slots[slot] = slot._replace(rubric=digest(rubric.digest, _checks(rubric.task)))
            if reaches_outside(rubric.task) and not outside:
                raise InputError(
                    Problem(
                        f"replaying {slot.task} would repeat its calls to outside services",
                        fix="add --outside",
                    )
                )
            async with places:
                if old.passed is not None or old.replayed_check or old.stop_reason == "checker_error":
                    old = await _replayed_score(session, run_id, rubric)
                session.store.save_score(run_id, slots[slot].rubric, old)
        else:
            async with places:
                await session.stored_score(run_id, rubric, scaffolds[slot.scaffold])

    with Writer(db) as writer:
        async with Session(writer, watcher) as session:
            await together(
                score(session, slot, run.score) for slot, run in zip(planned, before.runs, strict=True)
            )
        with writer.transaction():
            unchanged = all(old == new for old, new in slots.items())
            revision = (
                revision
                if unchanged
                else writer.revise(experiment, [slots[slot] for slot in planned], revision.not_before)
            )
            for slot, run_id in planned.items():
                if run_id:
                    writer.assign(revision, slot, run_id)
        after = writer.results(str(revision))
    pairs = [
        (old.score, new.score)
        for old, new in zip(before.runs, after.runs, strict=True)
        if old.score and new.score
    ]
    moved, flipped = (
        sum(old.score != new.score for old, new in pairs),
        sum(old.passed != new.passed for old, new in pairs),
    )
    watcher.say(
        f"{revision}: {plural(len(pairs), 'run')} scored again; {moved} changed score, {flipped} changed verdict"
    )
    return after
