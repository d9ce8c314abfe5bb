"""The whole of `improve`: seal, search, and confirm once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from rigsplit.core.errors import InputError, Problem
from rigsplit.core.experiment import Experiment, Scaffold
from rigsplit.core.frozen import digest
from rigsplit.core.messages import Usage
from rigsplit.core.text import plural
from rigsplit.models.base import Model
from rigsplit.run.budget import check_prices
from rigsplit.run.machines import Machines
from rigsplit.run.plan import Plan
from rigsplit.run.runner import Runner, open_runner
from rigsplit.run.watcher import Watcher
from rigsplit.stats.confirmation import fewest_tasks, level_of, provable_gain, provable_gain_without_noise
from rigsplit.store import Store
from rigsplit.store.searches import Confirmation, Searches
from rigsplit.studies.improve.confirming import Verdict, confirm, confirmation_jobs
from rigsplit.studies.improve.edits import edited
from rigsplit.studies.improve.screening import FEWEST_RUNS
from rigsplit.studies.improve.sealing import Split, split_tasks
from rigsplit.studies.improve.search import Finding, Search
from rigsplit.studies.improve.trials import Allowance, Incomplete, Jobs

_RUNS_FOR_EACH_TASK = 15  # what the search gets by default, counting from 10 to 60 of its tasks
_FEWEST_SEARCH_RUNS = 3 * FEWEST_RUNS


@dataclass(frozen=True)
class Options:
    max_runs: int | None = None  # in all, with the confirmation's
    max_cost_usd: float | None = None  # None: the experiment's limit
    repeats: int = 3  # of each sealed task, on each side


@dataclass(frozen=True)
class Outline:
    """What a search will do. It is known before anything is spent."""

    experiment: Experiment
    split: Split
    repeats: int
    search_runs: int  # at most
    max_cost_usd: float | None
    number: int  # that of a new confirmation on these tasks
    provable_gain: float
    provable_gain_without_noise: float  # for a model that does the same in every repeat
    stored_runs: int  # on which `usual_run` rests
    usual_run: Usage

    @property
    def confirmation_runs(self) -> int:
        return 2 * self.repeats * len(self.split.sealed)


@dataclass
class Result:
    outline: Outline
    finding: Finding = field(default_factory=Finding)
    verdict: Verdict | None = None
    stopped: str = ""  # why it is incomplete
    runs: int = 0  # stored ones too
    cost_usd: float = 0  # of the priced calls

    @property
    def outcome(self) -> Literal["improved", "no_proven_gain", "incomplete"]:
        if self.stopped:
            return "incomplete"
        return "improved" if self.verdict and self.verdict.proved else "no_proven_gain"

    @property
    def scaffold(self) -> Scaffold | None:
        edits = self.finding.candidate
        return edited(self.outline.experiment.scaffolds[0], edits) if edits else None


def outline_of(experiment: Experiment, db: str | Path, options: Options) -> Outline:
    """Return the plan, and write nothing. Raise InputError if it could prove nothing."""
    if not Path(db).exists():
        return _outline(experiment, None, options)
    with Store(db) as store:
        return _outline(experiment, Searches(store), options)


def _outline(experiment: Experiment, memory: Searches | None, options: Options) -> Outline:
    for kind, listed in (("model", experiment.models), ("scaffold", experiment.scaffolds)):
        if len(listed) != 1:
            names = ", ".join(one.name for one in listed)
            raise InputError(
                Problem(
                    f"improve works on one {kind}, and there are {names}", fix=f"choose one with --{kind}"
                )
            )
    if experiment.advisor and experiment.advisor.simulated:
        raise InputError(Problem("a simulated model cannot be the advisor", fix="name a real model, or none"))
    if experiment.scaffolds[0].kind == "outside" and not experiment.advisor:
        message = "an outside agent has no modules to switch, so only an advisor can propose edits for it"
        raise InputError(
            Problem(message, experiment.source or None, fix="add `advisor: MODEL` to the config")
        )
    split = split_tasks(experiment.tasks, memory.placements() if memory else {}, experiment.seed)
    number = memory.next_number(split.sealed) if memory else 1
    _check_enough_tasks(split, 1)
    confirmation_runs = 2 * options.repeats * len(split.sealed)
    search_runs = _RUNS_FOR_EACH_TASK * min(60, max(10, len(split.search)))
    if options.max_runs is not None:
        search_runs = options.max_runs - confirmation_runs
    if search_runs < _FEWEST_SEARCH_RUNS:
        raise InputError(
            Problem(
                f"--max-runs {options.max_runs} is too few: the confirmation alone takes {confirmation_runs:,} runs",
                fix=f"allow at least {confirmation_runs + _FEWEST_SEARCH_RUNS:,}, or lower --repeats",
            )
        )
    ids = [task.id for task in experiment.tasks]
    stored_runs, usual = memory.usual_run(experiment.models[0].name, ids) if memory else (0, Usage())
    return Outline(
        experiment=experiment,
        split=split,
        repeats=options.repeats,
        search_runs=search_runs,
        max_cost_usd=experiment.max_cost_usd if options.max_cost_usd is None else options.max_cost_usd,
        number=number,
        provable_gain=provable_gain(len(split.sealed), options.repeats, level_of(number)),
        provable_gain_without_noise=provable_gain_without_noise(len(split.sealed), level_of(number)),
        stored_runs=stored_runs,
        usual_run=usual,
    )


def _check_enough_tasks(split: Split, number: int) -> None:
    needed = fewest_tasks(level_of(number))
    if len(split.sealed) < needed:
        used = f", after {plural(number - 1, 'earlier confirmation')}" if number > 1 else ""
        raise InputError(
            Problem(
                f"too few tasks to prove anything: {len(split.sealed)} would be sealed, and even a gain on every "
                f"one needs {needed}{used}. Nothing was spent",
                fix=f"give at least {2 * needed} tasks, since half are sealed; about 60 can show a gain of 25 points",
            )
        )
    if len(split.search) < 2:
        message = f"too few tasks to search on: {len(split.search)} would not be sealed. Nothing was spent"
        raise InputError(Problem(message, fix="add tasks that have no tag `sealed` and no sealed family"))


def check_cost_limit(outline: Outline, say: Callable[[str], None]) -> None:
    experiment = outline.experiment
    if outline.max_cost_usd is not None:
        check_prices([*experiment.every_model, *filter(None, [experiment.advisor])], say)
    elif experiment.run_limits.cost_usd is not None:
        check_prices(experiment.every_model, say)


async def improve(
    experiment: Experiment,
    db: str | Path,
    machines: Machines,
    options: Options | None = None,
    *,
    watcher: Watcher | None = None,
    advisor: Model | None = None,
) -> Result:
    """Search and confirm. `machines` makes the runs, and `advisor` takes the place of the experiment's own."""
    options, watcher = options or Options(), watcher or Watcher()
    experiment = experiment.but(repeats=1, advisor=advisor.spec if advisor else experiment.advisor)
    outline = outline_of(experiment, db, options)
    check_cost_limit(outline, watcher.say)
    jobs = Jobs(Plan(experiment, await machines.prepare(experiment)))
    async with open_runner(db, machines, watcher, experiment.concurrency, outline.max_cost_usd) as runner:
        memory = Searches(runner.store)
        with runner.store.transaction():  # Another command may have placed some tasks meanwhile.
            outline = _outline(experiment, memory, options)
            memory.place(outline.split.placements)
        if experiment.advisor and not advisor:
            advisor = runner.asker.model(experiment.advisor)
        return await _Improvement(outline, jobs, runner, advisor).run()


