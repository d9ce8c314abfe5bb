"""`why`, for one failed run or all of an experiment's: what to fork, the plan and the budget."""

import random
from dataclasses import dataclass, field
from pathlib import Path

from rigsplit.core.errors import InputError, Problem
from rigsplit.core.experiment import Experiment
from rigsplit.core.messages import Usage
from rigsplit.run.budget import check_prices
from rigsplit.run.machines import open_machines
from rigsplit.run.runner import open_runner
from rigsplit.run.watcher import Watcher
from rigsplit.store import Store, StoredRun
from rigsplit.store.browse import as_planned
from rigsplit.studies.replay import finished_trace, refuse_imported, refuse_outside
from rigsplit.studies.why.conclusion import Why, save_conclusion
from rigsplit.studies.why.forks import FailedRun
from rigsplit.studies.why.search import SCREEN, investigate
from rigsplit.studies.why.variants import Candidates, Edits, description_label, start_step
from rigsplit.util.text import plural

FORKS_PER_FAILURE = 150


@dataclass(frozen=True)
class Options:
    repeats: int = 8  # forks on each side of the confirmation
    max_forks: int | None = None  # in all; by default FORKS_PER_FAILURE for each failure
    max_cost_usd: float | None = None  # by default the experiment's
    concurrency: int | None = None
    outside: bool = False
    cluster: str | None = None
    edits: Edits = field(default_factory=Edits)


@dataclass(frozen=True)
class Inquiry:
    """The failures to look into, and what is then found."""

    failures: list[FailedRun]
    options: Options
    skipped: dict[str, str] = field(default_factory=dict)  # why, by run
    answers: list[Why] = field(default_factory=list)

    @property
    def max_forks(self) -> int:
        return self.options.max_forks or sum(
            max(FORKS_PER_FAILURE, 3 * self.fewest(one)) for one in self.failures
        )

    @property
    def max_cost_usd(self) -> float | None:
        limit = self.options.max_cost_usd
        return self.failures[0].experiment.max_cost_usd if limit is None and self.failures else limit

    def fewest(self, failed: FailedRun) -> int:
        """Forks for one screening and one confirmation."""
        return SCREEN * 2 * len(failed.variants) + 2 * self.options.repeats

    def plan(self) -> dict[str, object]:
        runs = [
            {
                "run_id": failed.run.id,
                "task": failed.run.task,
                "simulated": failed.spec.model.simulated,
                "outside_agent": failed.spec.scaffold.kind == "outside",
                "step": failed.suspect_step,
                "changes": [str(variant.label) for variant in failed.variants if variant.cause],
                "not_tried": failed.not_tried,
            }
            for failed in self.failures
        ]
        usage = sum((failed.ending.usage for failed in self.failures), Usage())
        return {
            "runs": runs,
            "skipped": self.skipped,
            "screening_forks": SCREEN,
            "confirmation_forks": self.options.repeats,
            "max_forks": self.max_forks,
            "max_cost_usd": self.max_cost_usd,
            "run_cost_usd": usage.cost_usd / len(runs) if runs and usage.cost_usd is not None else None,
            "run_known_cost_usd": usage.known_cost_usd / len(runs) if runs else None,
            "run_unpriced": usage.unpriced,
        }


def _passed_by(store: Store, task: str) -> str | None:
    rows = store.query(
        """SELECT id FROM attempts a JOIN scores s ON s.run_id = id AND s.rubric = a.rubric
        WHERE task = ? AND json_extract(s.json, '$.passed') ORDER BY parent IS NOT NULL, started DESC LIMIT 1""",
        task,
    )
    return str(rows[0][0]) if rows else None


def _failed_run(store: Store, run: StoredRun, experiment: Experiment, options: Options) -> FailedRun:
    # The experiment's own task has the check that the verdict rests on, if that was edited since.
    task = next(task for task in experiment.tasks if task.id == run.task)
    refuse_imported(task)
    trace, ending = finished_trace(store, run.id)
    if run.score is None or run.score.passed is None:
        reason = run.score.stop_reason if run.score else ending.stop_reason
        raise InputError(Problem(f"the run is unscored ({reason}), not failed", fix="run it again"))
    if run.score.passed:
        raise InputError(f"run {run.id} passed, so there is no failure to explain")
    refuse_outside(task, experiment.source, options.outside)
    spec = store.run_spec(run.id)
    # Where the model's key and price are, or what it is called, may have changed since.
    model = next((one for one in experiment.models if one.name == run.model), spec.model)
    start = start_step(run.score.diagnosis, trace)
    found = Candidates(spec.but(task=task, model=model), trace, start, experiment, options.edits)
    passed_by = _passed_by(store, task.id)
    return FailedRun(run, experiment, spec, trace, ending, start, found.variants, found.skipped, passed_by)


