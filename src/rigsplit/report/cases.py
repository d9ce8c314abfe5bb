"""Single runs, told briefly in plain text."""

from collections import Counter
from collections.abc import Callable, Sequence

from rigsplit.analysis.types import Run
from rigsplit.core.language import term, tr
from rigsplit.core.retelling import retold
from rigsplit.core.text import brief
from rigsplit.report.evidence import without_patterns

Story = tuple[tuple[str, str], ...]  # claims, each with its evidence or ""
MOST_MISSED = 3


def story(run: Run) -> Story:
    """Tell why a run failed, has no score, or is a doubtful pass."""
    if run.passed is None and not (run.diagnosis and run.diagnosis.basis == "advisor"):
        return ((term(run.stop_reason or "not run"), brief(retold(run.detail), 300)),)
    claims = []
    if not run.passed:
        found = run.diagnosis
        claim = term(found.kind if found else "failed")
        if found and found.step:
            claim += tr(" at step {step}", step=found.step)
        if found and found.origin_step:
            claim += tr(", from step {origin_step}", origin_step=found.origin_step)
        if run.stop_reason not in ("done", "no_outcome", None):
            claim += tr(", ended with {stop_reason}", stop_reason=term(run.stop_reason))
        claims.append((claim, brief(retold(found.evidence if found else run.detail), 300)))
    claims += [
        (tr('missed "{label}"', label=point.label), brief(retold(without_patterns(str(point.evidence)))))
        for point in run.missed[:MOST_MISSED]
    ]
    if len(run.missed) > MOST_MISSED:
        claims.append((tr("missed {count} more", count=len(run.missed) - MOST_MISSED), ""))
    return tuple(claims)


def mark_story(run: Run) -> Story:
    return ((tr("a {problem} problem", problem=term(run.mark.problem)), run.mark.note),) if run.mark else ()


def cases(runs: Sequence[Run], tell: Callable[[Run], Story], most: int) -> list[tuple[Story, list[Run]]]:
    """Group the repeats that tell one story. Keep at most `most` groups, spread over tasks and cells."""
    groups: dict[tuple[str, str, str, Story], list[Run]] = {}
    for run in runs:
        groups.setdefault((run.task, run.model, run.scaffold, tell(run)), []).append(run)
    kept: list[tuple[Story, list[Run]]] = []
    tasks, cells = Counter[str](), Counter[tuple[str, str]]()
    while groups and len(kept) < most:
        key = min(groups, key=lambda key: (tasks[key[0]], cells[key[1], key[2]]))
        tasks[key[0]] += 1
        cells[key[1], key[2]] += 1
        kept.append((key[3], groups.pop(key)))
    return sorted(kept, key=lambda case: case[1][0].task)
