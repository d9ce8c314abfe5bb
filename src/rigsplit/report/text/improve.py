"""The plan and the result of `improve`, in words and as data."""

import re
from typing import Any

from rigsplit.report.text.markup import bullets, heading, paragraph, table
from rigsplit.report.wording.numbers import SIMULATED, dollars, percent
from rigsplit.stats.confirmation import fewest_tasks, level_of
from rigsplit.studies.improve.confirming import Verdict
from rigsplit.studies.improve.edits import Candidate, Edit, as_yaml, diff, label_of
from rigsplit.studies.improve.improvement import Result
from rigsplit.studies.improve.outline import Outline
from rigsplit.studies.improve.search import MOST_ROUNDS, Finding
from rigsplit.util.text import brief, plural

TITLE = "# rigsplit improve"  # Every file that the command writes, but JSON, starts with this.


def plan_data(outline: Outline) -> dict[str, Any]:
    estimate = outline.estimate
    return {
        "schema_version": 1,
        "search_tasks": outline.split.search,
        "sealed_tasks": outline.split.sealed,
        "search_runs": outline.search_runs,
        "confirmation_runs": outline.confirmation_runs,
        "confirmation_number": outline.number,
        "level": level_of(outline.number),
        "provable_gain": outline.provable_gain,
        "provable_gain_without_noise": outline.provable_gain_without_noise,
        "estimated_tokens": estimate.tokens,
        "estimated_cost_usd": estimate.cost_usd,
        "estimated_advisor_cost_usd": outline.advisor_usd,
        "max_cost_usd": outline.max_cost_usd,
        "warnings": outline.split.notes,
        "before_upgrade": [
            {"edits": edits, "confirmation": verdict} for edits, verdict in _before_upgrade(outline)
        ],
    }


def _before_upgrade(outline: Outline) -> list[tuple[Candidate, Verdict]]:
    return [
        (Finding.model_validate_json(one.finding).candidate, Verdict.model_validate_json(one.verdict))
        for one in outline.by_other_versions
        if one.verdict
    ]


def _reach(outline: Outline) -> str:
    if len(outline.split.sealed) < fewest_tasks(level_of(outline.number)):
        return "That can prove nothing new without more tasks."
    if outline.provable_gain >= 1:
        return "That can prove only a gain on nearly every task."
    text = (
        f"That can prove a gain of about {100 * outline.provable_gain:.0f} points "
        "(80% power, if tasks vary as they do on Terminal-Bench)."
    )
    if outline.repeats > 1 and outline.provable_gain_without_noise > outline.provable_gain:
        text += (
            " If the model does the same in every repeat, as a local one at temperature 0 may, it takes "
            f"{100 * outline.provable_gain_without_noise:.0f} points, and --repeats 1 is enough."
        )
    return text


def plan_text(outline: Outline) -> str:
    experiment, split, estimate = outline.experiment, outline.split, outline.estimate
    advice = "With no `advisor` in the config, it tries only modules and their settings."
    if experiment.advisor:
        advice = f"The advisor, {experiment.advisor.name}, is asked up to {MOST_ROUNDS} times"
        advice += "." if outline.advisor_usd is None else f", for about {dollars(outline.advisor_usd)}."
    basis = f"a guess of {outline.usual_run.tokens:,} tokens a run"
    if outline.stored_runs:
        basis = plural(outline.stored_runs, "stored run")
    cost = f"about {estimate.tokens:,} tokens" + (
        " (the model has no `price`)" if estimate.cost_usd is None else f" and {dollars(estimate.cost_usd)}"
    )
    limit = "" if outline.max_cost_usd is None else f" It stops at ${outline.max_cost_usd:g} in all."
    lines = [
        f"Improving {experiment.models[0].name}/{experiment.scaffolds[0].name}.",
        f"Search: up to {plural(outline.search_runs, 'run')} on {plural(len(split.search), 'task')}. {advice}",
        f"Confirmation, if the search finds something: {plural(len(split.sealed), 'sealed task')} × "
        f"{plural(outline.repeats, 'repeat')} × 2 scaffolds = {plural(outline.confirmation_runs, 'run')}. "
        f"A new one is number {outline.number} on these tasks, and is tested at {level_of(outline.number):.2g}.",
        _reach(outline),
        f"Cost of the agent, if every run is made: {cost}, from {basis}.{limit}",
    ]
    for edits, verdict in _before_upgrade(outline):
        lines.append(f"Before rigsplit was upgraded, confirmation {verdict.number} found: {_ruling(verdict)}")
        lines += [f"  {edit.label}: {_detail(edit)}".removesuffix(": ") for edit in edits]
    return "\n".join([*lines, *(f"warning: {note}" for note in split.notes)])


def _ratios(verdict: Verdict) -> tuple[float | None, float | None]:
    """Return the candidate's cost and tokens, as multiples of the unchanged scaffold's."""
    old, new = verdict.unchanged.usage, verdict.candidate.usage
    cost = new.cost_usd / old.cost_usd if old.cost_usd and new.cost_usd is not None else None
    return cost, new.tokens / old.tokens if old.tokens else None


def _points(value: float) -> str:
    """A bound just above zero must not be shown as zero."""
    return f"{100 * value:.1g}" if 0 < value < 0.005 else str(round(100 * value))


