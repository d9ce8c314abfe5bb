"""What a reader must know before trusting the numbers."""

from collections import Counter
from collections.abc import Iterator

from rigsplit.analysis.grid import Grid
from rigsplit.analysis.types import Report, Run
from rigsplit.analysis.wording import counted, listed, percent
from rigsplit.core.language import plural, tr
from rigsplit.core.phrase import Phrase
from rigsplit.core.retelling import retold
from rigsplit.core.score import Results
from rigsplit.core.task import DRAFT_TAG
from rigsplit.core.text import brief
from rigsplit.sandbox import isolates

LIMITS = ("max_turns", "timeout", "budget", "resource_limit")
LIMITS_SHARE = 0.1  # limits get a warning if they end more than this share of a cell's failures


def warnings(report: Report, results: Results, grid: Grid) -> list[str]:
    return [
        *_suspect_checks(report),
        *(brief(warning, 700) for warning in results.experiment.task_warnings),
        *_unconfirmed(results),
        *_no_model_call(results),
        *_notices(results),
        *_load(results),
        *_incomplete(report),
        *_not_judged(results),
        *_limits(report),
        *_unlike_cells(report, grid),
        *_settings(results),
    ]


def _suspect_checks(report: Report) -> Iterator[str]:
    by_line: dict[str, list[Run]] = {}
    for run in report.runs:
        if run.suspect_check:
            by_line.setdefault(brief(run.suspect_check), []).append(run)
    groups = list(by_line.items())
    for line, runs in groups[:5]:
        yield (
            tr(
                'Suspect check in {tasks}: {runs}, such as {id}, failed with "{line}". The check may '
                "lack a program or module.",
                tasks=listed(dict.fromkeys(run.task for run in runs)),
                runs=plural(len(runs), "run"),
                id=runs[0].id,
                line=line,
            )
        )
    if more := dict.fromkeys(run.task for _, runs in groups[5:] for run in runs):
        yield tr("More suspect checks in {more}.", more=listed(more))


def _unconfirmed(results: Results) -> Iterator[str]:
    if names := [task.id for task in results.experiment.tasks if DRAFT_TAG in task.tags]:
        yield (
            tr(
                "Nobody has confirmed the drafted checkpoints of {names}. Read them, and then remove the tag "
                "`{draft_tag}`.",
                names=listed(names),
                draft_tag=DRAFT_TAG,
            )
        )


def _no_model_call(results: Results) -> Iterator[str]:
    outside = {scaffold.name for scaffold in results.experiment.scaffolds if scaffold.kind != "loop"}
    traced = {task.id for task in results.experiment.tasks if task.runnable}
    silent = Counter(
        run.scaffold
        for run in results.runs
        if run.scaffold in outside
        and run.task in traced
        and run.score
        and run.passed is not None
        and not run.score.turns
    )
    if silent:
        yield (
            tr(
                "Some runs never called the model, so they say nothing of it: {silent}. See that the agent "
                "starts, and uses OPENAI_BASE_URL or ANTHROPIC_BASE_URL.",
                silent=tr(", ").join(f"{name} ({count:,})" for name, count in silent.items()),
            )
        )


def _notices(results: Results) -> Iterator[str]:
    cells_by_notice: dict[Phrase, list[str]] = {}
    for run in results.runs:
        for notice in run.score.notices if run.score else ():
            cells_by_notice.setdefault(notice, []).append(f"{run.model}/{run.scaffold}")
    for notice, cells in cells_by_notice.items():
        yield tr(
            "In {runs} of {cells}, {notice}.",
            runs=plural(len(cells), "run"),
            cells=listed(dict.fromkeys(cells)),
            notice=brief(retold(notice), 400),
        )


def _load(results: Results) -> Iterator[str]:
    if replayed := sum(run.score.load_replays > 0 for run in results.runs if run.score):
        yield (
            tr(
                "{runs} met a time limit while the machine was overloaded, so the same replies were replayed "
                "with less load. A lower `concurrency` avoids that.",
                runs=plural(replayed, "run"),
            )
        )


