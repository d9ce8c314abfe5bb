"""What `why` plans and finds, and what `replay` finds, in words and as data."""

from collections import Counter
from typing import Any

from rigsplit.core.phrase import Phrase
from rigsplit.core.trace import Call
from rigsplit.report.text.markup import bullets, heading, paragraph, table
from rigsplit.report.wording.language import joined, later, plural, term, tr
from rigsplit.report.wording.numbers import SIMULATED, cost_text, dollars, listed, p_value, percent
from rigsplit.report.wording.phrases import worded
from rigsplit.studies.replay import Replay
from rigsplit.studies.why.conclusion import Why, ranked_fixes
from rigsplit.studies.why.forks import Tally
from rigsplit.studies.why.inquiry import Inquiry
from rigsplit.studies.why.variants import CONTROL
from rigsplit.util.text import brief, head_and_tail

_SEEDING = later("take random values from $RIGSPLIT_SEED, and keep the time out of the workspace")
_NO_CAUSE = {
    "chance": later("the run can pass with nothing changed, so this failure may be chance"),
    "unconfirmed": later("some forks passed, but no change was shown to beat the control"),
    "not_rescued": later("no fork passed. It may need several changes at once"),
    "different_start": later(
        "setup gives another starting state each time, so no fork is this run with only one "
        "thing changed. The counts below are from fresh starts, and prove nothing. In setup, {advice}"
    ),
    "incomplete": later("too few forks were scored"),
}


def plan_text(plan: dict[str, Any]) -> str:
    lines = []
    for run in plan["runs"][:10]:
        start = f"step {run['step']}, and earlier" if run["step"] > 1 else "a fresh start"
        name = f"{run['task']}, simulated model" if run["simulated"] else run["task"]
        lines.append(f"{run['run_id']} ({name}): from {start}: {', '.join(run['changes']) or 'no change'}")
        lines += [f"  {line}" for line in _not_tried(run["not_tried"])]
    if len(plan["runs"]) > 10:
        lines.append(f"and {len(plan['runs']) - 10:,} more")
    lines += [f"Skipping {plural(count, 'run')}: {why}" for why, count in _reasons(plan["skipped"])]
    if not plan["runs"]:
        return "\n".join([*lines, "There is no failure to fork."])
    limit = "no limit in dollars" if plan["max_cost_usd"] is None else dollars(plan["max_cost_usd"])
    known = plan["run_known_cost_usd"]
    cost = f" A failed run cost {cost_text(known, plan['run_unpriced'])}." if known else ""
    lines += [
        f"Each change gets {plan['screening_forks']} forks beside an unchanged control; the best then get up to "
        f"{plan['confirmation_forks']} fresh ones, as does the control.",
        f"Budget: {plural(plan['max_forks'], 'fork')}, {limit}.{cost}",
    ]
    return "\n".join(lines)


def _reasons(skipped: dict[str, str]) -> list[tuple[str, int]]:
    return Counter(skipped.values()).most_common(10)


def _not_tried(reasons: dict[str, Phrase]) -> list[str]:
    return [
        f"Not tried, since {reason}: {listed(change for change in reasons if reasons[change] == reason)}."
        for reason in dict.fromkeys(reasons.values())
    ]


def _count(tally: Tally) -> str:
    aside = [f"{count} {term(kind)}" for kind in ("unscored", "drifted") if (count := getattr(tally, kind))]
    return tr("{passed} of {scored}", passed=tally.passed, scored=tally.scored) + (
        tr(" (and {aside})", aside=", ".join(aside)) if aside else ""
    )


def _evidence(why: Why, fix: Tally) -> str:
    control = next(one for one in why.confirmation if (one.change, one.step) == (fix.control, fix.step))
    name = tr("with the recorded turn") if fix.cause == "user" else worded(control.change)
    text = tr(
        "With {change} from step {step}: {fix} pass; {name}: {control}.",
        change=worded(fix.change),
        step=fix.step,
        fix=_count(fix),
        name=name,
        control=_count(control),
    )
    if fix.every_time:
        text += tr(" Each side's forks were all alike, so it works every time, for this run.")
    if len(why.fixes) > 1 and fix.run_cost_usd:
        text += tr(" A run would cost about {run_cost_usd}.", run_cost_usd=dollars(fix.run_cost_usd))
    return text


