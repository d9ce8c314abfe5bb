"""The plan and the result of `explain`, as Markdown and as data."""

from typing import Any

from rigsplit.analysis.opinions import group_by_cause
from rigsplit.analysis.wording import dollars
from rigsplit.core.text import plural
from rigsplit.report.text.markup import bullets, heading, paragraph, quote
from rigsplit.studies.explain.asking import Outcome
from rigsplit.studies.explain.plan import Case, Plan

Json = dict[str, Any]
_MOST_QUOTED = 3  # runs in each group; the others are only named
_OTHER_VERDICTS = {
    "nothing_wrong": "Nothing wrong, in its opinion",
    "void": "Void answers",
    "unreadable": "Unreadable replies",
    "error": "No reply",
}


def plan_data(plan: Plan) -> Json:
    estimate = plan.estimate
    return {
        "experiment": str(plan.revision),
        "advisor": plan.advisor.name,
        "runs": len(plan.cases),
        "stored": sum(case.opinion is not None for case in plan.cases),
        "to_ask": len(plan.to_ask),
        "diagnosed": plan.diagnosed,
        "without_steps": plan.without_steps,
        "estimated_tokens": estimate.tokens,
        "estimated_cost_usd": estimate.cost_usd,
        "max_cost_usd": plan.max_cost_usd,
        "earlier_cost_usd": plan.earlier_cost_usd,
    }


def plan_text(plan: Plan) -> str:
    data = plan_data(plan)
    lines = [
        f"{plan.revision}: {plural(len(plan.cases), 'run')} to explain, {data['stored']} with a stored answer. "
        f"{plan.advisor.name} will read {len(plan.to_ask)}."
    ]
    if plan.to_ask:
        price = data["estimated_cost_usd"]
        money = "at an unknown price" if price is None else f"or {dollars(price)}"
        lines.append(f"That is roughly {data['estimated_tokens']:,} tokens, {money}, without any thinking.")
    if plan.max_cost_usd is not None:
        spent = dollars(plan.earlier_cost_usd)
        lines.append(f"The cost limit is {dollars(plan.max_cost_usd)}, of which {spent} is spent.")
    return "\n".join(lines)


def _verdict(case: Case) -> str:
    if case.opinion:
        return case.opinion.verdict
    return "error" if case.error else "not_asked"


def _groups(plan: Plan) -> list[tuple[str, list[Case]]]:
    cases = {case.id: case for case in plan.cases}
    groups = group_by_cause({case.id: case.opinion for case in plan.cases if case.opinion})
    return [(cause, [cases[run_id] for run_id in run_ids]) for cause, run_ids in groups]


def _case_data(case: Case) -> Json:
    run, opinion = case.run, case.opinion
    data = {"id": case.id, "task": run.task, "model": run.model, "scaffold": run.scaffold}
    data_of_run = {"repeat": run.repeat, "passed": run.passed, "verdict": _verdict(case)}
    fault = dict.fromkeys(("step", "quote", "kind", "points_at", "cause", "reason"))
    if opinion and opinion.verdict == "fault":
        fault = opinion.model_dump(include=set(fault))
    return {**data, **data_of_run, "basis": "advisor", **fault, "problem": _problem(case) or None}


def _problem(case: Case) -> str:
    return case.error or (case.opinion.problem if case.opinion else "")


def explain_data(outcome: Outcome) -> Json:
    plan = outcome.plan
    return {
        "experiment": str(plan.revision),
        "advisor": plan.advisor.name,
        "basis": "advisor",
        "complete": outcome.complete,
        "groups": [
            {"cause": cause, "count": len(cases), "runs": [case.id for case in cases]}
            for cause, cases in _groups(plan)
        ],
        "runs": [_case_data(case) for case in plan.cases],
        "notes": _notes(outcome),
        "tokens": outcome.usage.tokens,
        "cost_usd": outcome.usage.cost_usd,
    }


def _notes(outcome: Outcome) -> list[str]:
    plan, notes = outcome.plan, []
    verdicts = [_verdict(case) for case in plan.cases]
    if outcome.stopped:
        notes.append(f"Stopped: {outcome.stopped}.")
    if waiting := verdicts.count("not_asked"):
        notes.append(f"Not read yet: {plural(waiting, 'run')}.")
    if outcome.not_grouped:
        notes.append(
            f"Only causes in the same words are grouped, since the advisor gave no groups: {outcome.not_grouped}."
        )
    if "void" in verdicts or "unreadable" in verdicts:
        notes.append(
            "Void and unreadable answers are stored. Try another --advisor, or ask again with --retry."
        )
    if plan.diagnosed:
        notes.append(
            f"Left out: {plural(plan.diagnosed, 'failure')} with a diagnosis. --all reads those too."
        )
    if plan.without_steps:
        notes.append(f"Left out: {plural(plan.without_steps, 'run')} with no step to quote.")
    return notes


def _label(case: Case) -> str:
    run = case.run
    outcome = " (no outcome)" if run.passed is None else ""
    return f"{run.task} in {run.model}/{run.scaffold}, run {case.id}{outcome}"


def _group_text(cases: list[Case]) -> str:
    lines = []
    for index, case in enumerate(cases):
        opinion = case.opinion
        assert opinion
        lines.append(bullets([f"{_label(case)}: step {opinion.step}, points at {opinion.points_at}"]))
        if index < _MOST_QUOTED:
            lines += [f"  - {quote(opinion.quote)}", f"  - {paragraph(opinion.reason or opinion.cause)}"]
    return "\n".join(lines)


def explain_text(outcome: Outcome) -> str:
    plan, groups = outcome.plan, _groups(outcome.plan)
    parts = [heading(f"{plan.revision}: the advisor's opinion", 1)]
    if answered := sum(case.opinion is not None for case in plan.cases):
        blamed = sum(len(cases) for _, cases in groups)
        opening = (
            f"{plan.advisor.name} gave a cause, with a quote that is in the step, for {blamed} of "
            f"the {plural(answered, 'run')} that it read. This is its opinion: a true quote does not prove "
            "a cause. No score has changed."
        )
        parts.append(paragraph(opening))
    elif not plan.cases:
        parts.append("No run is left to explain.")
    for cause, cases in groups:
        parts += [heading(f"{plural(len(cases), 'run')}: {cause}"), _group_text(cases)]
    for verdict, title in _OTHER_VERDICTS.items():
        if cases := [case for case in plan.cases if _verdict(case) == verdict]:
            lines = [": ".join(filter(None, [_label(case), _problem(case)])) for case in cases]
            parts += [heading(f"{title}: {len(cases)}"), bullets(lines)]
    parts += map(paragraph, _notes(outcome))
    if (usage := outcome.usage).tokens:
        parts.append(
            paragraph(f"This command used {usage.tokens:,} tokens. Cost: {dollars(usage.cost_usd)}.")
        )
    return "\n\n".join(parts)
