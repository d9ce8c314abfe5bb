"""Reads OpenTelemetry spans under the GenAI conventions, today's and the older ones.

They come as OTLP's JSON, or as the Python SDK's console exporter prints them.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from rigsplit.core.messages import Json
from rigsplit.core.phrase import Phrase
from rigsplit.core.trace import UserTurn
from rigsplit.interop.formats.base import Format, Source, logged_trial
from rigsplit.interop.formats.chat import OTHER_CHOICES, news_in
from rigsplit.interop.records import BadField, parse_json
from rigsplit.interop.transcript import read_messages, read_tools
from rigsplit.interop.trials import Trial
from rigsplit.util.nesting import check_depth
from rigsplit.wire.reading import CALLS, RESULTS, first_of, parts_of

UNKNOWN_OUTCOME = "rigsplit.outcome_unknown"  # on a call in our own export that may have worked or failed
USER_TURN = "rigsplit.user_turn"  # the name of an event in our own export
_CHATS = ("chat", "text_completion", "generate_content", "completion")
_DETAILS = ("gen_ai.client.inference.operation.details", "gen_ai.content.prompt", "gen_ai.content.completion")
_MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_FAILED = {
    **dict.fromkeys((1, "STATUS_CODE_OK", "OK"), False),
    **dict.fromkeys((2, "STATUS_CODE_ERROR", "ERROR"), True),
}


@dataclass
class Span:
    line: int
    trace: str
    id: str
    parent: str
    start: float  # in seconds
    end: float
    attributes: Json
    failed: bool | None  # None: its status is unset
    status_text: str
    events: list[tuple[str, Json]] = field(default_factory=list)


@dataclass
class _Exchange:
    """A model call, and the calls of tools that followed it."""

    chat: Span | None
    tools: list[Span] = field(default_factory=list)


class OpenTelemetry(Format):
    """The spans of one run may be spread over many records of a file."""

    name = "OpenTelemetry spans"
    keys = ("resourceSpans", "resourceLogs", "gen_ai.operation.name")

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        # Both are put aside, by the ids of their trace and their span.
        self._spans: dict[str, dict[str, Callable[[], Span]]] = defaultdict(dict)
        self._events: dict[tuple[str, str], list[Callable[[], tuple[str, Json]]]] = defaultdict(list)
        self._conversations: dict[str, str] = {}  # by trace

    def claims_record(self, record: Json) -> bool:
        is_span = "attributes" in record and ("context" in record or "traceId" in record)
        return is_span or "resourceSpans" in record or "resourceLogs" in record

    def read_record(self, record: Json, line: int) -> list[Trial]:
        alone = [(record, record.get("resource") or {})] if "attributes" in record else []
        spans = [_span(span, resource, line) for span, resource in alone or _items(record, "Spans", "spans")]
        for span in spans:
            self._spans[span.trace][span.id] = self.put_aside(span)
            if name := first_of(span.attributes, "gen_ai.conversation.id", "session.id"):
                self._conversations[span.trace] = str(name)
        # Some instrumentations send the messages as log records that point at their span.
        for log, _ in _items(record, "Logs", "logRecords"):
            attributes, body = _attributes(log.get("attributes")), _value(log.get("body"))
            name = log.get("eventName") or attributes.get("event.name") or ""
            fields = attributes | body if isinstance(body, dict) else attributes
            self._events[log.get("traceId", ""), log.get("spanId", "")].append(self.put_aside((name, fields)))
        return []

    def finish(self) -> Iterator[Trial]:
        for spans in self._by_run():
            with self.reading(spans[0].line):
                if trial := _trial(spans, self.source):
                    yield self.logged(trial, spans[0].line)

    def _by_run(self) -> Iterator[list[Span]]:
        """Yield the spans of each conversation in order of time. A trace that names none is one by itself."""
        runs: dict[str, list[str]] = defaultdict(list)
        for trace in self._spans:
            runs[self._conversations.get(trace, trace)].append(trace)
        for traces in runs.values():
            spans = [load() for trace in traces for load in self._spans[trace].values()]
            for span in spans:
                span.events += [load() for load in self._events.pop((span.trace, span.id), [])]
            yield sorted(spans, key=lambda span: span.start)


# From JSON to spans


def _value(value: Json | None) -> Any:
    kind, inner = next(iter((value or {}).items()), (None, None))
    if kind == "arrayValue":
        return list(map(_value, (inner or {}).get("values") or []))
    if kind == "kvlistValue":
        return _attributes((inner or {}).get("values"))
    return int(inner or 0) if kind == "intValue" else inner


def _attributes(pairs: list[Json] | Json | None) -> Json:
    return pairs if isinstance(pairs, dict) else {one["key"]: _value(one.get("value")) for one in pairs or []}


def _seconds(span: Json, which: str) -> float:
    if written := span.get(f"{which}_time"):
        return datetime.fromisoformat(written).timestamp()
    return int(span.get(f"{which}TimeUnixNano") or 0) / 1e9


def _items(record: Json, kind: str, name: str) -> Iterator[tuple[Json, Json]]:
    """Yield each span or log record with its resource."""
    for group in record.get(f"resource{kind}") or []:
        for scope in first_of(group, f"scope{kind}", f"instrumentationLibrary{kind}") or []:
            for item in scope.get(name) or []:
                yield item, group.get("resource") or {}


def _span(span: Json, resource: Json, line: int) -> Span:
    context, status = span.get("context") or {}, span.get("status") or {}
    attributes = _attributes(resource.get("attributes")) | _attributes(span.get("attributes"))
    return Span(
        line=line,
        trace=str(context.get("trace_id") or span["traceId"]),
        id=str(context.get("span_id") or span["spanId"]),
        parent=str(first_of(span, "parentSpanId", "parent_id") or ""),
        start=_seconds(span, "start"),
        end=_seconds(span, "end"),
        attributes=attributes,
        failed=True if attributes.get("error.type") else _FAILED.get(first_of(status, "code", "status_code")),
        status_text=str(first_of(status, "message", "description") or ""),
        events=[(one["name"], _attributes(one.get("attributes"))) for one in span.get("events") or []],
    )


# From a span to its messages


def _structured(value: Any) -> Any:
    """Return the value of an attribute that may be JSON written as a string."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    try:
        return check_depth(parse_json(value.encode()))
    except json.JSONDecodeError:
        return value


