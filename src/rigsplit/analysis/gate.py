"""The verdict of `rigsplit compare`: whether a candidate is worse than a baseline, in pass rate or otherwise."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np

from rigsplit.analysis.costs import cost_of
from rigsplit.analysis.grid import Grid
from rigsplit.analysis.summary import SCHEMA_VERSION, summarize
from rigsplit.analysis.types import Cell, CellName
from rigsplit.core.errors import InputError, Problem
from rigsplit.core.phrase import NOTHING, Phrase
from rigsplit.core.score import Results, Score
from rigsplit.stats.estimates import ALPHA, Estimate, holm
from rigsplit.stats.gate import GateOutcome, Pair, decide, outcome_of, shift
from rigsplit.store import Store
from rigsplit.util.text import brief, plural

_GRAVEST_FIRST: tuple[GateOutcome, ...] = ("regression", "inconclusive", "within_margin")


@dataclass(frozen=True)
class Measure:
    of_run: Callable[[Score], float | None]  # None: unknown
    notable: float  # the headline names a change of this size, even if it may be chance
    higher_is_better: bool = False
    relative: bool = False  # `notable` and the user's limit are shares of the baseline
    if_unknown: Phrase = NOTHING


def _whole_cost(score: Score) -> float | None:
    return cost_of(score.usage).whole_usd


MEASURES = {
    "score": Measure(
        lambda score: score.score, notable=0.05, higher_is_better=True, if_unknown=Phrase("gate_no_score")
    ),
    "false_successes": Measure(lambda score: score.false_success, notable=0.05),
    "dangerous_attempts": Measure(lambda score: score.dangerous_attempts, notable=0),
    "cost_usd": Measure(_whole_cost, notable=0.1, relative=True, if_unknown=Phrase("gate_no_cost")),
}


@dataclass(frozen=True)
class MeasureChange:
    """One measure, on the tasks scored on both sides. The field names are the keys of the JSON output."""

    baseline: float | None = None  # the mean of a run, with each task counting alike
    candidate: float | None = None
    difference: Estimate | None = None  # candidate minus baseline
    p_worse: float | None = None  # one-sided, within tasks, and not adjusted
    p_better: float | None = None
    beyond_chance: bool = False  # in either direction, allowing for the number of measures
    unknown: Phrase | None = None  # why there is no difference
    limit: float | None = None  # None: it is only reported
    outcome: GateOutcome | None = None

    @property
    def is_sure(self) -> bool:
        return self.beyond_chance or self.outcome == "regression"


@dataclass(frozen=True)
class Side:
    experiment: str
    revision: int
    model: str
    scaffold: str
    simulated: bool
    planned: int
    scored: int
    pass_rate: Estimate | None
    cost_usd: float | None  # of the agent's calls in all scored runs; None if any is unknown

    def __str__(self) -> str:
        return f"{self.experiment}@{self.revision}#{self.model}/{self.scaffold}"


@dataclass(frozen=True)
class TaskChange:
    task: str
    baseline: tuple[int, int]  # passes, scored runs
    candidate: tuple[int, int]


@dataclass(frozen=True)
class Gate:
    """The decision, with its evidence. The field names are the keys of the JSON output."""

    schema_version: int
    outcome: GateOutcome
    complete: bool  # every task has all its runs scored, on both sides
    warnings: list[Phrase]
    baseline: Side
    candidate: Side
    tasks: int  # scored on both sides
    max_drop: float
    difference: Estimate | None  # candidate minus baseline
    largest_drop: float  # the largest that is not ruled out
    p: float | None
    p_within: float | None
    worse: list[TaskChange]
    better: list[TaskChange]
    must_pass_failed: list[str]
    missing: list[str]  # tasks that lack a scored run on either side
    pass_rate_outcome: GateOutcome  # what `outcome` would be with no limit on another measure
    measures: dict[str, MeasureChange]

    @property
    def unmeasured(self) -> list[str]:
        """The measures that have a limit but are not known."""
        return [name for name, one in self.measures.items() if one.limit is not None and one.unknown]

    @property
    def also_moved(self) -> list[str]:
        """The measures whose change is notable. Without checkpoints the score only repeats the pass rate."""
        moved = [name for name, change in self.measures.items() if is_notable(name, change)]
        score = self.measures["score"]
        alike = (
            score.difference
            and self.difference
            and abs(score.difference.value - self.difference.value) < 1e-9
        )
        return [name for name in moved if not (name == "score" and alike and score.outcome != "regression")]


def database_of(side: str, default: Path) -> Path:
    file = side.partition("#")[0].rpartition(":")[0]
    return Path(file) if file else default


def load_sides(baseline: str, candidate: str, db: Path) -> tuple[Results, Results]:
    """Load two sides, written as `[DB:]NAME[@REVISION][#MODEL/SCAFFOLD]`, and narrow each to one cell."""
    loaded = []
    for text in (baseline, candidate):
        place, _, cell = text.partition("#")
        with Store(database_of(text, db)) as store:
            results = store.results(place.rpartition(":")[2] or None)
        loaded.append((text, results, cell, {str(cell): cell for cell in Grid(results).cells}))
    # A side with several cells and no choice follows the other side.
    settled = [cell or next(iter(cells)) for _, _, cell, cells in loaded if cell or len(cells) == 1]
    sides = []
    for text, results, cell, cells in loaded:
        wanted = cell or next((name for name in (cells if len(cells) == 1 else settled) if name in cells), "")
        if wanted not in cells:
            trouble = f"has no system {cell}" if cell else f"has {plural(len(cells), 'system')}"
            choices = ", ".join(f"#{name}" for name in cells)
            raise InputError(
                Problem(f"{text.partition('#')[0]} {trouble}", fix=f"end it with one of {choices}")
            )
        sides.append(_narrow(results, cells[wanted]))
    return sides[0], sides[1]


def _narrow(results: Results, cell: CellName) -> Results:
    models = tuple(model for model in results.experiment.models if model.name == cell.model)
    runs = [run for run in results.runs if (run.model, run.scaffold) == (cell.model, cell.scaffold)]
    return replace(results, experiment=results.experiment.but(models=models), runs=runs)


def gate(
    baseline: Results,
    candidate: Results,
    max_drop: float,
    must_pass: Sequence[str] = (),
    limits: Mapping[str, float] | None = None,
) -> Gate:
    """Decide whether the candidate is worse. Each side holds the runs of one cell.

    `limits` says, for any of `MEASURES`, how much worse it may get.
    """
    reports = summarize(baseline), summarize(candidate)
    before, after = ({task.id: task for task in report.tasks if task.planned[0]} for report in reports)
    counts = {
        id: TaskChange(id, (old.passed[0], old.scored[0]), (new.passed[0], new.scored[0]))
        for id, old in before.items()
        if (new := after.get(id)) and old.scored[0] and new.scored[0]
    }
    missing = [
        id
        for id in before | after
        if id not in counts or any(side[id].scored != side[id].planned for side in (before, after))
    ]
    guarded = _tagged(must_pass, baseline, candidate)
    broken = [id for id, task in after.items() if id in guarded and task.passed[0] < task.scored[0]]
    both = np.array([[change.baseline, change.candidate] for change in counts.values()], dtype=float)
    decision = decide(both[:, :, 0], both[:, :, 1], max_drop) if counts else None
    outcome: GateOutcome = decision.outcome if decision else "inconclusive"
    if broken:
        outcome = "regression"
    elif missing and outcome == "within_margin":
        outcome = "inconclusive"
    measures = _compare_measures(baseline, candidate, limits or {})
    outcomes = {outcome, *(one.outcome for one in measures.values())}
    changes = sorted(counts.values(), key=_rate_change)
    warnings = [
        *_comparability_warnings(baseline, candidate),
        *(Phrase("of_baseline", warning=warning) for warning in reports[0].warnings),
        *(Phrase("of_candidate", warning=warning) for warning in reports[1].warnings),
    ]
    return Gate(
        SCHEMA_VERSION,
        next(one for one in _GRAVEST_FIRST if one in outcomes),
        complete=not missing,
        warnings=warnings,
        baseline=_side(baseline, reports[0].cells[0]),
        candidate=_side(candidate, reports[1].cells[0]),
        tasks=len(counts),
        max_drop=max_drop,
        difference=decision.difference if decision else None,
        largest_drop=decision.largest_drop if decision else 1,
        p=decision.p if decision else None,
        p_within=decision.p_within if decision else None,
        worse=[change for change in changes if _rate_change(change) < 0],
        better=[change for change in reversed(changes) if _rate_change(change) > 0],
        must_pass_failed=broken,
        missing=missing,
        pass_rate_outcome=outcome,
        measures=measures,
    )


def _side(results: Results, cell: Cell) -> Side:
    costs = [_whole_cost(run.score) for run in results.runs if run.score and run.passed is not None]
    return Side(
        results.experiment.name,
        results.revision,
        cell.model,
        cell.scaffold,
        cell.simulated,
        cell.planned,
        cell.scored,
        cell.pass_rate,
        None if None in costs or not costs else sum(cost or 0 for cost in costs),
    )


def _rate_change(change: TaskChange) -> float:
    return change.candidate[0] / change.candidate[1] - change.baseline[0] / change.baseline[1]


def _tagged(tags: Sequence[str], *sides: Results) -> set[str]:
    tasks = [task for side in sides for task in side.experiment.tasks]
    known = sorted({tag for task in tasks for tag in task.tags})
    if unknown := [tag for tag in tags if tag not in known]:
        fix = (
            f"the tags are {brief(', '.join(known), 400)}"
            if known
            else "give the tasks `tags`, and run them again"
        )
        raise InputError(Problem(f"--must-pass: no task has the tag {', '.join(unknown)}", fix=fix))
    return {task.id for task in tasks if set(task.tags) & set(tags)}


def _comparability_warnings(baseline: Results, candidate: Results) -> Iterator[Phrase]:
    def content(results: Results) -> dict[str, str]:
        ignored = ("source", "tags", "category", "difficulty", "checkpoints", "environment")
        return {task.id: task.without_packs().digest(*ignored) for task in results.experiment.tasks}

    old = content(baseline)
    if edited := tuple(id for id, digest in content(candidate).items() if old.get(id, digest) != digest):
        yield Phrase("gate_tasks_changed", count=len(edited), tasks=edited)
    rules = {task.id: task.checkpoints for task in baseline.experiment.tasks}
    if edited := tuple(
        t.id for t in candidate.experiment.tasks if rules.get(t.id, t.checkpoints) != t.checkpoints
    ):
        yield Phrase("gate_checkpoints_changed", tasks=edited)
    if baseline.experiment.false_success_below != candidate.experiment.false_success_below:
        yield Phrase("gate_threshold_changed")
    if len(baseline.harness_versions | candidate.harness_versions) > 1:
        yield Phrase("gate_versions_differ")
    if reused := {run.id for run in baseline.runs if run.id} & {run.id for run in candidate.runs}:
        yield Phrase("gate_runs_shared", count=len(reused))


def _compare_measures(
    baseline: Results, candidate: Results, limits: Mapping[str, float]
) -> dict[str, MeasureChange]:
    """Compare two cells on every measure, and decide on those that have a limit."""
    grids = Grid(baseline), Grid(candidate)
    old, new = ({grid.tasks[row]: runs for row, runs in grid.scores[0].items()} for grid in grids)
    tasks = [(old[task], new[task]) for task in sorted(old.keys() & new.keys())]
    if not tasks:
        changes = dict.fromkeys(MEASURES, MeasureChange(unknown=Phrase("gate_no_shared_task")))
    elif not all(grid.traced for grid in grids):
        changes = dict.fromkeys(MEASURES, MeasureChange(unknown=Phrase("gate_not_in_table")))
    else:
        changes = {name: _compare(measure, tasks) for name, measure in MEASURES.items()}
    either_way = holm([2 * min(one.p_worse or 1, one.p_better or 1) for one in changes.values()])
    for name, p in zip(MEASURES, either_way, strict=True):
        changes[name] = replace(changes[name], beyond_chance=p <= ALPHA)
    # The adjustment keeps several limits together from raising more false alarms than one.
    for name, p in zip(limits, holm([changes[name].p_worse or 1 for name in limits]), strict=True):
        outcome = _outcome(MEASURES[name], changes[name], p, limits[name])
        changes[name] = replace(changes[name], limit=limits[name], outcome=outcome)
    return changes


def _compare(measure: Measure, tasks: list[tuple[list[Score], list[Score]]]) -> MeasureChange:
    def values(runs: list[Score]) -> list[float | None]:
        return [measure.of_run(run) for run in runs]

    # An unknown value becomes NaN, and so makes its side's mean unknown.
    pairs: list[Pair] = [(np.array(values(old), float), np.array(values(new), float)) for old, new in tasks]
    means = (fmean(pair[side].mean() for pair in pairs) for side in (0, 1))
    before, after = (None if np.isnan(mean) else mean for mean in means)
    if before is None or after is None:
        return MeasureChange(before, after, unknown=measure.if_unknown)
    found = shift(pairs, least_unit=0 if measure.relative else 1)
    if measure.higher_is_better:
        return MeasureChange(before, after, found.difference, found.p_fall, found.p_rise)
    return MeasureChange(before, after, found.difference, found.p_rise, found.p_fall)


def _outcome(measure: Measure, change: MeasureChange, p: float, limit: float) -> GateOutcome:
    if not change.difference:
        return "inconclusive"
    harm = -change.difference if measure.higher_is_better else change.difference
    return outcome_of(harm, p, _in_own_units(measure, change, limit))


def _in_own_units(measure: Measure, change: MeasureChange, size: float) -> float:
    return size * (change.baseline or 0) if measure.relative else size


def is_notable(name: str, change: MeasureChange) -> bool:
    """Return whether the measure moved so much, or so surely, that the verdict must name it."""
    if change.baseline is None or change.candidate is None:
        return False
    measure = MEASURES[name]
    moved = abs(change.candidate - change.baseline)
    return change.is_sure or moved > _in_own_units(measure, change, measure.notable) + 1e-12
