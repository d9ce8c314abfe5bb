"""Finds the calls that a reply holds as text, by the table in markup.py."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rigsplit.core.messages import Reply, ToolSpec
from rigsplit.core.trace import Call
from rigsplit.parsing.arguments import literal
from rigsplit.parsing.markup import MARKUPS, RESULT
from rigsplit.parsing.speech import split_thinking

_OPENINGS = [(re.compile(markup.opening, re.M), markup) for markup in MARKUPS]
_ANY_OPENING = re.compile("|".join(f"(?:{markup.opening})" for markup in MARKUPS), re.M)
_LEFTOVERS = re.compile(
    r"<\|close\|>\w*+|<\|(?:start|channel)\|>\w*+|<[^<>\n]{1,60}+>|```(?:json|xml)?|[\s\[\],;]"
)
_ANNOUNCEMENT = re.compile(
    r"(?:\A|[.!。！\n,，] ?)(?:Now |First )?(?:[Ll]et me (?!know)|[Ll]et's |I'll |I will |让我|我来|我先)"
    r"(?:[^.。\n]|\.\w)*+[.。]*\Z"
)
_NAME_ENDS = re.compile(r"""[<\[({\s"']""")
_NAME_PREFIX = re.compile(r"\A(?:functions?|tools?|default_api|call)[.:/_]")
_NAME_SUFFIX = re.compile(r"(?:[:.]\d+|[._]?(?:commentary|analysis|json))+\Z")


class _Span(NamedTuple):
    start: int
    end: int
    calls: list[Call]
    certain: bool


@dataclass(frozen=True)
class Written:
    """What the text of a reply holds."""

    answer: str  # the text without its thinking, up to any made-up result
    calls: tuple[Call, ...]
    has_markup: bool  # True even if no whole call could be read from it
    has_result: bool


def real_name(name: str, tools: Sequence[ToolSpec]) -> str | None:
    """Return the tool that `name` means once the markup around it is gone, if there is one."""
    names = [tool.name for tool in tools]
    plain = _NAME_ENDS.split(name[:200].rpartition("to=")[2].strip("\"'` \n"))[0]
    short = _NAME_PREFIX.sub("", plain)
    for guess in (name, plain, short, _NAME_SUFFIX.sub("", plain), _NAME_SUFFIX.sub("", short)):
        if guess in names:
            return guess
        alike = [known for known in names if known.lower() == guess.lower()]
        if len(alike) == 1:
            return alike[0]
    return None


def _types(schema: Any) -> set[str]:
    if not isinstance(schema, dict):
        return set()
    if "$ref" in schema:
        return {"object"}
    kind = schema.get("type")
    types = set(map(str, kind if isinstance(kind, list) else [kind])) if kind else set()
    if isinstance(schema.get("enum"), list) and not any(isinstance(one, str) for one in schema["enum"]):
        types.add("number")
    for key in ("anyOf", "oneOf", "allOf"):
        if isinstance(schema.get(key), list):
            types = types.union(*map(_types, schema[key]))
    return types


def _typed(value: Any, schema: Any) -> Any:
    types = _types(schema)
    if type(value) is int and types - {"null"} == {"string"}:
        return str(value)
    if isinstance(value, list) and "array" in types:
        return [_typed(one, schema.get("items")) for one in value]
    if isinstance(value, dict) and types and isinstance(fields := schema.get("properties"), dict):
        return {key: _typed(one, fields.get(key)) for key, one in value.items()}
    if not isinstance(value, str) or not types:
        return value
    if not value.strip() and types - {"null"} in ({"array"}, {"object"}):
        return [] if "array" in types else {}
    if "string" in types and not (types & {"object", "array"} and value.startswith(("{", "["))):
        return None if "null" in types and value == "null" else value
    return literal(value)


def _fitted(call: Call, tools: Sequence[ToolSpec]) -> Call:
    """Give a call its tool's real name, and give its arguments the types of that tool's schema."""
    name = real_name(call.tool, tools) or call.tool
    schemas = next((tool.parameters.get("properties") for tool in tools if tool.name == name), None)
    if not isinstance(schemas, dict):
        return call.but(tool=name)
    return Call(tool=name, args={key: _typed(value, schemas.get(key)) for key, value in call.args.items()})


def _spans(text: str) -> Iterator[_Span]:
    place = 0
    while place < len(text) and (found := _ANY_OPENING.search(text, place)):
        start = found.start()
        opening, markup = next(
            (match, markup) for pattern, markup in _OPENINGS if (match := pattern.match(text, start))
        )
        calls: list[Call] = []
        end = opening.end()
        if markup.body:
            calls, end = markup.body(text, end, opening[1] if opening.re.groups else "")
        if calls or markup.certain:
            yield _Span(start, end, calls, markup.certain)
        place = max(end, start + 1)


def _outside_calls(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    """Return the first match that is not part of a call's arguments."""
    spans = (span for span in _spans(text) if span.calls)
    found = pattern.search(text)
    while found and (span := next(spans, None)) and span.start <= found.start():
        if found.start() < span.end:
            found = pattern.search(text, span.end)
    return found


def starts_with_call(text: str, tools: Sequence[ToolSpec]) -> bool:
    first = next(_spans(text), None)
    if not first or text[: first.start].strip("[ \n"):
        return False
    return first.certain or any(real_name(call.tool, tools) for call in first.calls)


def _is_only_markup(text: str) -> bool:
    return not _LEFTOVERS.sub("", text)


def _closing_spans(thinking: str) -> tuple[list[_Span], bool]:
    """Return the calls with which the thinking ends, and whether it holds others, which were only ideas."""
    spans, end = list(_spans(thinking)), len(thinking)
    closing = []
    while spans and _is_only_markup(thinking[spans[-1].end : end]):
        closing.append(spans.pop())
        end = closing[-1].start
    return closing[::-1], any(span.certain for span in spans)


def read_written(reply: Reply, tools: Sequence[ToolSpec], *, any_name: bool = False) -> Written:
    """Read a reply's text. Without `any_name`, a call that has no markup must name one of the tools."""
    thinking, answer = split_thinking(reply.message.content, _outside_calls)
    if result := _outside_calls(RESULT, answer):
        answer = answer[: result.start()].strip()
    spans, mused = list(_spans(answer)), False
    is_empty = _is_only_markup(answer)
    if not spans and (is_empty or (len(answer) < 300 and _ANNOUNCEMENT.search(answer))):
        spans, mused = _closing_spans(thinking.strip() or reply.reasoning)
    has_markup = any(span.certain for span in spans)
    calls = tuple(
        _fitted(call, tools)
        for span in spans
        for call in span.calls
        if has_markup or any_name or real_name(call.tool, tools)
    )
    return Written(answer, calls, has_markup or (mused and is_empty), result is not None)