def _facts(span: Span) -> Json:
    """Return a span's attributes, with those that were moved to an event."""
    moved = [fields for name, fields in span.events if name in _DETAILS]
    return {name: value for fields in [*moved, span.attributes] for name, value in fields.items()}


def _indexed(attributes: Json, prefix: str) -> list[Json]:
    """Turn attributes such as PREFIX.0.role and PREFIX.0.tool_calls.0.name into a list of objects."""
    items: dict[int, Json] = {}
    for name, value in attributes.items():
        index, _, rest = name.removeprefix(f"{prefix}.").partition(".")
        if name.startswith(f"{prefix}.") and index.isdigit():
            items.setdefault(int(index), {})[rest] = value
    return [items[index] for index in sorted(items)]


def _tidied(message: Json, role: str) -> Json:
    calls = _structured(message.get("tool_calls")) or _indexed(message, "tool_calls")
    calls = [{name.removeprefix("function."): value for name, value in call.items()} for call in calls]
    content = message.get("content")
    blocks = _structured(content)
    if isinstance(blocks, list) and blocks and all(isinstance(one, dict) and "type" in one for one in blocks):
        content = content if message.get("role", role) == "tool" else blocks
    return {"role": role} | message | {"content": content, "tool_calls": calls}


def _listed(value: Any, role: str) -> list[Json]:
    messages = _structured(value)
    if isinstance(messages, str):
        if messages.lstrip().startswith("[{"):  # SDKs cut attributes at a length that the user sets.
            raise BadField("a span's messages were cut short; raise the SDK's limit on an attribute's length")
        return [{"role": role, "content": messages}]
    return [{"role": role} | one for one in ([messages] if isinstance(messages, dict) else messages or [])]


