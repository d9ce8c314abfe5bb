"""OpenAI's Responses API. The server is asked to store nothing, and reasoning comes back sealed."""

import secrets
import time
from collections.abc import Iterable, Iterator, Sequence

from pydantic_core import from_json

from rigsplit.core.messages import Json, Reply, ToolCall, ToolSpec
from rigsplit.core.phrase import Phrase
from rigsplit.wire.codec import STREAM_CUT, Codec, NoReply, Output, Server
from rigsplit.wire.history import AnsweredCall, Turn, parts
from rigsplit.wire.reading import json_object
from rigsplit.wire.tools import OfferedTools, Origin


class Responses(Codec):
    name = "openai-responses"
    path = "/responses"
    history_key = "input"
    system_key = "instructions"
    reply_key = "output"
    text_type = "input_text"
    kept_keys = ("id", "phase")
    keeps_conversations = True

    def request(self, history: Sequence[Turn], tools: Sequence[ToolSpec], server: Server) -> Json:
        body: Json = {"input": [item for turn in history for item in _items(turn)], "store": False}
        if "no_encryption" not in server.quirks:
            body["include"] = ["reasoning.encrypted_content"]
        if tools:
            # Strict mode, the default here, would hide invalid calls and refuse optional arguments.
            body["tools"] = [{"type": "function", **tool.model_dump(), "strict": False} for tool in tools]
        if server.spec.max_tokens:
            body["max_output_tokens"] = server.spec.max_tokens
        return body

    def demands(self, output: Output) -> Json:
        fields: Json = {}
        if output.schema is not None:
            described = {"name": output.name, "schema": output.schema, "strict": output.strict}
            fields["text"] = {"format": {"type": "json_schema", **described}}
        elif output.json:
            fields["text"] = {"format": {"type": "json_object"}}
        if output.calls != "auto":
            fields["tool_choice"] = {"type": "function", "name": output.tool} if output.tool else output.calls
        return fields

    def assemble(self, events: Iterable[Json]) -> Json:
        items = []
        for event in events:
            kind = event.get("type")
            if kind == "error" or event.get("error"):
                return {"error": event.get("error") or event}
            if kind == "response.output_item.done":
                items.append(event["item"])
            elif kind in ("response.completed", "response.incomplete", "response.failed"):
                return {**event["response"], "output": event["response"].get("output") or items}
        raise NoReply(STREAM_CUT)

    def check(self, response: Json) -> None:
        if response.get("status") in ("failed", "cancelled", "queued", "in_progress"):
            raise NoReply(Phrase("server_stopped_reply", why=response["status"]))

    def reply_message(self, response: Json) -> Json:
        items = response["output"]
        pieces = [
            piece for item in items if isinstance(item.get("content"), list) for piece in item["content"]
        ]
        written = [item.get("arguments") for item in items if item.get("type") == "function_call"]
        reason = "stop"
        filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
        if filtered or any(piece.get("type") == "refusal" for piece in pieces):
            reason = "refusal"
        elif response.get("status") == "incomplete" or (written and _ends_in_a_string(str(written[-1]))):
            reason = "length"
        return {
            "role": "assistant",
            "content": items,
            "finish_reason": reason,
            "usage": response.get("usage"),
        }

    def history(self, body: Json) -> list[Json]:
        given = body["input"]
        return [{"role": "user", "content": given}] if isinstance(given, str) else list(given)

    def response(self, reply: Reply, tools: OfferedTools) -> Json:
        said, usage = reply.message, reply.usage
        items: list[Json] = [_text_item(said.content)] if said.content else []
        items += [_call_item(call, tools) for call in said.calls]
        reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(reply.finish)
        return {
            "object": "response",
            "created_at": int(time.time()),
            "status": "incomplete" if reason else "completed",
            "incomplete_details": {"reason": reason} if reason else None,
            "output": [
                item | {"id": f"item_{secrets.token_hex(8)}", "status": "completed"} for item in items
            ],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": usage.input,
                "output_tokens": usage.output,
                "total_tokens": usage.tokens,
                "input_tokens_details": {"cached_tokens": usage.cached},
                "output_tokens_details": {"reasoning_tokens": usage.reasoning},
            },
        }

    def events(self, response: Json, request: Json) -> Iterator[Json]:
        return (event | {"sequence_number": at} for at, event in enumerate(_events(response)))


def _events(whole: Json) -> Iterator[Json]:
    for kind in ("created", "in_progress"):
        yield {"type": f"response.{kind}", "response": whole | {"status": "in_progress", "output": []}}
    for index, item in enumerate(whole["output"]):
        place = {"output_index": index, "item_id": item.get("id")}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        if item["type"] == "function_call":
            yield place | {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}
            yield place | {"type": "response.function_call_arguments.done", "arguments": item["arguments"]}
        for at, part in enumerate(item["content"] if item["type"] == "message" else ()):
            spot = place | {"content_index": at}
            yield spot | {"type": "response.content_part.added", "part": part | {"text": ""}}
            if "text" in part:
                yield spot | {"type": "response.output_text.delta", "delta": part["text"], "logprobs": []}
                yield spot | {"type": "response.output_text.done", "text": part["text"], "logprobs": []}
            yield spot | {"type": "response.content_part.done", "part": part}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{whole.get('status') or 'completed'}", "response": whole}


def _text_item(text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "role": "assistant", "status": "completed", "content": content}


def _call_item(call: ToolCall, tools: OfferedTools) -> Json:
    """Write a model's function call as the kind of item that the agent's tool takes."""
    kind, namespace, name = tools.origins.get(call.name, Origin("function", "", call.name))
    arguments = json_object(call.arguments) or {}
    if kind == "tool_search":
        return {"type": "tool_search_call", "call_id": call.id, "execution": "client", "arguments": arguments}
    item = {"call_id": call.id, "name": name}
    if namespace:
        item["namespace"] = namespace
    if kind != "custom":
        return {"type": "function_call", **item, "arguments": call.arguments}
    text = arguments.get("input")
    return {"type": "custom_tool_call", **item, "input": text if isinstance(text, str) else call.arguments}


def _items(turn: Turn) -> Iterator[Json]:
    if turn.role != "assistant":
        yield {"role": turn.role, "content": turn.text}
        return
    for part, kept in parts(turn):
        if isinstance(part, AnsweredCall):
            yield {
                "type": "function_call",
                "call_id": part.id,
                "name": part.name,
                "arguments": part.arguments,
            } | kept
        elif part:
            yield _text_item(part) | kept
        else:
            yield kept
    yield from (
        {"type": "function_call_output", "call_id": call.id, "output": call.result} for call in turn.calls
    )


def _ends_in_a_string(arguments: str) -> bool:
    """llama.cpp calls a reply completed when it was cut off, and half a path must not be repaired and run."""
    try:
        from_json(arguments)
    except ValueError as error:
        return "EOF while parsing a string" in str(error)
    return False
