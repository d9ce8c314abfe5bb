"""Makes any history one that an API accepts, whichever model wrote it and whatever was cut from it."""

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from rigsplit.core.messages import Message, ToolSpec
from rigsplit.core.text import head_and_tail

Json = dict[str, Any]
BLANK = "(no content)"  # several APIs refuse an empty message
LONGEST_ARGUMENTS = 100_000
_NOT_IN_NAMES = re.compile(r"[^a-zA-Z0-9_-]")


class Answered(NamedTuple):
    """A call with a valid id, name and arguments, and its result."""

    id: str
    name: str
    arguments: str
    result: str


class Turn(NamedTuple):
    role: str  # never "tool"
    text: str
    calls: Sequence[Answered] = ()
    native: Mapping[str, Any] = {}  # empty unless this very model wrote it


def wire_names(tools: Sequence[ToolSpec]) -> dict[str, str]:
    """Stand-ins for the names that an API would refuse."""
    return {
        tool.name: f"{_legal(tool.name)[:55]}_{zlib.crc32(tool.name.encode()):08x}"
        for tool in tools
        if _legal(tool.name) != tool.name
    }


def turns(
    messages: Sequence[Message], origin: str, ids: re.Pattern[str], names: Mapping[str, str]
) -> list[Turn]:
    """Each call gets its result, right after it. An id that `ids` does not match is replaced."""
    starts = [index for index, message in enumerate(messages) if index == 0 or message.role == "assistant"]
    made: list[Turn] = []
    used: set[str] = set()
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=False):
        rest = list(messages[start:end])
        if rest[0].role == "assistant":
            reply, calls = rest.pop(0), list[Answered]()
            for call in reply.calls:
                place = next(
                    (i for i, m in enumerate(rest) if m.role == "tool" and m.call_id == call.id), None
                )
                result = "(not run)" if place is None else _filled(rest.pop(place).content)
                # Kimi numbers its ids (NAME:0) afresh in each reply, and must see them unchanged.
                id, taken = call.id, {each.id for each in calls} if ":" in call.id else used
                number = len(used)
                while id in taken or not ids.fullmatch(id):
                    id, taken, number = f"call_{number}", used, number + 1
                used.add(id)
                calls.append(
                    Answered(id, names.get(call.name) or _legal(call.name), _valid(call.arguments), result)
                )
            text = (reply.content if reply.content.strip() else "") if calls else _filled(reply.content)
            made.append(
                Turn("assistant", text, calls, reply.native if reply.native.get("origin") == origin else {})
            )
        # A result whose call was dropped is still worth reading.
        made += [Turn("user" if m.role == "tool" else m.role, _filled(m.content)) for m in rest]
    return made


def parts(turn: Turn) -> Iterator[tuple[str | Answered | None, Json]]:
    """The text and calls of a reply, with its sealed reasoning (None) back where it stood among them.

    `native["layout"]` lists `{"text": length}`, `{"call": true}` or neither, each with what to `keep`.
    """
    layout: list[Json] = list(turn.native.get("layout", [{"text": len(turn.text)}]))
    if sum(slot.get("text", 0) for slot in layout) != len(turn.text):  # the scaffold changed the text
        layout = [slot for slot in layout if "text" not in slot]
        first_call = next((index for index, slot in enumerate(layout) if "call" in slot), len(layout))
        layout.insert(first_call, {"text": len(turn.text)})
    text, calls = turn.text, list(turn.calls)
    held: list[tuple[None, Json]] = []  # reasoning with nothing after it is refused
    for slot in layout + [{"call": True}] * len(calls):
        part: str | Answered | None = None
        if "text" in slot:
            piece, text = text[: slot["text"]], text[slot["text"] :]
            part = piece if piece.strip() else None
        elif "call" in slot:
            part = calls.pop(0) if calls else None
        else:
            held.append((None, slot["keep"]))
        if part:
            yield from held
            yield part, slot.get("keep", {})
            held = []


def as_object(arguments: str) -> Json | None:
    with suppress(ValueError, TypeError):
        if isinstance(value := from_json(arguments, allow_inf_nan=False), dict):
            return value
    return None


def _valid(arguments: str) -> str:
    """Broken or huge arguments would get every later request refused."""
    value = as_object(arguments)
    if value is not None and len(arguments) > LONGEST_ARGUMENTS:
        short = {
            key: head_and_tail(item, 2000) if isinstance(item, str) else item for key, item in value.items()
        }
        arguments = to_json(short, inf_nan_mode="null").decode()
    return arguments if value is not None and len(arguments) <= LONGEST_ARGUMENTS else "{}"


@lru_cache(maxsize=1024)
def _legal(name: str) -> str:
    return _NOT_IN_NAMES.sub("_", name)[:64] or "unnamed"


def _filled(text: str) -> str:
    return text if text and not text.isspace() else BLANK