class _Improvement:
    def __init__(self, outline: Outline, jobs: Jobs, runner: Runner, advisor: Model | None) -> None:
        self._outline, self._jobs, self._runner, self._advisor = outline, jobs, runner, advisor
        self._memory, self._result = Searches(runner.store), Result(outline)
        self._allowance = Allowance(runner, outline.search_runs, outline.confirmation_runs)
        # The limits are no part of the key, so that raising one goes on with the same search.
        self._key = digest(jobs.identity_of_tasks(outline.split.search), advisor and advisor.spec.identity())
        self._sealed_key = digest(jobs.identity_of_tasks(outline.split.sealed), outline.repeats)
        self._keys: set[str] = set()

    async def run(self) -> Result:
        result = self._result
        try:
            confirmation = self._earlier_confirmation() or await self._search()
            if confirmation:
                await self._confirm(confirmation)
        except Incomplete as error:
            result.stopped = str(error)
        result.runs, result.cost_usd = self._memory.spent_on(self._keys | self._allowance.outcomes.keys())
        return result

    def _earlier_confirmation(self) -> Confirmation | None:
        """One that was interrupted is finished first. One that is finished is only shown again."""
        limits = self._outline.search_runs, self._outline.max_cost_usd
        earlier = self._memory.confirmations(digest(self._key, self._sealed_key))
        for one in sorted(earlier, key=lambda one: one.verdict is not None):
            finding = Finding.model_validate_json(one.finding)
            if one.verdict is None or finding.limits == limits:
                self._result.finding = finding
                return one
        return None

    async def _search(self) -> Confirmation | None:
        outline = self._outline
        _check_enough_tasks(outline.split, outline.number)
        finding = await Search(
            self._key, self._jobs, self._allowance, outline.split.search, self._advisor
        ).run()
        self._result.finding = finding
        if not finding.candidate:
            return None
        key = digest(self._sealed_key, self._jobs.identity(finding.candidate))
        too_costly = finding.confirmation_usd > self._runner.budget.left_usd
        if too_costly and not self._memory.confirmation(key):
            raise Incomplete(
                f"the confirmation would cost about ${finding.confirmation_usd:.3g}, which is more than is left"
            )
        return self._memory.begin_confirmation(
            key, digest(self._key, self._sealed_key), outline.split.sealed, finding.model_dump_json()
        )

    async def _confirm(self, confirmation: Confirmation) -> None:
        outline, finding = self._outline, self._result.finding
        wanted = confirmation_jobs(
            self._jobs, finding.candidate, outline.split.sealed, outline.repeats, confirmation
        )
        self._keys = {*finding.keys, *(job.key for job in wanted)}
        self._runner.budget.count_runs((key, 0) for key in finding.keys)
        self._result.verdict = await confirm(self._runner, wanted, self._jobs.base.name, confirmation)
