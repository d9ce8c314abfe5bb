"""Finds repeats of a task that disagree, and the likely cause."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from rigsplit.analysis.grid import Grid
from rigsplit.analysis.types import Instability, Run
from rigsplit.core.experiment import SAMPLES
from rigsplit.core.score import Score
from rigsplit.store.browse import Entry

Scored = TypeVar("Scored", Score, Run, Entry)
SCORE_GAP = 0.1  # repeats whose scores lie further apart than this disagree
UNSTABLE_SHARE = 0.1  # a cell is unstable if more than this share of its repeated tasks disagree


def disagreement(repeats: Sequence[Scored]) -> tuple[Scored, Scored] | None:
    """Return the worst and the best of two or more repeats, if they differ in outcome or in score."""
    worst, *_, best = sorted(repeats, key=lambda run: (bool(run.passed), run.score or 0))
    apart = worst.passed != best.passed or (best.score or 0) - (worst.score or 0) > SCORE_GAP + 1e-9
    return (worst, best) if apart else None


def instability(grid: Grid, column: int) -> Instability | None:
    """Describe the cell's disagreeing repeats, or return None if they are few."""
    cell = grid.cells[column]
    sampling = grid.models[cell.model].temperature != 0
    repeated = {row: scores for row, scores in sorted(grid.scores[column].items()) if len(scores) > 1}
    causes = {}
    for row, scores in repeated.items():
        if ends := disagreement(scores):
            causes[grid.tasks[row]] = _cause(*ends, sampling or any(map(_sampled, ends)))
    if len(causes) <= UNSTABLE_SHARE * len(repeated):
        return None
    commonest = Counter(causes.values()).most_common(1)[0][0]
    return Instability(cell.model, cell.scaffold, len(repeated), causes, commonest)


def _sampled(score: Score) -> bool:
    return any(str(notice).startswith(SAMPLES) for notice in score.notices)


def _cause(a: Score, b: Score, sampling: bool) -> str:
    """Name whatever differed first between two runs of a task."""
    model = "sampling" if sampling else "the model itself"
    if a.start_state and b.start_state and a.start_state != b.start_state:
        return "a different starting state"
    if not (a.path or b.path):
        return "unknown"
    for (calls, results), (other_calls, other_results) in zip(a.path, b.path, strict=False):
        if calls != other_calls:
            return model
        if results != other_results:
            return "unstable tool output"
    if "timeout" in (a.stop_reason, b.stop_reason):
        return "the time limit"
    same_work = len(a.path) == len(b.path) and a.stop_reason == b.stop_reason
    return "an unstable check" if same_work and a.passed != b.passed else model