def _incomplete(report: Report) -> Iterator[str]:
    no_outcome = sum(run.stop_reason == "no_outcome" for run in report.runs)
    if no_outcome == report.planned > 0:
        yield tr(
            "The logs do not say which runs passed, so there is no pass rate. The runs can be read and marked."
        )
    elif report.scored < report.planned:
        absent = "not run" if report.traced else "blank"
        reasons = Counter(run.stop_reason or absent for run in report.runs if run.passed is None)
        bounds = (
            tr(
                "{low} to {high} for {cell}",
                low=percent(cell.bounds[0]),
                high=percent(cell.bounds[1]),
                cell=cell,
            )
            for cell in report.cells
            if cell.scored < cell.planned
        )
        yield (
            tr(
                "Incomplete: {scored:,} of {planned_runs} scored; the rest: {reasons}. With them, the pass "
                "rate could be {bounds}.",
                scored=report.scored,
                planned_runs=plural(report.planned, "planned run"),
                reasons=counted(reasons),
                bounds=listed(bounds, 3),
            )
        )
    if (split := report.attribution) and not report.ablation_of:
        if split.cells_left_out:
            yield tr(
                "The verdict uses the largest complete block, and leaves out {cells_left_out}.",
                cells_left_out=listed(split.cells_left_out),
            )
        if left_out := split.tasks_left_out:
            yield (
                tr(
                    "The verdict leaves out {tasks} without a score in every cell: {left_out}.",
                    tasks=plural(len(left_out), "task"),
                    left_out=listed(left_out),
                )
            )
    by_cell = zip(*(task.scored for task in report.tasks), strict=True)
    task_sets = {tuple(count > 0 for count in scored) for scored in by_cell if any(scored)}
    if len(task_sets) > 1:
        yield tr(
            "Cells were scored on different tasks: compare them by the paired differences, not by pass rates."
        )


def _not_judged(results: Results) -> Iterator[str]:
    points = [
        (run.task, point)
        for run in results.runs
        if run.score and run.passed is not None
        for point in run.score.checkpoints
        if point.held is None
    ]
    if points:
        names = dict.fromkeys(
            tr('"{label}" in {task}', label=brief(point.label, 60), task=task) for task, point in points
        )
        reasons = Counter(brief(retold(point.evidence), 80).rstrip(".") for _, point in points)
        yield (
            tr(
                "{checkpoints} not judged, so the other weights are scaled up: {names}. Why: {reasons}.",
                checkpoints=plural(len(names), "checkpoint"),
                names=listed(names, 3),
                reasons=listed([reason for reason, _ in reasons.most_common()], 2),
            )
        )


def _limits(report: Report) -> Iterator[str]:
    failures: dict[tuple[str, str], Counter[str]] = {}
    for run in report.runs:
        if run.passed is False and run.stop_reason in LIMITS:
            failures.setdefault((run.model, run.scaffold), Counter())[run.stop_reason] += 1
    shares, reasons = [], Counter[str]()
    for cell in report.cells:
        limits, failed = failures.get((cell.model, cell.scaffold), Counter()), cell.scored - cell.passed
        if limits.total() > LIMITS_SHARE * failed:
            shares.append(
                tr(
                    "{total:,} of {failures} in {cell}",
                    total=limits.total(),
                    failures=plural(failed, "failure"),
                    cell=cell,
                )
            )
            reasons += limits
    if shares:
        yield tr(
            "Limits ended {shares}: {reasons}. Higher limits may change the result.",
            shares=listed(shares),
            reasons=counted(reasons),
        )


def _unlike_cells(report: Report, grid: Grid) -> Iterator[str]:
    outside = dict.fromkeys(cell.scaffold for cell in report.cells if cell.own_tools)
    if not all(grid.same_tools(0, column) for column in range(len(grid.cells))):
        yield (
            tr(
                "Different tools: outside agents ({outside}) bring their own, so a gap may come from the tools.",
                outside=listed(outside),
            )
        )
    if unlike := [
        tr("{a} against {b}", a=pair.a, b=pair.b) for pair in report.comparisons if not pair.same_checkpoints
    ]:
        yield (
            tr(
                "Mean scores rest on different checkpoints in {unlike}. The paired score differences use "
                "only those judged in both cells.",
                unlike=listed(unlike, 3),
            )
        )


def _temperature(value: float | None) -> str:
    return tr("no temperature sent") if value is None else tr("temperature {value:g}", value=value)


def _settings(results: Results) -> Iterator[str]:
    sampled = [
        f"{model.name} ({_temperature(model.temperature)})"
        for model in results.experiment.models
        if model.temperature != 0 and not (model.api == "imported" and model.temperature is None)
    ]
    if sampled:
        yield tr("Sampling is on for {sampled}, so repeats differ by chance.", sampled=listed(sampled))
    if not isolates(results.experiment.sandbox):
        yield tr(
            "The local sandbox gave no isolation: agents could reach the host, the checks and each other."
        )
