"""Replies that went wrong before any tool ran."""

import re
from collections.abc import Iterator

from rigsplit.core.text import brief, brief_end
from rigsplit.core.trace import Ending, Step, Trace
from rigsplit.parsing.markup import RESULT
from rigsplit.parsing.written_calls import read_written, real_name, starts_with_call
from rigsplit.scoring.diagnosis.symptom import Symptom

_MADE_UP_RESULT = re.compile(rf"{RESULT.pattern}|^exit code: \d", re.M)
_CALL_AS_JSON = re.compile(r'"(?:name|tool)": ?"\w+", ?"arg')


def bad_replies(trace: Trace, ending: Ending) -> Iterator[Symptom]:
    last_success = max((number for number, call in trace.calls() if call.succeeded), default=0)
    for step in trace.steps:
        made_good = (step.unreadable or step.interventions) and step.number <= last_success
        if not made_good and (made_up := made_up_result(step)):
            yield made_up
        if step.number > last_success and ran_markup(step, ending):
            yield call_as_text(step)
    last = trace.steps[-1] if trace.steps else None
    if last and not last.calls and not last.unreadable:
        if last.reply.finish == "length":
            yield Symptom("unreadable_reply", last.number, "the reply was cut off by the length limit")
        elif read_written(last.reply, ending.tools).has_markup or _CALL_AS_JSON.search(
            last.reply.message.content
        ):
            yield call_as_text(last)


def garbled_name(symptom: Symptom, trace: Trace, ending: Ending) -> Symptom | None:
    """A real tool's name with markup around it is not a tool that the model made up."""
    if symptom.kind != "made_up_tool":
        return None
    for number, call in trace.calls():
        if number == symptom.step and call.invalid == "unknown_tool" and real_name(call.tool, ending.tools):
            return Symptom("unreadable_reply", number, f"a tool's name came garbled: {brief(call.tool)}")
    return None


def made_up_result(step: Step) -> Symptom | None:
    text = step.reply.message.content
    if _MADE_UP_RESULT.search(text):
        return Symptom("made_up_result", step.number, f"the model wrote a result itself: {brief(text)}")
    return None


def call_as_text(step: Step) -> Symptom:
    text = reply_text(step) or brief_end(step.reply.reasoning)
    return Symptom(
        "unreadable_reply",
        step.number,
        f"a call came as text, and neither the server nor the scaffold read it: {text}",
    )


def reply_text(step: Step) -> str:
    return brief(" ".join(call.arguments for call in step.reply.message.calls) or step.reply.message.content)


def ran_markup(step: Step, ending: Ending) -> bool:
    """Whether the text protocol took a call's markup for a shell command."""
    text = step.reply.message.content.strip()
    return any(call.command == text for call in step.calls) and starts_with_call(text, ending.tools)