def _no_cause(why: Why) -> str:
    text = tr("No cause found: {no_cause}", no_cause=tr(_NO_CAUSE[why.outcome], advice=tr(_SEEDING)))
    if why.outcome != "not_rescued":
        return tr("{text}.", text=text)
    if why.passed_by:
        return tr(
            "{text}. The task can be solved: run {passed_by} passed it.", text=text, passed_by=why.passed_by
        )
    return tr("{text}, or the task may be unsolvable: try rigsplit validate.", text=text)


def headline(why: Why) -> str:
    if not why.fixes:
        return _no_cause(why)
    opening = tr("Cause: {cause}.", cause=term(why.cause))
    if why.outcome == "tie":
        priced = all(fix.run_cost_usd is not None for fix in why.fixes)
        order = tr("cheapest first") if priced else tr("in order of likely cost, since a price is unknown")
        opening = tr(
            "Several changes rescue the run, {order}: {fixes}.",
            order=order,
            fixes=tr(", ").join(worded(fix.change) for fix in why.fixes),
        )
    return joined([opening, *(_evidence(why, fix) for fix in why.fixes)])


def warnings(why: Why) -> list[str]:
    tallies = [*why.screening, *why.confirmation]
    found = [tr(SIMULATED)] if why.simulated else []
    if why.drifted_at and why.same_start:
        found.append(
            tr(
                "The replay drifted at step {drifted_at}, so no fork starts later than that. To see how: "
                "rigsplit replay {run_id}",
                drifted_at=why.drifted_at,
                run_id=why.run_id,
            )
        )
    if drifted := sum(tally.drifted for tally in tallies):
        found.append(
            tr(
                "{forks} drifted from the stored run, and count against any cause.",
                forks=plural(drifted, "fork"),
            )
        )
    if unscored := sum(tally.unscored for tally in tallies):
        found.append(
            tr("{forks} got no verdict, and count against any cause.", forks=plural(unscored, "fork"))
        )
    for trouble in dict.fromkeys(why.troubles.values()):
        changes = dict.fromkeys(one.change for one in tallies if why.troubles.get(str(one.change)) == trouble)
        names, cause = listed(map(worded, changes)), brief(worded(trouble), 200)
        found.append(tr("Unscored with {changes}: {trouble}", changes=names, trouble=cause))
    for step, change in dict.fromkeys((one.step, one.control) for one in tallies if one.control != CONTROL):
        if any((one.step, one.change) == (step, change) and one.rate >= 0.5 for one in tallies):
            found.append(
                tr(
                    "From step {step} the run also passes with {change}, so any rewording may flip it.",
                    step=step,
                    change=worded(change),
                )
            )
    if why.out_of_budget:
        found.append(
            tr(
                "The budget ran out, so a fix or a tie may have been missed. Raise --max-forks or "
                "--max-cost; stored forks are reused."
            )
        )
    return found


def why_data(why: Why) -> dict[str, Any]:
    return {"schema_version": 1, **vars(why), "headline": headline(why), "warnings": warnings(why)}


def why_text(why: Why) -> str:
    blocks = [heading(f"Why {why.run_id} failed: {why.task} on {why.model}/{why.scaffold}", 1)]
    blocks.append(paragraph(headline(why)))
    facts = warnings(why)
    if why.diagnosis and why.diagnosis.kind != "unknown":
        where = f" at step {why.diagnosis.step}" if why.diagnosis.step else ""
        facts.append(f"The trace suggests {why.diagnosis.kind}{where}: {why.diagnosis.evidence}")
    if why.saved_from and why.same_start:
        facts.append(f"The last step tried from which the run could be saved: {why.saved_from}.")
    cost = f", {cost_text(why.cost_usd, why.unpriced)}" if why.cost_usd else ""
    made = f"{plural(why.forks, 'fork')} ({why.distinct_forks} distinct, {why.reused} reused){cost}."
    blocks.append(bullets([*facts, *_not_tried(why.not_tried), made]))
    if why.confirmation:
        header = ["Change", "From step", "Passed", "Distinct"]
        rows = [[one.change, one.step, _count(one), one.distinct] for one in why.confirmation]
        if any(one.p_holm is not None for one in why.confirmation):
            header.append("p (Holm)")
            for row, one in zip(rows, why.confirmation, strict=True):
                row.append("" if one.p_holm is None else p_value(one.p_holm))
        blocks += [heading("Confirmation"), table(header, rows)]
    if why.screening:
        counts = {(one.change, one.step): _count(one) for one in why.screening}
        steps = sorted({step for _, step in counts}, reverse=True)
        changes = dict.fromkeys(change for change, _ in counts)
        grid = [(change, *(counts.get((change, step), "") for step in steps)) for change in changes]
        blocks += [heading("Screening"), table(("Change", *(f"From step {step}" for step in steps)), grid)]
    return "\n\n".join(blocks)


