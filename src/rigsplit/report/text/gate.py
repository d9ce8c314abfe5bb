"""The gate's verdict in English: as a headline, as Markdown, and as a short comment for a pull request."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from rigsplit.analysis.gate import MEASURES, Gate, MeasureChange, Side, TaskChange, is_notable
from rigsplit.report.text.markup import bullets, heading, paragraph, table
from rigsplit.report.wording.numbers import (
    SIMULATED,
    dollars,
    listed,
    number,
    p_value,
    percent,
    points,
    rate,
    span_in_points,
)
from rigsplit.report.wording.phrases import worded
from rigsplit.util.text import brief, plural, printable

MOST_TASKS = 10  # in each list
MOST_WARNINGS = 10
_LONGEST_COMMAND = 4000  # characters, in a comment
_TITLES = {
    "regression": "❌ rigsplit: this change makes the agent worse",
    "within_margin": "✅ rigsplit: no change for the worse beyond the limits",
    "inconclusive": "⚠️ rigsplit: these runs cannot tell whether this change is safe",
    "unchanged": "➖ rigsplit: nothing was tested, since no run was made again",
}
_UNCHANGED = (
    "Both sides are the same stored runs, since nothing that rigsplit can see has changed. "
    "To test a change that it cannot see, give `rigsplit run --fresh` for the candidate."
)


class _MeasureWords(NamedTuple):
    label: str  # of a row
    name: str  # in a sentence
    write: Callable[[float], str]


_MEASURE_WORDS = {
    "score": _MeasureWords("Mean score", "the mean score", lambda value: number(value, 2)),
    "false_successes": _MeasureWords("False successes", "false successes", percent),
    "dangerous_attempts": _MeasureWords(
        "Dangerous attempts per run", "dangerous attempts per run", "{:.3g}".format
    ),
    "cost_usd": _MeasureWords("Cost per run", "the cost per run", dollars),
}


def _movement(name: str, change: MeasureChange) -> str:
    """Return words such as "fell from 1.00 to 0.00", for a change that is notable."""
    assert change.baseline is not None and change.candidate is not None
    way, write = "rose" if change.candidate > change.baseline else "fell", _MEASURE_WORDS[name].write
    doubt = "" if change.is_sure else " (which may be chance)"
    return f"{way} from {write(change.baseline)} to {write(change.candidate)}{doubt}"


def _cannot_gate(found: Gate) -> Iterator[str]:
    for name in found.unmeasured:
        yield f"Cannot gate on {_MEASURE_WORDS[name].name}: {found.measures[name].unknown}."


def headline(found: Gate) -> str:
    if found.outcome == "unchanged":
        return f"Outcome: unchanged. {_UNCHANGED}"
    return " ".join([_outcome(found), *_evidence(found)])


def _outcome(found: Gate) -> str:
    """Give the outcome together with whatever moved besides the pass rate."""
    moved = [
        f"{_MEASURE_WORDS[name].name} {_movement(name, found.measures[name])}" for name in found.also_moved
    ]
    if not moved:
        return f"Outcome: {found.outcome}."
    if found.outcome == "regression":
        return f"Outcome: regression, and {listed(moved)}."
    return f"Outcome: {found.outcome} on what is gated, but {listed(moved)}."


def _evidence(found: Gate) -> Iterator[str]:
    if over := [
        _MEASURE_WORDS[name].name for name, one in found.measures.items() if one.outcome == "regression"
    ]:
        yield f"Worse than the limit allows: {listed(over)}."
    yield from _cannot_gate(found)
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
        ending = "." if found.needs_runs else ", and the outcome holds however they would end."
        yield f"Incomplete: runs are missing or unscored for {listed(found.missing)}{ending}"
    if found.changed:
        yield _changed(found, listed(found.changed))
    if found.baseline.simulated or found.candidate.simulated:
        yield "(From simulated models.)"


def _changed(found: Gate, names: str) -> str:
    return (
        f"{plural(len(found.changed), 'task')} changed between the two sides, and cannot be compared: {names}. "
        "Run the baseline's version of the agent on the new tasks, and compare again."
    )


def _command(found: Gate) -> str:
    """An indented block ends only at a new line, so no task's name can leave it."""
    return "    " + " ".join(printable(found.command).splitlines()) if found.command else ""