def one_run(db: str | Path, run_id: str, options: Options, name: str | None = None) -> Inquiry:
    """The other models and scaffolds are those of the newest experiment that holds the run."""
    with Store(db) as store:
        attempt = store.attempt(run_id)
        if attempt.parent:
            raise InputError(Problem(f"run {attempt.id} is itself a fork", fix=f"ask about {attempt.parent}"))
        revisions = [store.revision(name)] if name else reversed(store.revisions())
        if holder := next((one for one in revisions if attempt.id in store.slots(one).values()), None):
            attempt, experiment = as_planned(store, holder, attempt), store.experiment(holder.id)
        elif name:
            raise InputError(f"run {attempt.id} is not one of the runs of {name}")
        else:  # chosen adaptively, or an earlier attempt
            spec = store.run_spec(attempt.id)
            experiment = Experiment(
                name="", tasks=(spec.task,), models=(spec.model,), scaffolds=(spec.scaffold,)
            )
        return _checked(Inquiry([_failed_run(store, attempt, experiment, options)], options))


def all_failures(db: str | Path, name: str | None, options: Options) -> Inquiry:
    inquiry = Inquiry([], options)
    with Store(db) as store:
        revision = store.revision(name)
        results = store.results(str(revision))
        for run in results.runs:
            if run.id and run.passed is False:
                attempt = as_planned(store, revision, store.attempt(run.id))
                try:
                    inquiry.failures.append(_failed_run(store, attempt, results.experiment, options))
                except InputError as error:
                    inquiry.skipped[run.id] = " ".join(str(error).split())
    random.Random(0).shuffle(inquiry.failures)  # so that a budget which runs out leaves a fair sample
    return _checked(inquiry)


def _checked(inquiry: Inquiry) -> Inquiry:
    """Refuse a description that no run can use, and a budget too small for an answer."""
    for name in inquiry.options.edits.tool_descriptions:
        reasons = [failed.not_tried.get(str(description_label(name))) for failed in inquiry.failures]
        if reasons and all(reasons):
            raise InputError(f"--tool-description {name}: {reasons[0]}")
    if inquiry.failures and inquiry.max_forks < (fewest := inquiry.fewest(inquiry.failures[0])):
        message = f"{plural(inquiry.max_forks, 'fork')} cannot screen the changes and confirm one"
        raise InputError(Problem(message, fix=f"give --max-forks {fewest} or more"))
    return inquiry


async def answer(db: str | Path, inquiry: Inquiry, watcher: Watcher | None = None) -> Inquiry:
    """Fill in `answers`, one failure after another."""
    watcher, options, forks_left = watcher or Watcher(), inquiry.options, inquiry.max_forks
    if not inquiry.failures:
        return inquiry
    specs = [variant.spec for failed in inquiry.failures for variant in failed.variants]
    if inquiry.max_cost_usd is not None or any(spec.limits.cost_usd is not None for spec in specs):
        check_prices([model for spec in specs for model in spec.models], watcher.say)
    concurrency = options.concurrency or inquiry.failures[0].experiment.concurrency
    async with (
        open_machines(options.cluster, watcher) as machines,
        open_runner(db, machines, watcher, concurrency, inquiry.max_cost_usd) as runner,
    ):
        for number, failed in enumerate(inquiry.failures, 1):
            if number > 1 and (runner.budget.used_up or forks_left < inquiry.fewest(failed)):
                inquiry.skipped[failed.run.id] = "the budget was used up"
                continue
            watcher.say(f"[{number}/{len(inquiry.failures)}] Forking {failed.run.id} ({failed.run.task})")
            try:
                inquiry.answers.append(await investigate(runner, failed, options.repeats, forks_left))
            except InputError as error:
                if len(inquiry.failures) == 1:
                    raise
                inquiry.skipped[failed.run.id] = " ".join(str(error).split())
            else:
                forks_left -= inquiry.answers[-1].forks
                save_conclusion(runner.store, inquiry.answers[-1])
    return inquiry