def _event_body(fields: Json) -> Json:
    body = _structured(fields.get("gen_ai.event.content"))
    return body if isinstance(body, dict) else fields


def _asked(span: Span) -> list[Json]:
    attributes = _facts(span)
    messages = _listed(first_of(attributes, "gen_ai.input.messages", "gen_ai.prompt"), "user")
    messages = messages or [_tidied(one, "user") for one in _indexed(attributes, "gen_ai.prompt")]
    messages = messages or [
        _tidied(_event_body(fields), _MESSAGE_EVENTS[name])
        for name, fields in span.events
        if name in _MESSAGE_EVENTS
    ]
    if system := _structured(attributes.get("gen_ai.system_instructions")):
        return [{"role": "system", "content": system}, *messages]
    return messages


def _said(span: Span) -> Json:
    """Return the reply, which may stand in several messages. It is empty if the span holds no content."""
    attributes = _facts(span)
    choices = [_event_body(fields) for name, fields in span.events if name == "gen_ai.choice"]
    messages = (
        _listed(first_of(attributes, "gen_ai.output.messages", "gen_ai.completion"), "assistant")
        or [_tidied(one, "assistant") for one in _indexed(attributes, "gen_ai.completion")]
        or list(map(_choice, choices))
    )
    if len(messages) < 2:
        return messages[0] | {"role": "assistant"} if messages else {}
    indexes = {choice.get("index") for choice in choices}
    are_choices = int(attributes.get("gen_ai.request.choice.count") or 1) > 1 or len(indexes) > 1
    replies = messages[:1] if are_choices else messages
    parts = [part for one in replies for part in parts_of(one)]
    finish = replies[-1].get("finish_reason")
    return {
        "role": "assistant",
        "content": [*parts, OTHER_CHOICES] if are_choices else parts,
        "finish_reason": finish,
    }


def _choice(choice: Json) -> Json:
    message = _structured(choice.get("message")) or {}
    return _tidied(choice | (message if isinstance(message, dict) else {"content": message}), "assistant")


def _tool_definitions(span: Span) -> list[Json]:
    attributes = _facts(span)
    tools = _structured(attributes.get("gen_ai.tool.definitions")) or _indexed(
        attributes, "llm.request.functions"
    )
    objects = [one for one in map(_structured, tools) if isinstance(one, dict)]
    return [one | {"parameters": _structured(one.get("parameters"))} for one in objects]


# From the spans of one run to a trial


def _operation(span: Span) -> str:
    if named := first_of(span.attributes, "gen_ai.operation.name", "llm.request.type"):
        return str(named)
    if "gen_ai.tool.name" in span.attributes:
        return "execute_tool"
    return "chat" if "gen_ai.request.model" in span.attributes and _asked(span) else ""


def _kind(span: Span) -> str:
    operation = _operation(span)
    if operation == "execute_tool":  # A tool may call another.
        return f"{operation} {span.attributes.get('gen_ai.tool.name')}"
    return "chat" if operation in _CHATS else operation


