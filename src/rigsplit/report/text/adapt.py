"""What `adapt` predicts, in words and as data. The pass rate of the chosen tasks misleads, and is never shown."""

from statistics import mean
from typing import Any

from rigsplit.report.text.markup import bullets, heading, paragraph, table
from rigsplit.report.wording.numbers import SIMULATED, listed, percent, rate
from rigsplit.studies.adapt.adaptation import Prediction
from rigsplit.util.text import plural

_STOPS = {
    "max_cost_usd": "It stopped early, at max_cost_usd.",
    "model_unusable": "It stopped early, since the model could not be used.",
}


def headline(found: Prediction) -> str:
    if found.score is None:
        return "No run was scored, so there is no prediction."
    scored, tasks = sum(one.scored > 0 for one in found.chosen), plural(found.tasks, "task")
    if scored == found.tasks and found.complete:
        return f"It ran all {tasks}, so nothing is predicted: it scored {percent(found.score.value)}."
    return f"Predicted score on all {tasks}, from {scored:,} of them: {rate(found.score)}."


def limit(found: Prediction) -> list[str]:
    lines = []
    if failing := next((one for one in found.levels if one.difficulty == found.fails_from), None):
        line = f"It starts to fail at difficulty {failing.difficulty}, where it would pass {rate(failing.predicted)}."
        lines.append(line if found.limit_is_sure else f"{line} The intervals allow another level too.")
    elif found.levels:
        lines.append(
            f"It is predicted to pass half or more at each difficulty, up to {found.levels[-1].difficulty}."
        )
    if found.edge:
        others = percent(mean(one.others_pass for one in found.edge))
        names = listed(one.task for one in found.edge)
        lines.append(
            f"Its chances are about even on tasks that the other systems pass {others} of the time: {names}."
        )
    if found.score and not lines:
        lines.append(
            "No limit can be named: no task has a difficulty label, and none with a history is near it."
        )
    return lines


def warnings(found: Prediction) -> list[str]:
    lines = [SIMULATED] if found.simulated else []
    if new := found.tasks - found.calibrated_tasks:
        which = "these tasks" if new == found.tasks else f"{new:,} of the tasks"
        lines.append(
            f"No other system has run {which}, so there the choice rests on difficulty labels alone. "
            "Expect about the precision of a random sample."
        )
    if unscored := sum(len(one.runs) - one.scored for one in found.chosen):
        lines.append(f"{plural(unscored, 'run')} got no verdict. The interval allows for any outcome there.")
    if found.stopped in _STOPS:
        lines.append(_STOPS[found.stopped])
    return lines


def as_data(predictions: list[Prediction]) -> dict[str, Any]:
    cells = [{**vars(one), "headline": headline(one), "warnings": warnings(one)} for one in predictions]
    return {"schema_version": 1, "cells": cells}


def as_text(predictions: list[Prediction]) -> str:
    blocks = []
    for found in predictions:
        systems = plural(found.calibration_systems, "other system")
        basis = [f"Calibrated on {systems}."] if found.calibrated_tasks else []
        rows = [(one.difficulty, one.tasks, one.tasks_run, rate(one.predicted)) for one in found.levels]
        blocks += [
            heading(f"{found.model}/{found.scaffold}"),
            paragraph(headline(found)),
            bullets([*limit(found), *basis, *warnings(found)]),
            table(("Difficulty", "Tasks", "Run", "Predicted pass rate"), rows),
        ]
    return "\n\n".join(filter(None, blocks))