def sentence(result: Result) -> str:
    if result.stopped:
        return f"Incomplete: {result.stopped}. Finished runs are stored; the same command goes on from here."
    if not (verdict := result.verdict):
        return f"There is no proven gain: {result.finding.reason}. The sealed tasks were not used."
    return _ruling(verdict)


def _ruling(verdict: Verdict) -> str:
    gain, (cost, tokens) = verdict.gain, _ratios(verdict)
    text = (
        f"{round(100 * gain.value):+d} points ({_points(gain.low)} to {_points(gain.high)}) "
        f"on {plural(verdict.tasks, 'task')} that the search never saw"
    )
    if cost is not None:
        text += f", at {cost:.1f} times the cost"
    elif tokens is not None:
        text += f", at {tokens:.1f} times the tokens"
    return f"Improved: {text}." if verdict.proved else f"There is no proven gain: {text}."


def _warnings(result: Result) -> list[str]:
    lines = [*result.outline.split.notes, *result.finding.notes]
    if result.outline.experiment.models[0].simulated:
        lines.append(SIMULATED)
    if result.verdict and result.verdict.pairs_left_out:
        pairs = plural(result.verdict.pairs_left_out, "pair")
        lines.append(f"Left out: {pairs} of runs on tasks that are broken. `rigsplit validate` says how.")
    if result.verdict and result.verdict.unscored:
        runs = plural(result.verdict.unscored, "run")
        lines.append(f"{runs} got no verdict, and each counts against the gain.")
    return lines


def as_data(result: Result, entry: dict[str, Any] | None) -> dict[str, Any]:
    outline, finding, verdict = result.outline, result.finding, result.verdict
    cost, tokens = _ratios(verdict) if verdict else (None, None)
    return {
        "schema_version": 1,
        "outcome": result.outcome,
        "text": sentence(result),
        "gain": verdict and verdict.gain,
        "cost_ratio": cost,
        "token_ratio": tokens,
        "model": outline.experiment.models[0].name,
        "scaffold": entry,
        "diff": diff(outline.experiment.scaffolds[0], finding.candidate),
        "edits": finding.candidate,
        "search_tasks": outline.split.search,
        "sealed_tasks": outline.split.sealed,
        "confirmation": verdict and verdict.model_dump(mode="json", exclude={"gain"}),
        "tried": finding.tried,
        "refused": finding.refused,
        "runs": result.runs,
        "known_cost_usd": result.cost_usd,
        "warnings": _warnings(result),
    }


def entry_file(result: Result, entry: dict[str, Any] | None) -> str:
    return f"{TITLE}\n# {brief(sentence(result), 500)}\n" + (as_yaml(entry) if entry else "[]\n")


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _detail(edit: Edit) -> str:
    return edit.text or ", ".join(f"{k} {v}" for k, v in (edit.settings or {}).items())


def _described(edits: Candidate) -> str:
    details = list(map(_detail, edits))
    return label_of(edits) + (f": {brief(details[0], 60)}" if len(details) == 1 and details[0] else "")


def _share(passed: int, runs: int) -> str:
    return f"{passed} of {runs}" if runs else ""


def as_text(result: Result, entry: dict[str, Any] | None) -> str:
    finding, verdict, base = result.finding, result.verdict, result.outline.experiment.scaffolds[0]
    blocks = [TITLE]
    if finding.tried:
        rows = [
            (_described(one.edits), _share(one.forks_passed, one.forks), _share(one.passed, one.runs))
            for one in finding.tried
        ]
        blocks += [
            heading("The search"),
            paragraph("These figures chose the candidate, so they flatter it and prove nothing."),
            table(("Edit", "Failures rescued", "Whole runs passed"), rows),
            bullets(
                f"Refused {_described((one.edit,))}, since {one.reason}"
                + (f" ({one.quoted})." if one.quoted else ".")
                for one in finding.refused
            ),
        ]
    if entry:
        # The parts of one proposal share their aims, so each cause gets one row.
        aims = []
        for aim in dict.fromkeys(aim for edit in finding.candidate for aim in edit.aims):
            edits = tuple(edit for edit in finding.candidate if aim in edit.aims)
            aims.append((_described(edits), str(aim.cause), len(aim.runs), " ".join(aim.runs[:3])))
        blocks += [
            heading(
                "The better scaffold"
                if result.outcome == "improved"
                else "The candidate, which is not proved"
            ),
            paragraph("To use it, paste this at the end of the config's scaffolds:"),
            _fenced(as_yaml(entry), "yaml"),
            _fenced(diff(base, finding.candidate), "diff"),
            table(("Edit", "Aimed at runs in which the agent", "Runs", "Such as"), aims),
        ]
    facts = [
        *_warnings(result),
        f"It took {plural(result.runs, 'run')}"
        + (f" and ${result.cost_usd:.3g}." if result.cost_usd else "."),
    ]
    if verdict:
        facts.append(
            f"On the sealed tasks the pass rate went from {percent(verdict.unchanged.pass_rate)} to "
            f"{percent(verdict.candidate.pass_rate)}. This was confirmation {verdict.number} on them, so it needs "
            f"a one-sided p below {verdict.level:.2g}, and got {verdict.p_value:.2g}. "
            f"The interval is at {100 * (1 - 2 * verdict.level):.4g}%."
        )
    blocks += [heading("Result"), bullets(facts), paragraph(sentence(result))]
    return "\n\n".join(filter(None, blocks))