def _without_doubles(spans: list[Span]) -> list[Span]:
    """A framework and its client may each make a span for the same call, under any of the names for one.

    The outer one is kept, unless only the inner one holds the reply, or there are several inner ones.
    """
    by_id, kinds = {span.id: span for span in spans}, {span.id: _kind(span) for span in spans}
    inside: dict[str, list[Span]] = defaultdict(list)
    for span in spans:
        outer, seen = by_id.get(span.parent), {span.id}
        while outer and not kinds[outer.id] and outer.id not in seen:  # Plain spans may lie between the two.
            seen.add(outer.id)
            outer = by_id.get(outer.parent)
        if outer and outer is not span and kinds[span.id] and kinds[outer.id] == kinds[span.id]:
            inside[outer.id].append(span)
    kept = {span.id: span for span in spans}  # by each span's id: the one that stands for its call
    doubles = set()
    for outer_id in sorted(inside, key=lambda one: -_depth(by_id[one], by_id)):
        outer, inners = by_id[outer_id], [kept[one.id] for one in inside[outer_id]]
        answering = [one for one in inners if not one.failed or _said(one)]
        if kinds[outer_id] == "chat" and len(answering) > 1:
            doubles.add(outer_id)
            continue
        inner = (answering or inners)[0]
        first, second = (inner, outer) if _said(inner) and not _said(outer) else (outer, inner)
        # Either may be the only one that has the tokens or the request.
        first.attributes, kept[outer_id] = second.attributes | first.attributes, first
        doubles |= {one.id for one in (outer, *inners) if one is not first}
    return [span for span in spans if span.id not in doubles]


def _depth(span: Span, by_id: dict[str, Span]) -> int:
    seen = {span.id}
    while span.parent in by_id and span.parent not in seen:
        span = by_id[span.parent]
        seen.add(span.id)
    return len(seen)


def _exchanges(spans: list[Span]) -> list[_Exchange]:
    exchanges: list[_Exchange] = []
    for span in _without_doubles(spans):
        operation = _operation(span)
        if span.attributes.get("rigsplit.role", "agent") != "agent":
            continue
        if operation in _CHATS and (not span.failed or _said(span)):
            exchanges.append(_Exchange(span))
        elif operation == "execute_tool":
            if not (exchanges and exchanges[-1].chat):
                exchanges.append(_Exchange(None))
            exchanges[-1].tools.append(span)
    return exchanges


def _trial(spans: list[Span], source: Source) -> Trial | None:
    """Return None for a trace with no GenAI span, such as that of a health check."""
    exchanges = _exchanges(spans)
    agent = next((span for span in spans if _operation(span) == "invoke_agent"), None)
    if not (exchanges or agent):
        return None
    chats = [exchange.chat for exchange in exchanges if exchange.chat]
    if agent and not exchanges and _said(agent):  # A hosted agent shows only its own span.
        exchanges = [_Exchange(span) for span in spans if _operation(span) == "invoke_agent"]
    ours = agent is not None and "rigsplit.task" in agent.attributes
    opening, steps = read_messages(_messages(exchanges, ours))
    trial = logged_trial("OpenTelemetry", source, _fields(spans, agent, chats), opening, steps)
    tools = {tool.name: tool for span in spans for tool in read_tools(_tool_definitions(span))}
    trial = trial.but(tools=tuple(tools.values()), time=f"{spans[0].start:020.6f}")
    if agent and ours:
        trial = trial.but(opening_turns=_turns(agent))
    if steps and not any(one.chat and _said(one.chat) for one in exchanges):
        return trial.but(notices=(Phrase("spans_have_no_content"),), has_content=False)
    return trial


def _fields(spans: list[Span], agent: Span | None, chats: list[Span]) -> Json:
    """Return what the spans say of the whole run, under the names that a chat log would use."""
    attributes: Json = {}
    for span in reversed([*filter(None, [agent]), *chats, *spans]):
        attributes |= span.attributes
    fields = {
        "id": first_of(attributes, "gen_ai.conversation.id", "session.id") or spans[0].trace,
        "model": first_of(attributes, "gen_ai.request.model", "gen_ai.response.model"),
        "scaffold": first_of(attributes, "gen_ai.agent.name", "service.name"),
        "settings": {
            name: value for name, value in attributes.items() if not name.startswith(("gen_ai.", "llm."))
        },
    }
    for name in ("task", "model", "repeat", "simulated", "stop_reason", "passed"):
        fields[name] = attributes.get(f"rigsplit.{name}", fields.get(name))
    # An evaluation may measure anything, such as relevance, so it is used only if --reward names it.
    for span in spans:
        for name, event in span.events:
            if name == "gen_ai.evaluation.result":
                value = first_of(event, "gen_ai.evaluation.score.value", "gen_ai.evaluation.score.label")
                fields.setdefault("evaluations", {})[str(event.get("gen_ai.evaluation.name"))] = value
    return fields


