"""What ended a run, or its check, too early."""

from itertools import takewhile

from rigsplit.core.text import brief, plural
from rigsplit.core.trace import Ending, Step, Trace
from rigsplit.parsing.written_calls import read_written
from rigsplit.scoring.diagnosis.errors import failure
from rigsplit.scoring.diagnosis.replies import call_as_text, made_up_result, ran_markup, reply_text
from rigsplit.scoring.diagnosis.symptom import Symptom

_FLOOD = 16_000  # characters


def cause_of_stop(trace: Trace, ending: Ending) -> Symptom | None:
    steps, calls, last = trace.steps, trace.calls(), len(trace.steps) or None
    match ending.stop_reason:
        case "done" if steps and not steps[-1].calls and read_written(steps[-1].reply, ending.tools).calls:
            return call_as_text(steps[-1])
        case "format_error" if steps:
            first = [*takewhile(lambda step: step.unreadable, reversed(steps))] or [steps[-1]]
            has_call = read_written(first[-1].reply, ending.tools).calls
            if not has_call and (made_up := made_up_result(first[-1])):
                return made_up
            return Symptom("unreadable_reply", first[-1].number, f"{ending.detail}: {reply_text(first[-1])}")
        case "loop_detected" if not steps[-1].calls:
            same = list(takewhile(lambda step: step.user_turns == steps[-1].user_turns, reversed(steps)))
            told = brief(steps[-1].user_turns[-1].told)
            return Symptom("loop", same[-1].number + 1, f"{len(same)} times in a row, it said: {told}")
        case "loop_detected":
            same = list(takewhile(lambda step: _signatures(step) == _signatures(steps[-1]), reversed(steps)))
            call = same[-1].calls[0]
            if ran_markup(same[-1], ending):
                return call_as_text(same[-1])
            if call.invalid or (call.result and call.result.blocked):
                return failure(same[-1].number, call, "loop")
            # If the call succeeded, making it was right, and the mistake is the first repeat.
            number = same[-1].number + 1 if call.succeeded else same[-1].number
            return Symptom("loop", number, f"{len(same)} times in a row: {brief(str(call))}")
        case "timeout":
            hung = [(at, call) for at, call in calls if call.result and call.result.timed_out]
            if hung and sum(call.seconds for _, call in hung) > ending.seconds / 2:
                return failure(*hung[0], "hung_command")
        case "context_overflow" if not calls:
            return Symptom("task_too_long", None, "the task alone does not fit the model's context")
        case "context_overflow":
            at, call = max(calls, key=lambda numbered: len(numbered[1].shown))
            if len(call.shown) > max(_FLOOD, sum(len(other.shown) for _, other in calls) / 3):
                return Symptom(
                    "flooded_context", at, f"{brief(str(call))} returned {len(call.shown):,} characters"
                )
            return Symptom(
                "outgrew_context", last, f"the history no longer fitted after {plural(len(steps), 'step')}"
            )
        case "refusal" | "resource_limit":
            return Symptom(ending.stop_reason, last, str(ending.detail))
    return None


def check_timed_out(ending: Ending) -> Symptom | None:
    if ending.check and ending.check.timed_out:
        return Symptom("check_timed_out", None, "the check reached its time limit and gave no verdict")
    return None


def _signatures(step: Step) -> list[str]:
    return [call.signature for call in step.calls]
