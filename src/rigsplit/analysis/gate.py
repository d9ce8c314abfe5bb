"""The decision of `rigsplit compare`: whether a candidate cell is worse than a baseline cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rigsplit.analysis.gate_measures import MEASURES, MeasureChange, compare_measures, movement, whole_cost
from rigsplit.analysis.grid import Grid
from rigsplit.analysis.summary import SCHEMA_VERSION, summarize
from rigsplit.analysis.types import Cell, CellName
from rigsplit.analysis.wording import listed, points, span
from rigsplit.core.errors import InputError, Problem
from rigsplit.core.language import plural
from rigsplit.core.score import Results
from rigsplit.stats.estimates import Estimate
from rigsplit.stats.gate import Outcome, decide
from rigsplit.store import Store

_GRAVEST_FIRST: tuple[Outcome, ...] = ("regression", "inconclusive", "within_margin")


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
    outcome: Outcome
    complete: bool  # every task has all its runs scored, on both sides
    headline: str
    warnings: list[str]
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
    pass_rate_outcome: Outcome  # what `outcome` would be with no limit on another measure
    measures: dict[str, MeasureChange]

    @property
    def unmeasured(self) -> list[str]:
        """The measures that have a limit but are not known."""
        return [name for name, one in self.measures.items() if one.limit is not None and one.unknown]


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
            trouble = f"has no cell {cell}" if cell else f"has {plural(len(cells), 'cell')}"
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
    outcome: Outcome = decision.outcome if decision else "inconclusive"
    if broken:
        outcome = "regression"
    elif missing and outcome == "within_margin":
        outcome = "inconclusive"
    measures = compare_measures(baseline, candidate, limits or {})
    outcomes = {outcome, *(one.outcome for one in measures.values())}
    changes = sorted(counts.values(), key=_rate_change)
    warnings = [
        f"{role}: {w}" for role, r in zip(("Baseline", "Candidate"), reports, strict=True) for w in r.warnings
    ]
    found = Gate(
        SCHEMA_VERSION,
        next(one for one in _GRAVEST_FIRST if one in outcomes),
        complete=not missing,
        headline="",
        warnings=_comparability_warnings(baseline, candidate) + warnings,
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
    return replace(found, headline=_headline(found))


def _side(results: Results, cell: Cell) -> Side:
    costs = [whole_cost(run.score) for run in results.runs if run.score and run.passed is not None]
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
        fix = f"the tags are {listed(known, 20)}" if known else "give the tasks `tags`, and run them again"
        raise InputError(Problem(f"--must-pass: no task has the tag {listed(unknown)}", fix=fix))
    return {task.id for task in tasks if set(task.tags) & set(tags)}


def _comparability_warnings(baseline: Results, candidate: Results) -> list[str]:
    def content(results: Results) -> dict[str, str]:
        ignored = ("source", "tags", "category", "difficulty", "checkpoints", "environment")
        return {task.id: task.without_packs().digest(*ignored) for task in results.experiment.tasks}

    warnings, old = [], content(baseline)
    if edited := [id for id, digest in content(candidate).items() if old.get(id, digest) != digest]:
        warnings.append(f"{plural(len(edited), 'task')} changed between the two sides: {listed(edited)}.")
    rules = {task.id: task.checkpoints for task in baseline.experiment.tasks}
    if edited := [
        t.id for t in candidate.experiment.tasks if rules.get(t.id, t.checkpoints) != t.checkpoints
    ]:
        warnings.append(
            f"The checkpoints of {listed(edited)} differ between the two sides, "
            "which can move the score and false successes."
        )
    if baseline.experiment.false_success_below != candidate.experiment.false_success_below:
        warnings.append("The two sides differ in false_success_below, which can move false successes.")
    if len(baseline.harness_versions | candidate.harness_versions) > 1:
        warnings.append(
            "Different versions of rigsplit made these runs, which alone can move the results. "
            "Make the baseline's runs again with this version."
        )
    if reused := {run.id for run in baseline.runs if run.id} & {run.id for run in candidate.runs}:
        warnings.append(
            f"The two sides share {plural(len(reused), 'stored run')}, which cannot show a change; "
            "`rigsplit run --fresh` makes new ones."
        )
    return warnings


def _first_sentence(found: Gate) -> str:
    """Give the outcome together with whatever moved besides the pass rate."""
    shown = dict(found.measures)
    score = shown["score"]
    # Without checkpoints the score is the pass rate, which has a sentence of its own.
    alike = (
        score.difference and found.difference and abs(score.difference.value - found.difference.value) < 1e-9
    )
    if alike and score.outcome != "regression":
        del shown["score"]
    if not (moved := [clause for name, change in shown.items() if (clause := movement(name, change))]):
        return f"Outcome: {found.outcome}."
    if found.outcome == "regression":
        return f"Outcome: regression, and {listed(moved)}."
    return f"Outcome: {found.outcome} on what is gated, but {listed(moved)}."


def _headline(found: Gate) -> str:
    sentences = [_first_sentence(found)]
    if over := [MEASURES[name].title for name, one in found.measures.items() if one.outcome == "regression"]:
        sentences.append(f"Worse than the limit allows: {listed(over)}.")
    for name in found.unmeasured:
        sentences.append(f"Cannot gate on {MEASURES[name].title}: {found.measures[name].unknown}.")
    if found.must_pass_failed:
        sentences.append(f"Tasks that must pass failed: {listed(found.must_pass_failed)}.")
    if found.difference:
        sentences.append(
            f"The pass rate moved by {span(found.difference, ' points', '+')} on {plural(found.tasks, 'task')}. "
            f"On these very tasks, the largest drop not ruled out is {points(found.largest_drop)} points; "
            f"the margin is {points(found.max_drop)}."
        )
        if (
            found.pass_rate_outcome == "regression"
            and found.difference.high >= 0
            and not found.must_pass_failed
        ):
            sentences.append("The drop is beyond chance on them, though other tasks might not show it.")
    if found.missing:
        sentences.append(f"Incomplete: runs are missing or unscored for {listed(found.missing)}.")
    if found.baseline.simulated or found.candidate.simulated:
        sentences.append("(From simulated models.)")
    return " ".join(sentences)
