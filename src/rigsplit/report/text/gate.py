"""The gate's verdict as Markdown: in full, and as a short comment for a pull request."""

from rigsplit.analysis.gate import MEASURES, Gate, MeasureChange, Side, TaskChange, is_notable
from rigsplit.report.text.markup import bullets, heading, paragraph, table
from rigsplit.report.wording.gate import MEASURE_WORDS, cannot_gate, headline, movement
from rigsplit.report.wording.numbers import SIMULATED, dollars, p_value, percent, points, rate
from rigsplit.report.wording.phrases import worded
from rigsplit.util.text import brief, plural, printable

MOST_TASKS = 10  # in each list
MOST_WARNINGS = 10
_TITLES = {
    "regression": "❌ rigsplit: this change makes the agent worse",
    "within_margin": "✅ rigsplit: no change for the worse beyond the limits",
    "inconclusive": "⚠️ rigsplit: these runs cannot tell whether this change is safe",
}


def as_markdown(found: Gate) -> str:
    sides = (("Baseline", found.baseline), ("Candidate", found.candidate))
    blocks = [paragraph(headline(found)), bullets(map(worded, found.warnings))]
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
    measure = MEASURE_WORDS[name]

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
        measure = MEASURE_WORDS[name]
        if name == "cost_usd" or change.limit is not None or is_notable(name, change):
            sides = (change.baseline, change.candidate)
            values = ("unknown" if value is None else measure.write(value) for value in sides)
            rows.append([measure.label, *values])
    rows.append(["Cost of all runs", dollars(found.baseline.cost_usd), dollars(found.candidate.cost_usd)])
    blocks = [
        f"### {_TITLES[found.outcome]}",
        " ".join(_reasons(found)),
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
            sentences.append(f"{MEASURE_WORDS[name].label} {movement(name, change)}{verdict}.")
    sentences += cannot_gate(found)
    if found.missing:
        sentences.append(f"Runs are missing or unscored for {_names(found.missing)}.")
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