def all_data(inquiry: Inquiry) -> dict[str, Any]:
    return {
        "schema_version": 1,
        "fixes": ranked_fixes(inquiry.answers),
        "runs": list(map(why_data, inquiry.answers)),
        "skipped": inquiry.skipped,
    }


def all_text(inquiry: Inquiry) -> str:
    answers, fixes = inquiry.answers, ranked_fixes(inquiry.answers)
    facts = [SIMULATED] if any(why.simulated for why in answers) else []
    facts += [f"Skipped {plural(count, 'run')}: {why}" for why, count in _reasons(inquiry.skipped)]
    if partial := sum(not why.complete for why in answers):
        facts.append(f"For {plural(partial, 'failure')}, some forks were unscored or were not made.")
    if drifted := sum(bool(why.drifted_at or not why.same_start) for why in answers):
        facts.append(f"For {plural(drifted, 'failure')}, the replay drifted or started in another state.")
    rows = [
        (
            why.run_id,
            why.task,
            f"{why.model}/{why.scaffold}",
            why.outcome.replace("_", " "),
            "; ".join(f"{fix.change} from step {fix.step}" for fix in why.fixes),
        )
        for why in sorted(answers, key=lambda why: (why.task, why.model, why.scaffold))
    ]
    ranking = [
        (
            fix["change"],
            f"{fix['rescued']} of {len(answers)}",
            percent(fix["share"]),
            fix["alone"],
            fix["tried"],
        )
        for fix in fixes
    ]
    blocks = [
        heading(f"Why {plural(len(answers), 'run')} failed", 1),
        bullets(facts),
        table(("Run", "Task", "System", "Outcome", "Rescued by"), rows),
        heading("Fixes"),
        table(("Fix", "Rescued", "Share", "The only fix", "Tried on"), ranking) or "None was confirmed.",
    ]
    if fixes:
        blocks.append(
            "A fix may also break runs that pass now. Run the experiment with it before you rely on it."
        )
    return "\n\n".join(filter(None, blocks))


def _result(call: Call) -> str:
    if not call.result:
        return "(the agent showed the model no result)"
    status = "" if call.result.exit_code is None else f"exit code: {call.result.exit_code}"
    return "\n".join(str(part).rstrip() for part in (status, call.result.data, call.result.error) if part)


def replay_data(replay: Replay) -> dict[str, Any]:
    old, new = replay.difference or (None, None)
    return {
        "schema_version": 1,
        "steps": replay.steps,
        "same_start": replay.same_start,
        "drifted_at": replay.now.drifted_at,
        "new_ids_at": replay.new_ids_at,
        "difference": old and new and {"call": str(old), "stored": _result(old), "replayed": _result(new)},
        "passed": replay.was.passed,
        "replay_passed": replay.now.passed,
        "stop_reason": replay.now.stop_reason,
    }


def replay_text(replay: Replay) -> str:
    now, was = replay.now, replay.was
    if now.stop_reason not in ("done", was.stop_reason):
        return f"The replay did not finish: {now.stop_reason}: {now.detail}"
    lines = [] if replay.same_start else [f"The starting state differs. In setup, {_SEEDING}."]
    if replay.difference:
        lines.append(
            f"Step {now.drifted_at} is the first whose result differs: {brief(str(replay.difference[0]))}"
        )
        old, new = map(_result, replay.difference)
        # Long results are shown from a little before the place where they part.
        parting = next(
            (at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), None
        )
        start = max(0, (min(len(old), len(new)) if parting is None else parting) - 200)
        for name, text in (("stored", old), ("replayed", new)):
            shown = head_and_tail(text[start:], 1000)
            lines += [f"--- {name}", f"…{shown}" if start else shown]
    elif now.drifted_at:
        lines.append(f"The agent went another way at step {now.drifted_at}, though it got the same replies.")
    else:
        lines.append(f"Replayed {plural(replay.steps, 'step')}: every result is the same.")
    if replay.new_ids_at and not replay.difference:
        lines.append(
            f"Step {replay.new_ids_at} gave other random ids, so forks cannot start after it. "
            "`normalize: true` in the task lifts that for later runs."
        )
    if was.check:
        verdict = {True: "passed", False: "failed", None: "was broken"}
        lines.append(f"The check {verdict[was.passed]} then, and {verdict[now.passed]} now.")
    return "\n".join(lines)
