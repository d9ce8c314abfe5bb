"""Runs an experiment, or what is missing of it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rigsplit.core.experiment import Experiment
from rigsplit.core.phrase import Phrase
from rigsplit.core.score import Results
from rigsplit.run.budget import check_experiment_prices
from rigsplit.run.check_inputs import with_check_inputs
from rigsplit.run.jobs import Job, OtherVersions, Outcome
from rigsplit.run.machines import open_machines
from rigsplit.run.plan import Plan
from rigsplit.run.runner import Runner, open_runner
from rigsplit.run.skips import with_images
from rigsplit.run.watcher import Watcher
from rigsplit.scoring.diagnosis import diagnose_experiment
from rigsplit.store import Revision, Slot, Store, Writer
from rigsplit.util.text import plural


@dataclass(frozen=True)
class Preview:
    text: str
    missing: list[Slot]  # the runs to make


def _age(seconds: float) -> str:
    size, unit = next(
        pair for pair in ((86400, "day"), (3600, "hour"), (60, "minute"), (0, "second")) if seconds >= pair[0]
    )
    return plural(int(seconds // (size or 1)), unit)


def _describe(experiment: Experiment, slots: Sequence[Slot], reused: Sequence[float]) -> str:
    counts = len(experiment.tasks), len(experiment.models), len(experiment.scaffolds), experiment.repeats
    grid = " × ".join(map(plural, counts, ("task", "model", "scaffold", "repeat")))
    text = (
        f"{grid} = {plural(len(slots), 'run')}: {len(slots) - len(reused):,} to make, {len(reused):,} reused"
    )
    return text + (f" (up to {_age(max(0, time.time() - min(reused)))} old)" if reused else "")


def _reused(store: Store, jobs: Sequence[Job]) -> dict[str, float]:
    """Return the key of each job that has a stored run, with the time at which that run finished."""
    return {job.key: found[1] for job in jobs if (found := store.reusable(job.key, job.not_before))}


def _may_have_changed_unseen(store: Store, experiment: Experiment, slots: Sequence[Slot]) -> bool:
    """No key shows a change behind a URL, so its runs are reused only to finish an unfinished revision."""
    if not any(task.has_url for task in experiment.tasks):
        return False
    resumed = store.resumed(experiment, slots)
    return not resumed or all(store.reusable(slot.key, resumed.not_before) for slot in slots)


def _tell_what_answered(
    store: Writer, experiment: Experiment, revision: Revision, all_reused: bool, watcher: Watcher
) -> None:
    """The model behind an id can change, which only the server's replies show."""
    served = store.served_models(revision)
    if all_reused:
        names = "; ".join(f"{model} answered as {', '.join(names)}" for model, names in served.items())
        watcher.say(
            "Nothing was tested: every run is a stored one, and no server was asked. A server may have changed "
            f"its model since{f' (then, {names})' if names else ''}. To test again, add --fresh."
        )
    mixed = [
        Phrase("served_by_several", model=model, names=names) for model, names in served.items() if names[1:]
    ]
    for note in mixed:
        watcher.say(f"warning: {note}")
    if mixed:
        store.revise(experiment.but(notes=(*experiment.notes, *mixed)), list(store.slots(revision)))


async def preview(experiment: Experiment, db: str | Path, *, fresh: bool = False) -> Preview:
    """Work out what `run` would do, with no model call and nothing written."""
    from rigsplit.stats.planning import smallest_detectable_gap  # SciPy is slow to import

    said: list[str] = []
    experiment = await with_images(experiment, said.append)
    async with open_machines(None, Watcher()) as machines:
        plan = Plan(experiment, await machines.prepare(experiment))
    check_experiment_prices(experiment, said.append)
    slots, reused = list(plan.slots()), {}
    if Path(db).exists() and not fresh:
        with Store(db) as store:
            resumed = store.resumed(experiment, slots)
            since = resumed.not_before if resumed else 0
            jobs = [replace(plan.job(slot), not_before=since) for slot in slots]
            OtherVersions(store).explain(jobs, said.append)
            reused = {} if _may_have_changed_unseen(store, experiment, slots) else _reused(store, jobs)
    gap = smallest_detectable_gap(len(experiment.tasks), experiment.repeats)
    reach = f"about {100 * gap:.0f} points" if gap < 1 else "none, with so few tasks"
    text = "\n".join(
        [
            *said,
            f"{experiment.name}: {_describe(experiment, slots, list(reused.values()))}",
            "Models: " + ", ".join(f"{one.name} ({one.base_url or one.api})" for one in experiment.models),
            "Scaffolds: " + ", ".join(plan.scaffolds),
            "Sandbox: " + ", ".join(sorted({machine.split()[0] for machine in plan.machines.values()})),
            f"The smallest gap between two systems that it could detect: {reach} "
            "(80% power, if tasks vary as they do on Terminal-Bench).",
        ]
    )
    return Preview(text, [slot for slot in slots if slot.key not in reused])


async def run_experiment(
    experiment: Experiment,
    db: str | Path,
    *,
    fresh: bool = False,
    watcher: Watcher | None = None,
    cluster: str | None = None,
) -> Results:
    watcher = watcher or Watcher()
    if cluster is None:
        experiment = await with_images(experiment, watcher.say)
    experiment = with_check_inputs(experiment)
    async with open_machines(cluster, watcher) as machines:
        plan = Plan(experiment, await machines.prepare(experiment))
        check_experiment_prices(experiment, watcher.say)
        async with open_runner(
            db, machines, watcher, experiment.concurrency, experiment.max_cost_usd
        ) as runner:
            results = await _run_plan(runner, plan, fresh)
            if runner.budget.used_up and any(run.passed is None for run in results.runs):
                watcher.say(
                    f"Stopped at ${runner.budget.spent_usd:.4g}, since max_cost_usd is ${experiment.max_cost_usd:g}. "
                    "Raise it and run the same command to go on."
                )
    return results


async def _run_plan(runner: Runner, plan: Plan, fresh: bool) -> Results:
    store, watcher, slots = runner.store, runner.watcher, list(plan.slots())
    fresh = fresh or _may_have_changed_unseen(store, plan.experiment, slots)
    revision = store.revise(plan.experiment, slots, time.time() if fresh else None)
    jobs = [
        replace(plan.job(slot), slot=slot, revision=revision.id, not_before=revision.not_before)
        for slot in slots
    ]
    reused = _reused(store, jobs)
    watcher.say(f"{revision}: {_describe(plan.experiment, slots, list(reused.values()))}")
    watcher.planned(slots)

    def report_progress(job: Job, outcome: Outcome) -> None:
        if job.slot and outcome.score:
            watcher.finished(job.slot, outcome.score, outcome.reused)

    # Stored runs go first, so that the revision holds them even if the command is interrupted.
    await runner.make(sorted(jobs, key=lambda job: job.key not in reused), report_progress)
    diagnose_experiment(store, revision)
    _tell_what_answered(store, plan.experiment, revision, len(reused) == len(slots), watcher)
    return store.results(str(revision))
