"""Anthropic's Messages API."""

from collections.abc import Iterable, Iterator, Sequence

from pydantic_core import to_json

from rigsplit.core.messages import Json, Reply, ToolSpec
from rigsplit.core.phrase import Phrase
from rigsplit.wire.codec import STREAM_CUT, Codec, NoReply, Output, Server
from rigsplit.wire.history import BLANK, AnsweredCall, Turn, parts
from rigsplit.wire.reading import json_object
from rigsplit.wire.tools import OfferedTools

_CACHE = {"cache_control": {"type": "ephemeral"}}
_KNOWN_AT_START = ("id", "type", "role", "model", "content", "usage")


class Anthropic(Codec):
    name = vendor = "anthropic"
    path = "/v1/messages"
    system_key = "system"
    reply_key = "content"
    passed_headers = ("anthropic-beta", "anthropic-version")
    has_system_messages = has_json_without_schema = False
    streams_by_default = True

    def request(self, history: Sequence[Turn], tools: Sequence[ToolSpec], server: Server) -> Json:
        system: list[Json] = []
        messages: list[Json] = []

        def add(role: str, blocks: list[Json]) -> None:
            if messages and messages[-1]["role"] == role:
                messages[-1]["content"] += blocks
            elif blocks:
                messages.append({"role": role, "content": blocks})

        for turn in history:
            if turn.role == "system" and not messages:
                system.append(_block(turn.text))
            elif turn.role != "assistant":
                add("user", [_block(turn.text)])
            else:
                if not messages:  # The API wants the user to speak first.
                    add("user", [_block(BLANK)])
                add("assistant", [_block(part) if part else kept for part, kept in parts(turn)])
                add("user", [_result_block(call) for call in turn.calls])
        if "cache_control" not in server.spec.extra_body:
            if system:  # Other runs share the system prompt.
                system[-1].update(_CACHE)
            if messages:  # This run's next step repeats all of these messages.
                messages[-1]["content"][-1].update(_CACHE)
        limit = server.spec.max_tokens or (32_000 if "claude" in server.spec.model else 8192)
        body: Json = {"messages": messages, "max_tokens": limit}
        if system:
            body["system"] = system
        if tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in tools
            ]
        return body

    def demands(self, output: Output) -> Json:
        fields: Json = {}
        if output.schema is not None:
            fields["output_config"] = {"format": {"type": "json_schema", "schema": output.schema}}
        if output.calls != "auto":
            kind = "any" if output.calls == "required" else "none"
            fields["tool_choice"] = {"type": "tool", "name": output.tool} if output.tool else {"type": kind}
        return fields

    def finish(self, body: Json, server: Server) -> Json:
        # Thinking is bound to the history before it, which a scaffold may have trimmed.
        if "drop_block" in server.quirks:
            binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
            body["thinking"] = (body.get("thinking") or {"type": "adaptive"}) | binding
        return body

    def headers(self, server: Server) -> dict[str, str]:
        if "drop_block" in server.quirks:
            return {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
        return {}

    def assemble(self, events: Iterable[Json]) -> Json:
        whole: Json = {}
        blocks: dict[int, Json] = {}
        for event in events:
            kind = event.get("type")
            if kind == "error" or event.get("error"):
                return {"error": event.get("error") or event}
            if kind == "message_start":
                whole = event["message"]
            elif kind == "content_block_start":
                blocks[event["index"]] = event["content_block"]
            elif kind == "content_block_delta":
                _extend(blocks[event["index"]], event["delta"])
            elif kind == "message_delta":
                counts = {
                    key: value for key, value in (event.get("usage") or {}).items() if value is not None
                }
                whole |= {key: event[key] for key in event.keys() - {"type", "delta", "usage"}}
                whole |= event["delta"] | {"usage": (whole.get("usage") or {}) | counts}
        if not whole.get("stop_reason"):
            raise NoReply(STREAM_CUT)
        for block in blocks.values():
            if written := block.pop("partial_json", ""):
                parsed = json_object(written)
                block["input"] = written if parsed is None else parsed
        return whole | {"content": list(blocks.values())}

    def check(self, response: Json) -> None:
        if response.get("stop_reason") == "model_context_window_exceeded":
            raise NoReply(Phrase.literal(response["stop_reason"]), "context_overflow")

    def reply_message(self, response: Json) -> Json:
        fields = {"finish_reason": response.get("stop_reason"), "usage": response.get("usage")}
        return {"role": "assistant", "content": response["content"], **fields}

    def response(self, reply: Reply, tools: OfferedTools) -> Json:
        said = reply.message
        blocks: list[Json] = [{"type": "text", "text": said.content}] if said.content else []
        blocks += [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": json_object(call.arguments) or {}}
            for call in said.calls
        ]
        finish = {
            "stop": "tool_use" if said.calls else "end_turn",
            "length": "max_tokens",
            "refusal": "refusal",
        }
        return {
            "type": "message",
            "role": "assistant",
            "content": blocks,
            "stop_reason": finish[reply.finish],
            "stop_sequence": None,
            "usage": {"input_tokens": reply.usage.input, "output_tokens": reply.usage.output},
        }

    def events(self, response: Json, request: Json) -> Iterator[Json]:
        yield {"type": "message_start", "message": response | {"content": [], "stop_reason": None}}
        for index, block in enumerate(response["content"]):
            empty: Json = {key: "" for key in ("text", "thinking", "signature") if key in block}
            deltas = [{"type": f"{key}_delta", key: block[key]} for key in empty]
            if block["type"] == "compaction":
                empty, deltas = {"content": None}, [block | {"type": "compaction_delta"}]
            elif "input" in block:
                written = (
                    block["input"] if isinstance(block["input"], str) else to_json(block["input"]).decode()
                )
                empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": written}]
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        # Clients take what is known only at the end from this event, some from its delta and some from beside it.
        late = {key: value for key, value in response.items() if key not in _KNOWN_AT_START}
        ending = {"stop_sequence": None} | late
        yield late | {
            "type": "message_delta",
            "delta": ending,
            "usage": response.get("usage") or {"output_tokens": 0},
        }
        yield {"type": "message_stop"}


def _extend(block: Json, delta: Json) -> None:
    """Add a delta of any type to its block, so that a type which we do not know loses nothing."""
    for key, value in delta.items():
        if key == "citation":
            block["citations"] = [*(block.get("citations") or ()), value]
        elif key != "type" and value is not None:
            block[key] = (block.get(key) or "") + value if isinstance(value, str) else value


def _block(part: str | AnsweredCall) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "tool_use", "id": part.id, "name": part.name, "input": json_object(part.arguments)}


def _result_block(call: AnsweredCall) -> Json:
    return {"type": "tool_result", "tool_use_id": call.id, "content": call.result}
