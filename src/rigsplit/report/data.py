"""Reports for programs: JSON, CSV and JUnit."""

import csv
import io
import json
from itertools import groupby
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rigsplit.analysis.causes import plain_cause
from rigsplit.analysis.types import Report, Run
from rigsplit.core.phrase import Phrase
from rigsplit.report.wording.causes import IF_UNKNOWN, group_title
from rigsplit.report.wording.decision import first_screen
from rigsplit.report.wording.language import joined, tr
from rigsplit.report.wording.phrases import sentences, worded
from rigsplit.report.wording.run import checkpoint_evidence
from rigsplit.util.text import printable

FORMULA_STARTS = tuple("=+-@＝＋－＠")
COLUMNS = (
    *("id", "task", "model", "scaffold", "repeat", "passed", "stop_reason", "turns", "checkpoint_score"),
    *("score", "judged_weight", "false_success", "fragile", "dangerous_attempts", "invalid_calls"),
    *("tokens", "cost_usd", "seconds", "attempts", "detail", "suspect_check"),
)


def as_json(data: object) -> str:
    """Write JSON in ASCII, so that it stays valid under any locale."""
    return json.dumps(data, default=_plain, indent=1, allow_nan=False) + "\n"


def _plain(value: object) -> object:
    """Give a record's fields, and a phrase's words. `model_dump` would give a phrase's stored form."""
    return worded(value) if isinstance(value, Phrase) else vars(value)


def report_as_json(report: Report, store: object = None) -> str:
    screen, found = first_screen(report), report.recommendation
    advice = joined([screen.answer, screen.result, screen.how_sure, screen.cost])
    texts = {
        "decision": screen._asdict(),
        "recommendation": found and vars(found) | {"text": advice},
        "headline": sentences([*report.headline.verdict, *report.headline.cautions]),
        "causes": [
            vars(group) | {"text": group_title(group), "next_step": tr(IF_UNKNOWN) if group.unknown else None}
            for group in report.causes
        ],
    }
    return as_json(vars(report) | texts)


def flat_runs(report: Report) -> list[dict[str, Any]]:
    """Return one flat row for each run."""
    simulated = {cell.model for cell in report.cells if cell.simulated}
    tasks = {task.id: task for task in report.tasks}
    return [
        {column: getattr(run, column) for column in COLUMNS}
        | {
            "detail": run.detail and worded(run.detail),
            "failure_kind": run.diagnosis and run.diagnosis.kind,
            "failure_step": run.diagnosis and run.diagnosis.step,
            "points_at": run.diagnosis and run.diagnosis.points_at,
            "evidence": run.diagnosis and worded(run.diagnosis.evidence),
            "mark": run.mark and run.mark.problem,
            "note": run.mark and run.mark.note,
            "category": tasks[run.task].category,
            "difficulty": tasks[run.task].difficulty,
            "simulated": run.model in simulated,
            "known_cost_usd": run.known_cost_usd,
            "unpriced": run.unpriced,
            "cause": run.diagnosis and worded(plain_cause(run.diagnosis.kind, run.diagnosis.cause)),
            "basis": run.diagnosis and run.diagnosis.basis,
            "origin_step": run.diagnosis and run.diagnosis.origin_step,
        }
        for run in report.runs
    ]


def as_csv(report: Report, store: object = None) -> str:
    rows, text = flat_runs(report), io.StringIO()
    # Text is quoted so that no spreadsheet, whatever its separator, finds a formula in the middle of it.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    text.write(",".join(rows[0] if rows else COLUMNS) + "\n")
    writer.writerows(map(_without_formula, row.values()) for row in rows)
    return text.getvalue()


def _without_formula(value: object) -> object:
    if not isinstance(value, str):
        return value
    formula = value.lstrip().startswith(FORMULA_STARTS) or value.startswith("\t")
    return f"'{printable(value)}" if formula else printable(value)


def as_junit(report: Report, store: object = None) -> str:
    """Write a suite for each cell and a case for each run. A run without a score is an error, never a skip."""
    root = _element(None, "testsuites", name=report.experiment, **_totals(report.runs))
    order = {(cell.model, cell.scaffold): place for place, cell in enumerate(report.cells)}

    def place(run: Run) -> int:
        return order[run.model, run.scaffold]

    for column, group in groupby(sorted(report.runs, key=place), key=place):
        cell, runs = report.cells[column], list(group)
        name = f"{cell} (simulated)" if cell.simulated else str(cell)
        suite = _element(root, "testsuite", name=name, **_totals(runs))
        for run in runs:
            label = f"{run.task}[{run.repeat}]" if run.repeat else run.task
            case = _element(suite, "testcase", classname=name, name=label, time=f"{run.seconds or 0:.3f}")
            notes = _notes(run)
            if run.passed is None:
                kind = run.stop_reason or "not run"
                holder = _element(case, "error", type=kind, message=worded(run.detail or kind))
            elif not run.passed:
                kind = run.diagnosis.kind if run.diagnosis else "failed"
                why = run.diagnosis.evidence if run.diagnosis else run.detail
                holder = _element(case, "failure", type=kind, message=worded(why or kind))
            elif notes:
                holder = _element(case, "system-out")
            else:
                continue
            holder.text = printable("\n".join(notes))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "us-ascii").decode()}\n'


def _notes(run: Run) -> list[str]:
    notes = [f"rigsplit show {run.id}"] if run.id else []
    notes += [f"missed {point.label}: {checkpoint_evidence(point)}" for point in run.missed]
    if run.false_success:
        notes.append("false success")
    if run.suspect_check:
        notes.append(f"suspect check: {run.suspect_check}")
    if run.mark:
        notes.append(f"marked as a {run.mark.problem} problem: {run.mark.note}")
    return notes


def _totals(runs: list[Run]) -> dict[str, object]:
    return {
        "tests": len(runs),
        "failures": sum(run.passed is False for run in runs),
        "errors": sum(run.passed is None for run in runs),
        "time": f"{sum(run.seconds or 0 for run in runs):.3f}",
    }


def _element(parent: Element | None, tag: str, **values: object) -> Element:
    attributes = {name: printable(str(value)) for name, value in values.items()}
    return Element(tag, attributes) if parent is None else SubElement(parent, tag, attributes)
