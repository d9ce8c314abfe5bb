"""Turns a log's list of messages, in the shape of any API, into steps."""

from collections.abc import Iterator, Sequence
from math import inf

from rigsplit.core.messages import Json, Message, ToolSpec, Usage
from rigsplit.core.nesting import check_depth
from rigsplit.core.trace import Call, Step
from rigsplit.interop.trials import BadField, Transcript, checked
from rigsplit.parsing.exact import read_exactly, shell_call
from rigsplit.tools.foreign import answered, shell_outcome, written_commands
from rigsplit.wire import messages as wire
from rigsplit.wire.messages import BadMessage, Entry, read_entries, results_of
from rigsplit.wire.tools import OfferedTools


def read_tools(definitions: list[Json] | None) -> tuple[ToolSpec, ...]:
    return tuple(
        OfferedTools(one for one in definitions or () if one.keys() & {"name", "type", "function"}).specs
    )


def read_usage(counts: Json | None) -> Usage:
    """A log may give the sum of many calls, and their cost."""
    cost = Usage(cost_usd=(counts or {}).get("cost_usd")).cost_usd
    return checked(wire.read_usage(counts, most=inf).but(cost_usd=cost))


def read_messages(messages: list[Json]) -> tuple[list[Message], tuple[Step, ...]]:
    """Return the messages before the model's first reply, and the steps."""
    transcript = Transcript()
    for reply, after in _turns(messages):
        if reply:
            after = _add_step(transcript, reply, after)
        for entry in after:
            # Text that comes in one message with results is the scaffold's reminder, not a person's words.
            if entry.message.role == "user" and not entry.beside_results:
                transcript.user(entry.message.content)
            elif entry.message.role != "tool":
                transcript.context(entry.message)
    return transcript.opening, transcript.steps()


def _turns(messages: list[Json]) -> Iterator[tuple[Entry | None, Sequence[Entry]]]:
    """Yield each reply with the messages that follow it. Those before the first reply come with None."""
    reply, after = None, list[Entry]()
    try:
        for entry in read_entries(messages):
            if entry.message.role == "assistant":
                yield reply, after
                reply, after = entry, []
            else:
                after.append(entry)
    except BadMessage as error:
        raise BadField(str(error)) from None
    yield reply, after


def _add_step(transcript: Transcript, entry: Entry, after: Sequence[Entry]) -> Sequence[Entry]:
    """Return the messages that are still to be added."""
    said, fields = entry.message, entry.fields
    if not all(call.name for call in said.calls):
        raise BadField("a call of a tool has no name")
    reply = entry.reply().but(
        usage=read_usage(fields.get("usage")),
        seconds=float(fields.get("seconds") or 0),
        raw={"content": list(entry.unknown)} if entry.unknown else None,
    )
    reading = read_exactly(reply, "native", ())
    calls = [
        answered(call, result.content, result.native) if result else call
        for call, result in zip(
            reading.calls, results_of(said.calls, (one.message for one in after)), strict=True
        )
    ]
    check_depth([call.args for call in calls])
    if after and not calls and (command := _written_command(said, after[0].message)):
        calls, after = [command], after[1:]
    transcript.reply(reply, calls, unreadable=reading.unreadable, user_turns=fields.get("user_turns") or ())
    return after


def _written_command(said: Message, answer: Message) -> Call | None:
    """Some agents write a command in a code fence, and get its exit code and output as the user's message."""
    has_exit_code = answer.role == "user" and shell_outcome(answer.content)
    commands = written_commands(said.content) if has_exit_code else []
    return answered(shell_call(commands[0]), answer.content, {}) if len(commands) == 1 else None
