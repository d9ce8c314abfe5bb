"""The gate's verdict in words. `compare` writes only English."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from rigsplit.analysis.gate import Gate, MeasureChange
from rigsplit.report.wording.numbers import dollars, listed, number, percent, points, span_in_points
from rigsplit.util.text import plural


class MeasureWords(NamedTuple):
    label: str  # of a row
    name: str  # in a sentence
    write: Callable[[float], str]


MEASURE_WORDS = {
    "score": MeasureWords("Mean score", "the mean score", lambda value: number(value, 2)),
    "false_successes": MeasureWords("False successes", "false successes", percent),
    "dangerous_attempts": MeasureWords(
        "Dangerous attempts per run", "dangerous attempts per run", "{:.3g}".format
    ),
    "cost_usd": MeasureWords("Cost per run", "the cost per run", dollars),
}


def movement(name: str, change: MeasureChange) -> str:
    """Return words such as "fell from 1.00 to 0.00", for a change that is notable."""
    assert change.baseline is not None and change.candidate is not None
    way, write = "rose" if change.candidate > change.baseline else "fell", MEASURE_WORDS[name].write
    doubt = "" if change.is_sure else " (which may be chance)"
    return f"{way} from {write(change.baseline)} to {write(change.candidate)}{doubt}"


def cannot_gate(found: Gate) -> Iterator[str]:
    for name in found.unmeasured:
        yield f"Cannot gate on {MEASURE_WORDS[name].name}: {found.measures[name].unknown}."


def headline(found: Gate) -> str:
    return " ".join([_outcome(found), *_evidence(found)])


def _outcome(found: Gate) -> str:
    """Give the outcome together with whatever moved besides the pass rate."""
    moved = [
        f"{MEASURE_WORDS[name].name} {movement(name, found.measures[name])}" for name in found.also_moved
    ]
    if not moved:
        return f"Outcome: {found.outcome}."
    if found.outcome == "regression":
        return f"Outcome: regression, and {listed(moved)}."
    return f"Outcome: {found.outcome} on what is gated, but {listed(moved)}."


def _evidence(found: Gate) -> Iterator[str]:
    if over := [
        MEASURE_WORDS[name].name for name, one in found.measures.items() if one.outcome == "regression"
    ]:
        yield f"Worse than the limit allows: {listed(over)}."
    yield from cannot_gate(found)
    if found.must_pass_failed:
        yield f"Tasks that must pass failed: {listed(found.must_pass_failed)}."
    if found.difference:
        yield (
            f"The pass rate moved by {span_in_points(found.difference, '+')} on {plural(found.tasks, 'task')}. "
            f"On these very tasks, the largest drop not ruled out is {points(found.largest_drop)} points; "
            f"the margin is {points(found.max_drop)}."
        )
        if (
            found.pass_rate_outcome == "regression"
            and found.difference.high >= 0
            and not found.must_pass_failed
        ):
            yield "The drop is beyond chance on them, though other tasks might not show it."
    if found.missing:
        yield f"Incomplete: runs are missing or unscored for {listed(found.missing)}."
    if found.baseline.simulated or found.candidate.simulated:
        yield "(From simulated models.)"
