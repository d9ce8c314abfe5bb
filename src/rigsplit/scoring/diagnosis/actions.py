"""Turns the differences that a contrast found into symptoms."""

from dataclasses import replace

from rigsplit.core.text import brief
from rigsplit.core.trace import Call
from rigsplit.scoring.diagnosis.case import Act, Case, Lessons
from rigsplit.scoring.diagnosis.contrast import Contrast, Mismatch, nearest_partner
from rigsplit.scoring.diagnosis.errors import failure
from rigsplit.scoring.diagnosis.origins import origin_of, origin_of_omission
from rigsplit.scoring.diagnosis.symptom import Symptom
from rigsplit.scoring.diagnosis.values import narrowed, scale_error, shown, target_name
from rigsplit.tools.calls import only_looks


def _written(act: Act) -> str:
    return brief(str(Call(tool=act.tool, args=act.args)), 200)


def _joined(*parts: str) -> str:
    return "; ".join(part for part in parts if part)


def wrong_write(case: Case, mismatch: Mismatch, against: str) -> Symptom:
    ours, right, arguments = mismatch
    if right is None:
        return Symptom(
            "extra_action",
            ours.step,
            f"it called {_written(ours)}, which {against} does not",
            cause=f"called `{ours.tool}` when it should not have",
            safe_evidence=f"{_written(ours)} should not have been called",
            basis="contrast",
            wrong_value=_written(ours),
        )
    if right.tool != ours.tool:
        return Symptom(
            "wrong_action",
            ours.step,
            f"it called {_written(ours)}, where {against} calls {_written(right)}",
            cause=f"called `{ours.tool}` instead of `{right.tool}`",
            safe_evidence=f"{_written(ours)} was the wrong tool",
            basis="contrast",
            wrong_value=_written(ours),
            right_value=_written(right),
        )
    name = arguments[0] if arguments else target_name(right.args) or ""
    wrong_value, right_value = narrowed(ours.args.get(name), right.args.get(name))
    origin = origin_of(case, ours.step, wrong_value, right_value)
    if not arguments:
        cause = f"called `{ours.tool}` on the wrong `{name}`"
    elif scale := scale_error(wrong_value, right_value):
        cause = f"passed `{ours.tool}` a `{name}` that is {scale}"
    else:
        cause = f"passed `{ours.tool}` a wrong `{name}`"
    if wrong_value is None or right_value is None:  # One side lacks an item, so the whole values say more.
        wrong_value, right_value = ours.args.get(name), right.args.get(name)
    passed = f"it passed `{ours.tool}` {shown(wrong_value)} in `{name}`"
    others = "also different: " + ", ".join(f"`{one}`" for one in arguments[1:]) if arguments[1:] else ""
    return Symptom(
        "wrong_value" if arguments else "wrong_action",
        ours.step,
        _joined(f"{passed}, where {against} has {shown(right_value)}", origin.text, others),
        cause=cause,
        safe_evidence=_joined(f"{passed}, which is wrong", origin.text),
        basis="contrast",
        origin_step=origin.step,
        points_at=origin.points_at,
        wrong_value=shown(wrong_value),
        right_value=shown(right_value),
    )


def rejected_write(case: Case, found: Contrast, lessons: Lessons) -> Symptom | None:
    """Return the last try at a wanted write that the tool refused, for the first write that has one."""
    for wanted in found.missing:
        tries = [
            (at, call) for at, call in case.trace.calls() if call.tool == wanted.tool and not only_looks(call)
        ]
        refused = [(at, call) for at, call in reversed(tries) if call.result and not call.result.success]
        refused.sort(key=lambda numbered: numbered[1].args != wanted.args)  # An exact try goes first.
        for step, call in refused:
            mismatch = nearest_partner(Act(call.tool, call.args, step), [wanted], lessons)
            if call.invalid or (mismatch and not mismatch.arguments):
                return failure(step, call, "ignored_error", was_last=case.stopped_after(call))
            if mismatch:
                return _refused(wrong_write(case, mismatch, found.against), call)
        if refused and len(refused) == len(tries):  # Every try had another target.
            step, call = refused[0]
            mismatch = Mismatch(Act(call.tool, call.args, step), wanted)
            return _refused(wrong_write(case, mismatch, found.against), call)
    return None


def _refused(symptom: Symptom, call: Call) -> Symptom:
    assert call.result
    refusal = f"the tool refused it: {brief(call.result.error or call.shown)}"
    return replace(
        symptom,
        evidence=_joined(symptom.evidence, refusal),
        safe_evidence=_joined(symptom.safe_evidence, refusal),
    )


def missing_write(case: Case, found: Contrast) -> Symptom:
    wanted, ending = found.missing[0], case.ending
    origin = origin_of_omission(case, wanted.args.get(target_name(wanted.args) or ""))
    stopped = (
        "" if ending.stop_reason == "done" else str(ending.detail) or f"it stopped at {ending.stop_reason}"
    )
    if any(call.tool == wanted.tool for _, call in case.trace.calls()):
        cause = f"left out one of the calls of `{wanted.tool}`"
    else:
        cause = f"never called `{wanted.tool}`"
    return Symptom(
        "missing_action",
        len(case.trace.steps) or None,
        _joined(f"it never called {_written(wanted)}, which {found.against} does", origin.text, stopped),
        cause=cause,
        safe_evidence=_joined("it ended without a change that was needed", stopped),
        basis="contrast",
        points_at=origin.points_at,
        right_value=_written(wanted),
    )