def _messages(exchanges: list[_Exchange], ours: bool) -> list[Json]:
    requests = [_asked(one.chat) if one.chat else [] for one in exchanges]
    messages = list(requests[0]) if requests else []
    for exchange, following in zip(exchanges, [*requests[1:], []], strict=False):
        # Our own spans say what the user said and what the scaffold said. A request does not tell them apart.
        news = [] if ours else [one for one in news_in(following) if one["role"] != "system"]
        reply = _reply(exchange.chat, ours)
        messages += [reply, *_results(reply["content"], exchange.tools, news, ours), *news]
        if exchange.chat and (note := exchange.chat.attributes.get("rigsplit.note")):
            messages.append({"role": "system", "content": note})
    return messages


def _reply(chat: Span | None, ours: bool) -> Json:
    if not chat:
        return {"role": "assistant", "content": []}
    said, attributes = _said(chat), chat.attributes

    def tokens(*names: str) -> Any:
        return first_of(attributes, *(f"gen_ai.usage.{name}" for name in names))

    counts = {
        "prompt_tokens": tokens("input_tokens", "prompt_tokens"),
        "completion_tokens": tokens("output_tokens", "completion_tokens"),
        "cached_tokens": tokens("cache_read.input_tokens"),
    }
    finishes = attributes.get("gen_ai.response.finish_reasons") or [None]
    reply = {
        "role": "assistant",
        "content": parts_of({"role": "assistant"} | said),
        "finish_reason": said.get("finish_reason") or finishes[0],
        "seconds": max(0, chat.end - chat.start),
        "usage": (counts if any(one is not None for one in counts.values()) else {})
        | {"cost_usd": attributes.get("rigsplit.cost_usd")},
    }
    if ours:
        reply["user_turns"] = _turns(chat)
    return reply


def _turns(span: Span) -> tuple[UserTurn, ...]:
    return tuple(UserTurn(**{"told": ""} | fields) for name, fields in span.events if name == USER_TURN)


def _results(parts: list[Json], tools: list[Span], news: list[Json], ours: bool) -> list[Json]:
    """Return a result for each span of a tool. Add its call to `parts` if the reply does not show it."""
    waiting, results = [part for part in parts if part.get("type") in CALLS], []
    # What the model was sent is the result as it saw it, so it comes before the span's own copy.
    sent = [part for message in news for part in parts_of(message) if part.get("type") in RESULTS]
    by_id = {first_of(part, "tool_call_id", "tool_use_id", "call_id", "id"): part for part in sent}
    for span in tools:
        attributes = span.attributes
        name, call_id = attributes.get("gen_ai.tool.name") or "tool", attributes.get("gen_ai.tool.call.id")
        matches = [one for one in waiting if call_id and one.get("id") == call_id]
        matches += [one for one in waiting if one["name"] == name and not (call_id and one.get("id"))]
        if matches:
            call = matches[0]
            waiting.remove(call)
        else:
            arguments = attributes.get("gen_ai.tool.call.arguments")
            call = {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}
            parts.append(call)
        call["id"] = call.get("id") or call_id or span.id
        seen = first_of(by_id.get(call["id"], {}), "content", "response", "result")
        content = attributes.get("gen_ai.tool.call.result", span.status_text) if seen is None else seen
        results.append(
            {
                "role": "tool",
                "tool_call_id": call["id"],
                "content": content,
                "is_error": span.failed,
                "success": not span.failed if ours and UNKNOWN_OUTCOME not in attributes else None,
                "exit_code": attributes.get("process.exit.code"),
                "timed_out": attributes.get("error.type") == "timeout",
                "blocked": attributes.get("error.type") == "blocked",
            }
        )
    return results
