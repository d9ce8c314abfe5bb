"""Forgives the ways in which models really miss the reply format."""

import re
from collections.abc import Sequence

from rigsplit.core.messages import Reply, ToolSpec
from rigsplit.parsing.arguments import repair
from rigsplit.parsing.commands import (
    command_in_prose,
    fenced_command,
    without_closing_words,
    without_quotes,
)
from rigsplit.parsing.exact import (
    BROKEN_CALL,
    CUT_OFF,
    MADE_UP_RESULT,
    NO_COMMAND,
    Reading,
    read_in_conversation,
    shell_call,
    shell_only,
    text_speech,
)
from rigsplit.parsing.speech import SAY, THINKING_CLOSES, spoken
from rigsplit.parsing.written_calls import read_written, real_name, starts_with_call

_DONE = re.compile(r"(?:\A|[\n.!。！:：]\s*)[*`]*(?:DONE|Done)[*`.!。\s]*\Z")
_CLAIMS_SUCCESS = re.compile(r"(?i)\A(?:the )?task (?:is|has been) (?:now )?(?:complete|done)|\A任务已?完成")
_CODE = re.compile(r"```.*```|\{.*\}", re.S)
_COURTESY = re.compile(r"(?i)\b(?:for|thank) you\b|请您?(?:稍[等候后]|耐心等待|放心)")
# Nobody hands a tool call to a person to run, so only a question or a condition holds it back.
_ASKS_FIRST = re.compile(
    r"(?i)[?？]|\b(?:would|example|let me know|please confirm|(?:if|once|when|after) you|you (?:can|could))\b"
    r"|[你您]可以|请您?确认|确认后|例如|如果[你您]"
)
# A shell command may also be advice, so any words that turn to the user hold it back.
_ADDRESSES_USER = re.compile(
    r"(?i)[?？]|\b(?:you|yourself|would|example|confirm|if|once|let me know)\b|[你您]可以|请|确认|例如|如果"
)
_ANNOUNCES = re.compile(r"(?i)\b(?:let me|let's|I will|I'll) |让我|我来|我先")
_OFFERS = re.compile(r"(?i)\b(?:show|give|suggest|recommend|explain)\b|示例|建议")


def read_as_meant(
    reply: Reply,
    exact: Reading,
    tools: Sequence[ToolSpec],
    *,
    native: bool,
    has_acted: bool,
    conversation: bool,
) -> Reading:
    if conversation and (not exact.calls or (not native and _closes_thinking(reply.message.content))):
        return _forgive_speech(reply, exact, tools, native=native)
    return forgive(reply, exact, tools, native=native, has_acted=has_acted)


def _closes_thinking(script: str) -> bool:
    """Thinking that has no opening tag can look like a command. In quotes or a here-document, a tag is data."""
    return bool(THINKING_CLOSES.search(without_quotes(script).partition("<<")[0]))


def forgive(
    reply: Reply, exact: Reading, tools: Sequence[ToolSpec], *, native: bool, has_acted: bool
) -> Reading:
    """Return what the reply was meant to ask for, given how it reads by the exact format."""
    if native and exact.calls:
        return _repair_names(_repair_arguments(reply, exact), tools)
    if native or exact.unreadable:
        return _read_text(reply, exact, tools, native=native, has_acted=has_acted)
    script = exact.calls[0].command if exact.calls and shell_only(tools) else None
    if not script:
        return _repair_names(exact, tools)
    if starts_with_call(script, tools) or _closes_thinking(script):
        return _read_text(reply, Reading(unreadable=NO_COMMAND), tools, native=False, has_acted=has_acted)
    return Reading((shell_call(without_closing_words(script)),))


def _repair_names(reading: Reading, tools: Sequence[ToolSpec]) -> Reading:
    if all(any(tool.name == call.tool for tool in tools) for call in reading.calls):
        return reading
    calls = tuple(call.but(tool=real_name(call.tool, tools) or call.tool) for call in reading.calls)
    return Reading(calls, reading.unreadable)


def _repair_arguments(reply: Reply, reading: Reading) -> Reading:
    if reading.unreadable in (None, CUT_OFF):
        return reading
    calls = tuple(
        call.but(args=args, invalid=None) if call.invalid and (args := repair(asked.arguments)) else call
        for call, asked in zip(reading.calls, reply.message.calls, strict=True)
    )
    return Reading(calls, reading.unreadable if any(call.invalid for call in calls) else None)


def _says_done(text: str) -> bool:
    return bool(re.match(r"DONE\b", text) or _DONE.search(text, max(0, len(text) - 100)))


def _read_text(
    reply: Reply, exact: Reading, tools: Sequence[ToolSpec], *, native: bool, has_acted: bool
) -> Reading:
    if reply.finish == "length":
        return Reading(unreadable=CUT_OFF)
    written = read_written(reply, tools, any_name=not native)
    text = written.answer
    if written.calls:
        return Reading(written.calls if native else written.calls[:1])
    if written.has_markup or written.has_result:
        return Reading(unreadable=BROKEN_CALL if written.has_markup else MADE_UP_RESULT)
    fenced = fenced_command(text) if any(tool.name == "bash" for tool in tools) else None
    if native:
        # A final answer often quotes what was run, so a fence among prose counts only before any call.
        only_fence = text.startswith("```") and text.endswith("```")
        meant = only_fence or not (has_acted or _CLAIMS_SUCCESS.match(text))
        return Reading((shell_call(fenced),)) if fenced and meant else exact
    if _says_done(fenced or text):
        return Reading()
    command = fenced or (command_in_prose(text) if shell_only(tools) else None)
    return Reading((shell_call(command),)) if command else exact


def _forgive_speech(reply: Reply, exact: Reading, tools: Sequence[ToolSpec], *, native: bool) -> Reading:
    """In a conversation, tell a call that missed the format from one that is shown to the user."""
    if reply.finish == "length":
        return Reading(unreadable=CUT_OFF)
    text = spoken(reply.message.content)
    if not native and shell_only(tools) and SAY.match(text):
        return text_speech(text)
    written = read_written(reply, tools, any_name=not native and exact.unreadable is not None)
    words = _COURTESY.sub("", _CODE.sub(" ", text))
    if written.calls and (
        written.has_markup or starts_with_call(text, tools) or not _ASKS_FIRST.search(words)
    ):
        return Reading(written.calls if native else written.calls[:1])
    if written.has_markup or written.has_result:
        return Reading(unreadable=BROKEN_CALL if written.has_markup else MADE_UP_RESULT)
    if native:  # The model has a proper way to run a command, so a fence is there to be read.
        return exact
    if written.calls:
        return text_speech(text)
    if shell_only(tools) and text.endswith("```") and not _ADDRESSES_USER.search(words):
        announced = _ANNOUNCES.search(words) and not _OFFERS.search(words)
        if (announced or not words.strip()) and (command := fenced_command(text)):
            return Reading((shell_call(command),))
    if text.startswith("```") and words.strip() and shell_only(tools):
        return text_speech(text)
    return read_in_conversation(reply.but(message=reply.message.but(content=text)), "text", tools)
