"""Single runs, told in a line of plain text."""

from collections import Counter

from rigsplit.core.text import brief, plural
from rigsplit.report.types import Run
from rigsplit.report.wording import listed

MOST_CASES = 20


def missed(run: Run, evidence: bool = False) -> str:
    points = (
        f'"{p.label}"' + f" ({brief(p.evidence)})" * (evidence and bool(p.evidence)) for p in run.missed
    )
    return f"Missed {listed(points, 3)}." if run.missed else ""


def why(run: Run) -> str:
    """Of a failure."""
    parts = [f"Ended with {run.stop_reason}." if run.stop_reason != "done" else "", missed(run)]
    if found := run.diagnosis:
        step = f" at step {found.step}" if found.step else ""
        parts.insert(0, f"{found.kind}{step}: {brief(found.evidence, 300).rstrip('.')}.")
    return " ".join(filter(None, parts)) or brief(run.detail or "The check failed.", 300)


def case_lines(cases: list[tuple[Run, str]]) -> list[str]:
    """One line for the repeats that tell the same story. Where some must go, each task keeps its first."""
    groups: dict[tuple[str, str, str], list[Run]] = {}
    for run, story in cases:
        groups.setdefault((run.task, f"{run.model}/{run.scaffold}", story), []).append(run)
    seen = Counter[str]()
    ranked = []
    for key in groups:
        seen[key[0]] += 1
        ranked.append((seen[key[0]], key))
    lines, shown = [], 0
    for task, cell, story in sorted(key for _, key in sorted(ranked)[:MOST_CASES]):
        runs = groups[task, cell, story]
        others = f" and {len(runs) - 1} more" * (len(runs) > 1)
        lines.append(f"{task} in {cell}, run {runs[0].id}{others}: {story}")
        shown += len(runs)
    if shown < len(cases):
        lines.append(f"And {plural(len(cases) - shown, 'more run')}; the JSON report has them all.")
    return lines