def as_markdown(found: Gate) -> str:
    sides = (("Baseline", found.baseline), ("Candidate", found.candidate))
    blocks = [paragraph(headline(found)), _command(found), bullets(map(worded, found.warnings))]
    rows = (
        [role, side, rate(side.pass_rate), f"{side.scored:,}/{side.planned:,}", dollars(side.cost_usd)]
        for role, side in sides
    )
    blocks.append(table(["Side", "System", "Pass rate", "Scored", "Cost of all runs"], rows))
    if found.p is not None and found.p_within is not None:
        blocks.append(
            f"p across tasks (two-sided): {p_value(found.p)}. p within tasks (of a drop): {p_value(found.p_within)}."
        )
    measures = (_measure_row(name, change) for name, change in found.measures.items())
    blocks.append(table(["Measure", "Baseline", "Candidate", "Change", "p (of worse)", "Gate"], measures))
    for title, changes in (("Worse", found.worse), ("Better", found.better)):
        if changes:
            lines = (
                [one.task, "{}/{}".format(*one.baseline), "{}/{}".format(*one.candidate)] for one in changes
            )
            blocks += [
                heading(f"{title}: {plural(len(changes), 'task')}"),
                table(["Task", "Baseline", "Candidate"], lines, 50),
            ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _measure_row(name: str, change: MeasureChange) -> list[str]:
    measure = _MEASURE_WORDS[name]

    def signed(value: float) -> str:
        if abs(value) < 1e-12:
            return "0"
        return ("+" if value > 0 else "-") + measure.write(abs(value))

    sides = [
        "unknown" if mean is None else measure.write(mean) for mean in (change.baseline, change.candidate)
    ]
    moved, p = f"unknown: {change.unknown}", ""
    if (difference := change.difference) and change.p_worse is not None:
        moved = f"{signed(difference.value)} ({signed(difference.low)} to {signed(difference.high)})"
        p = p_value(change.p_worse)
    decision = "not gated"
    if change.limit is not None:
        limit = percent(change.limit) if MEASURES[name].relative else measure.write(change.limit)
        decision = f"{change.outcome} (limit {limit})"
    return [measure.label, *sides, moved, p, decision]


def as_summary(found: Gate) -> str:
    rows = [["Pass rate", *(_pass_rate(side) for side in (found.baseline, found.candidate))]]
    for name, change in found.measures.items():
        measure = _MEASURE_WORDS[name]
        if name == "cost_usd" or change.limit is not None or is_notable(name, change):
            sides = (change.baseline, change.candidate)
            values = ("unknown" if value is None else measure.write(value) for value in sides)
            rows.append([measure.label, *values])
    rows.append(["Cost of all runs", dollars(found.baseline.cost_usd), dollars(found.candidate.cost_usd)])
    blocks = [
        f"### {_TITLES[found.outcome]}",
        _UNCHANGED if found.outcome == "unchanged" else " ".join(_reasons(found)),
        _command(found) if len(found.command or "") < _LONGEST_COMMAND else "The job's log has the command.",
        table(["Measure", "Baseline", "Candidate"], rows),
        _tasks("Worse", found.worse),
        _tasks("Better", found.better),
        _folded(found),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _pass_rate(side: Side) -> str:
    return f"{percent(side.pass_rate.value)} of {plural(side.scored, 'run')}" if side.pass_rate else "unknown"


def _reasons(found: Gate) -> list[str]:
    sentences = []
    if found.must_pass_failed:
        sentences.append(f"Tasks that must pass failed: {_names(found.must_pass_failed)}.")
    if found.difference:
        sentences.append(
            f"On {plural(found.tasks, 'task')}, the pass rate moved by {points(found.difference.value, '+')} points."
        )
        if found.largest_drop > 0:
            sentences.append(
                f"Allowing for chance, it could be up to {points(found.largest_drop)} points worse; "
                f"the limit is {points(found.max_drop)}."
            )
    for name, change in found.measures.items():
        if is_notable(name, change):
            verdict = ", which is over its limit" if change.outcome == "regression" else ""
            sentences.append(f"{_MEASURE_WORDS[name].label} {_movement(name, change)}{verdict}.")
    sentences += _cannot_gate(found)
    if found.missing:
        sentences.append(f"Runs are missing or unscored for {_names(found.missing)}.")
    if found.changed:
        sentences.append(_changed(found, _names(found.changed)))
    if found.baseline.simulated or found.candidate.simulated:
        sentences.append(SIMULATED)
    return sentences


def _code(text: str, length: int = 80) -> str:
    """Outside code, a forge would turn `@name` into a notification and `#12` into a link."""
    inert = printable(text).replace("`", "'").replace("<", "‹")
    return f"`{brief(inert, length)}`"


def _names(tasks: list[str]) -> str:
    rest = f" and {len(tasks) - MOST_TASKS:,} more" if len(tasks) > MOST_TASKS else ""
    return ", ".join(map(_code, tasks[:MOST_TASKS])) + rest


def _tasks(title: str, changes: list[TaskChange]) -> str:
    if not changes:
        return ""
    lines = [
        "- {}: passed {}/{}, now {}/{}".format(_code(one.task), *one.baseline, *one.candidate)
        for one in changes[:MOST_TASKS]
    ]
    if len(changes) > MOST_TASKS:
        lines.append(f"- and {len(changes) - MOST_TASKS:,} more")
    return "\n".join([f"**{title}: {plural(len(changes), 'task')}**", "", *lines])


def _folded(found: Gate) -> str:
    lines = [
        f"- Baseline: {_code(str(found.baseline), 200)}",
        f"- Candidate: {_code(str(found.candidate), 200)}",
    ]
    lines += [f"- {_code(worded(warning), 400)}" for warning in found.warnings[:MOST_WARNINGS]]
    title = "What was compared"
    if found.warnings:
        title += f", and {plural(len(found.warnings), 'warning')}"
    return "\n".join([f"<details><summary>{title}</summary>", "", *lines, "", "</details>"])
