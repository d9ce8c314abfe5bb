"""The adapter for Anthropic's Messages API."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from rigsplit.core.messages import Message, Reply, ToolSpec, Usage
from rigsplit.models.conversation import BLANK, AnsweredCall, Json, Turn, as_object, parts
from rigsplit.models.errors import RequestError
from rigsplit.models.remote import RemoteModel, tool_calls
from rigsplit.models.wire import token_count

_CACHE = {"cache_control": {"type": "ephemeral"}}
_FINISHES: dict[str, Literal["length", "refusal"]] = {
    "max_tokens": "length",
    "pause_turn": "length",
    "refusal": "refusal",
}


class AnthropicMessages(RemoteModel):
    streams_by_default = True
    path = "/v1/messages"

    def request(self, history: Sequence[Turn], tools: Sequence[ToolSpec]) -> Json:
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
        if "cache_control" not in self.spec.extra_body:
            if system:  # Other runs share the system prompt.
                system[-1].update(_CACHE)
            if messages:  # This run's next step repeats all of these messages.
                messages[-1]["content"][-1].update(_CACHE)
        limit = self.spec.max_tokens or (32_000 if "claude" in self.spec.model else 8192)
        body: Json = {"messages": messages, "max_tokens": limit}
        if system:
            body["system"] = system
        if tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in tools
            ]
        return body

    def finish(self, body: Json) -> Json:
        # Thinking is bound to the history before it, which a scaffold may have trimmed.
        if "drop_block" in self.quirks:
            binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
            body["thinking"] = (body.get("thinking") or {"type": "adaptive"}) | binding
        return body

    def headers(self) -> Mapping[str, str]:
        if "drop_block" in self.quirks:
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
                block = blocks[event["index"]]
                for key in event["delta"].keys() & {"text", "thinking", "signature", "partial_json"}:
                    block[key] = (block.get(key) or "") + event["delta"][key]
            elif kind == "message_delta":
                counts = {
                    key: value for key, value in (event.get("usage") or {}).items() if value is not None
                }
                whole |= event["delta"] | {"usage": (whole.get("usage") or {}) | counts}
        if not whole.get("stop_reason"):
            raise RequestError("transient", "the stream ended before the reply did")
        for block in blocks.values():
            if written := block.pop("partial_json", ""):
                parsed = as_object(written)
                block["input"] = written if parsed is None else parsed
        return whole | {"content": list(blocks.values())}

    def decode(self, raw: Json) -> Reply:
        reason, usage = raw.get("stop_reason") or "", raw.get("usage")
        if reason == "model_context_window_exceeded":
            raise RequestError("context_overflow", reason)
        cached = token_count(usage, "cache_read_input_tokens")
        written = token_count(usage, "cache_creation_input_tokens")
        return Reply(
            message=self.read_message(raw["content"]),
            finish=_FINISHES.get(reason, "stop"),
            reasoning="\n\n".join(block["thinking"] for block in raw["content"] if block.get("thinking")),
            usage=Usage(
                input=token_count(usage, "input_tokens") + cached + written,
                output=token_count(usage, "output_tokens"),
                cached=cached,
                cache_write=written,
                reasoning=token_count(usage, "output_tokens_details", "thinking_tokens"),
            ),
            raw=raw,
        )

    def read_message(self, blocks: Sequence[Json]) -> Message:
        """Read an assistant message from the blocks of a reply or of a request's history."""
        text, calls, layout = "", [], list[Json]()
        for block in blocks:
            if block["type"] == "text":
                text += block["text"]
                layout.append({"text": len(block["text"])})
            elif block["type"] == "tool_use":
                calls.append((block.get("id"), block.get("name"), block.get("input")))
                layout.append({"call": True})
            elif block["type"] in ("thinking", "redacted_thinking"):
                layout.append({"keep": block})
        native = {"origin": self.origin, "layout": layout} if any("keep" in slot for slot in layout) else {}
        return Message(role="assistant", content=text, calls=tool_calls(calls), native=native)


def _block(part: str | AnsweredCall) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "tool_use", "id": part.id, "name": part.name, "input": as_object(part.arguments)}


def _result_block(call: AnsweredCall) -> Json:
    return {"type": "tool_result", "tool_use_id": call.id, "content": call.result}
