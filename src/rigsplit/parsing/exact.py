"""Reads a reply by the exact format of its protocol."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rigsplit.core.messages import Reply, ToolSpec
from rigsplit.core.phrase import Phrase
from rigsplit.core.trace import Call
from rigsplit.parsing.speech import SAY, spoken
from rigsplit.wire.reading import json_object

# Why a reply could not be read. Each id also names what the model is told, in agent/texts.yaml.
CUT_OFF = Phrase("reason_cut_off")
BAD_ARGUMENTS = Phrase("reason_bad_arguments")
NO_COMMAND = Phrase("reason_no_command")
NO_OBJECT = Phrase("reason_no_object")
NO_SPEECH = Phrase("reason_no_speech")
BROKEN_CALL = Phrase("reason_broken_call")
MADE_UP_RESULT = Phrase("reason_made_up_result")

# This matches the start of a sentence, Markdown, a tag or JSON. No shell command starts like that.
_PROSE = re.compile(
    r"""(?!(?:R|Rscript|Xvfb|Xorg|Xvnc) )"""  # These programs look like the start of a sentence.
    r"""[A-Z][a-z']*(?:[,:.!]|\s+[a-zA-Z`]|$)|(?:OK|DONE)\b|[^\x00-\x7f](?![^\s=]*=)"""
    r"""|```|<[a-zA-Z|｜/]|\{\s*"|\*\*|\d+\. |[-$] """
)
_CLOSING_DONE = re.compile(r"(?:\A|(?<=[\n.!?。！？]))[ \t]*[*`]*DONE[*`.!。\s]*\Z")
_OPENING_DONE = re.compile(r"\A[*`]*DONE\b[*`.!:。：\s-]*")
_STARTS_AS_CALL = re.compile(r"```|[{<]")
_CALL_OBJECT = re.compile(r"""\{\s*["']tool["']\s*:""")


@dataclass(frozen=True)
class Reading:
    """What a reply asks for. If it is readable and has neither calls nor speech, the model is done."""

    calls: tuple[Call, ...] = ()
    unreadable: Phrase | None = None
    ask_again: str | None = None  # If the reply is unreadable, the model is told this and the run goes on.
    speech: str | None = None  # words for the user, in a conversation


def shell_only(tools: Sequence[ToolSpec]) -> bool:
    return [tool.name for tool in tools] == ["bash"]


def is_prose(line: str) -> bool:
    return bool(_PROSE.match(line.strip()))


def shell_call(command: str) -> Call:
    return Call(tool="bash", args={"command": command})


def read_exactly(reply: Reply, protocol: str, tools: Sequence[ToolSpec]) -> Reading:
    return _read_native(reply) if protocol == "native" else _read_text(reply, tools)


def _read_native(reply: Reply) -> Reading:
    calls = []
    for asked in reply.message.calls:
        args = json_object(asked.arguments.strip() or "{}")
        if reply.finish == "length" and asked is reply.message.calls[-1] and not args:
            args = None  # Some servers turn cut-off arguments into {}.
        invalid = "unreadable_arguments" if args is None else None
        calls.append(Call(id=asked.id, tool=asked.name, args=args or {}, invalid=invalid))
    if any(call.invalid for call in calls):
        return Reading(tuple(calls), CUT_OFF if reply.finish == "length" else BAD_ARGUMENTS)
    return Reading(tuple(calls))


def _read_text(reply: Reply, tools: Sequence[ToolSpec]) -> Reading:
    text = reply.message.content.strip()
    if text == "DONE":
        return Reading()
    if reply.finish == "length":
        return Reading(unreadable=CUT_OFF)
    if SAY.match(text):  # With no user to answer, these are the agent's last words.
        return Reading()
    if shell_only(tools):
        if not text or is_prose(text) or ("\n```" in text and "<<" not in text):
            return Reading(unreadable=NO_COMMAND)
        return Reading((shell_call(text),))
    match json_object(text):
        case {"tool": str(tool), "args": dict(args)}:
            return Reading((Call(tool=tool, args=args),))
    return Reading(unreadable=NO_OBJECT)


def read_in_conversation(reply: Reply, protocol: str, tools: Sequence[ToolSpec]) -> Reading:
    """Read a reply in a conversation, where what is not a call is meant for the user."""
    exact, text = read_exactly(reply, protocol, tools), reply.message.content.strip()
    if protocol == "native":
        return exact if exact.calls else Reading(speech=spoken(text))
    if exact.unreadable == CUT_OFF:
        return exact
    if not exact.unreadable and not SAY.match(text):
        return exact
    # A call that missed the format must not reach the user.
    if _STARTS_AS_CALL.match(text) or (not shell_only(tools) and _CALL_OBJECT.search(text)):
        return Reading(unreadable=NO_SPEECH)
    return text_speech(text)


def text_speech(text: str) -> Reading:
    """Return the words for the user without the protocol's own. If only DONE was said, the agent is done."""
    words = SAY.sub("", spoken(text))
    if not words:
        return Reading(unreadable=NO_SPEECH)
    words = _OPENING_DONE.sub("", _CLOSING_DONE.sub("", words)).strip()
    return Reading(speech=words or None)
