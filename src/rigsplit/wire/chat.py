"""OpenAI's Chat Completions API, which most other servers speak too. Tasks and exports use its messages."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic_core import to_json

from rigsplit.core.messages import Json, Message, Reply, ToolCall, ToolSpec
from rigsplit.core.phrase import Phrase
from rigsplit.util.text import brief, printable
from rigsplit.wire.codec import MALFORMED, STREAM_CUT, Codec, NoReply, Output, Server
from rigsplit.wire.history import AnsweredCall, Turn, parts
from rigsplit.wire.reading import Entry, json_object, kind_of, read_entries
from rigsplit.wire.tools import OfferedTools

_FIELDS_SENT_BACK = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
_SERVER_STOPS = ("error", "insufficient_system_resource", "abort", "aborted", "network_error")
_CALL_FORM = "a tool call must be {id: ID, function: {name: NAME, arguments: JSON}}"
_SKIP_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


class Chat(Codec):
    name = "openai"
    path = "/chat/completions"
    reply_key = "choices"

    def request(self, history: Sequence[Turn], tools: Sequence[ToolSpec], server: Server) -> Json:
        spec, messages = server.spec, [message for turn in history for message in _messages(turn)]
        body: Json = {"messages": messages}
        if tools:
            body["tools"] = [{"type": "function", "function": _function(tool, spec.model)} for tool in tools]
        if spec.max_tokens:
            renamed = server.provider == "openai" or "max_completion_tokens" in server.quirks
            body["max_completion_tokens" if renamed else "max_tokens"] = spec.max_tokens
        if server.provider == "openrouter":
            body["transforms"] = []  # Otherwise it may silently cut the middle of a long prompt.
            if spec.model.startswith("anthropic/"):
                body["cache_control"] = {"type": "ephemeral"}
        if server.provider == "zhipu" and any("reasoning_content" in message for message in messages):
            body["thinking"] = {"type": "enabled", "clear_thinking": False}
        return body

    def demands(self, output: Output) -> Json:
        fields: Json = {}
        if output.schema is not None:
            described = {"name": output.name, "schema": output.schema, "strict": output.strict}
            fields["response_format"] = {"type": "json_schema", "json_schema": described}
        elif output.json:
            fields["response_format"] = {"type": "json_object"}
        if output.calls != "auto":
            named = {"type": "function", "function": {"name": output.tool}}
            fields["tool_choice"] = named if output.tool else output.calls
        return fields

    def pass_on(self, body: Json, server: Server) -> Json:
        # `finish` asks for the usage, whether or not the agent did.
        return super().pass_on({key: body[key] for key in body if key != "stream_options"}, server)

    def finish(self, body: Json, server: Server) -> Json:
        if body.get("stream") and "no_stream_options" not in server.quirks:
            body.setdefault("stream_options", {"include_usage": True})
        return body | {"messages": [_with_reasoning(message, server) for message in body["messages"]]}

    def valid_call_id(self, server: Server) -> str:
        return ".{1,40}" if server.provider == "openai" else ".+"

    def assemble(self, events: Iterable[Json]) -> Json:
        whole: Json = {}
        choices: dict[int, Json] = {}
        for event in events:
            whole |= {key: value for key, value in event.items() if value is not None and key != "type"}
            for piece in event.get("choices") or ():
                _extend_choice(choices.setdefault(piece.get("index") or 0, {"message": {}}), piece)
        if whole.get("error") or "message" in whole or "msg" in whole:
            return whole
        # A gateway may end a stream that broke off with [DONE], so only a reason shows that the model ended it.
        if not choices.get(0, {}).get("finish_reason"):
            raise NoReply(STREAM_CUT)
        return whole | {"object": "chat.completion", "choices": [choices[index] for index in sorted(choices)]}

    def check(self, response: Json) -> None:
        choice = response["choices"][0]
        reason, said = str(choice.get("finish_reason")).lower(), choice.get("message") or {}
        if reason in _SERVER_STOPS or choice.get("error"):
            raise NoReply(
                Phrase("server_stopped_reply", why=printable(brief(str(choice.get("error") or reason), 400)))
            )
        if reason == "model_context_window_exceeded":
            raise NoReply(Phrase.literal(reason), "context_overflow")
        # Only in a finished message did the model choose to say nothing.
        is_unfinished = reason == "none" or (not said and reason in ("stop", "tool_calls"))
        if is_unfinished and not any(map(said.get, ("content", "tool_calls", "function_call", "refusal"))):
            raise NoReply(Phrase("reply_empty"))

    def reply_message(self, response: Json) -> Json:
        choice = response["choices"][0]
        said, reason = choice.get("message") or {}, choice.get("finish_reason")
        if "malformed_function_call" in str(reason).lower() and not said.get("tool_calls"):
            said = said | {"tool_calls": [_written_call(MALFORMED)]}
        usage = response.get("usage") or choice.get("usage")
        return said | {"role": "assistant", "finish_reason": reason, "usage": usage}

    def native(self, entry: Entry) -> Json:
        """This API takes reasoning back in a message's fields, and not as parts."""
        native: Json = {}
        if fields := {
            key: entry.fields[key] for key in _FIELDS_SENT_BACK if entry.fields.get(key) is not None
        }:
            native["fields"] = fields
        extras = [part.get("extra_content") for part in entry.parts if kind_of(part) == "call"]
        if any(extras):
            native["layout"] = [
                {"call": True, "keep": {"extra_content": one} if one else {}} for one in extras
            ]
        return native

    def response(self, reply: Reply, tools: OfferedTools) -> Json:
        said, usage = reply.message, reply.usage
        message = chat_message(said) | {"content": said.content or (None if said.calls else "")}
        finish = {
            "stop": "tool_calls" if said.calls else "stop",
            "length": "length",
            "refusal": "content_filter",
        }
        return {
            "object": "chat.completion",
            "created": int(time.time()),
            "choices": [{"index": 0, "message": message, "finish_reason": finish[reply.finish]}],
            "usage": {
                "prompt_tokens": usage.input,
                "completion_tokens": usage.output,
                "total_tokens": usage.tokens,
            },
        }

    def events(self, response: Json, request: Json) -> Iterator[Json]:
        head = response | {"object": "chat.completion.chunk", "usage": None}
        for index, choice in enumerate(response["choices"]):
            delta = {"role": "assistant", **(choice.get("message") or {})}
            if delta.get("tool_calls"):
                delta["tool_calls"] = [call | {"index": at} for at, call in enumerate(delta["tool_calls"])]
            finish = choice.get("finish_reason") or "stop"
            first = {key: value for key, value in choice.items() if key != "message"}
            yield head | {"choices": [first | {"index": index, "delta": delta, "finish_reason": None}]}
            yield head | {"choices": [{"index": index, "delta": {}, "finish_reason": finish}]}
        if (request.get("stream_options") or {}).get("include_usage"):
            yield head | {"choices": [], "usage": response.get("usage")}

    def stream(self, response: Json, request: Json) -> bytes:
        chunks = map(to_json, self.events(response, request))
        return b"".join(b"data: %s\n\n" % data for data in (*chunks, b"[DONE]"))


def chat_message(message: Message) -> Json:
    written: Json = {"role": message.role, "content": message.content}
    if message.calls:
        written["tool_calls"] = list(map(_written_call, message.calls))
    if message.role == "tool":
        written["tool_call_id"] = message.call_id
    return written


def read_chat_message(written: Any) -> Message:
    """Read a message that is to be sent to a model. Raise ValueError with the cause if none could take it."""
    if not isinstance(written, dict):
        raise ValueError("a message must be a table, such as {role: user, content: TEXT}")
    try:
        entry, *others = read_entries([written | {"role": str(written.get("role"))}])
    except (LookupError, TypeError, AttributeError):
        raise ValueError(
            f"a message's content must be text or a list of text parts, and {_CALL_FORM}"
        ) from None
    message = entry.message
    if others or entry.unknown:
        kind = "tool_result" if others else entry.unknown[0].get("type")
        raise ValueError(f"a message's content has a part that is not text: {brief(str(kind), 60)}")
    if message.calls and message.role != "assistant":
        raise ValueError("only a message of the assistant can have tool_calls")
    if not all(call.id and call.name for call in message.calls):
        raise ValueError(_CALL_FORM)
    if message.role == "tool" and not message.call_id:
        raise ValueError("a tool message needs a tool_call_id")
    return message.but(native={})


def _written_call(call: ToolCall | AnsweredCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _messages(turn: Turn) -> Iterator[Json]:
    message = {"role": turn.role, "content": turn.text or None, **turn.native.get("fields", {})}
    if turn.calls:
        made = [_written_call(call) | kept for call, kept in parts(turn) if isinstance(call, AnsweredCall)]
        message["tool_calls"] = made
    yield message
    yield from ({"role": "tool", "tool_call_id": call.id, "content": call.result} for call in turn.calls)


def _function(tool: ToolSpec, model: str) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    if "gemini" in model and not tool.parameters.get("properties"):
        del function["parameters"]
    return function


def _with_reasoning(message: Json, server: Server) -> Json:
    """Some servers want reasoning even on calls that came with none, or whose reasoning an agent left out."""
    if not message.get("tool_calls"):
        return message
    message = dict(message)
    if server.provider == "openrouter" and server.spec.model.startswith("deepseek/"):
        message.setdefault("reasoning_content", message.get("reasoning", ""))
    if "reasoning" in server.quirks and not message.get("reasoning_content"):
        message["reasoning_content"] = message.get("reasoning") or " "
    if "signature" in server.quirks:
        first, *others = message["tool_calls"]
        message["tool_calls"] = [_SKIP_SIGNATURE | first, *others]
    return message


def _extend_choice(choice: Json, piece: Json) -> None:
    message, delta = choice["message"], piece.pop("delta", None) or {}
    _merge(choice, {"logprobs": piece.pop("logprobs", None)})
    choice |= {key: value for key, value in piece.items() if value and key != "message"}
    for call in delta.pop("tool_calls", None) or ():
        _merge(_call_for_piece(message.setdefault("tool_calls", []), call), call)
    for detail in delta.pop("reasoning_details", None) or ():
        _add_reasoning_detail(message.setdefault("reasoning_details", []), detail)
    _merge(message, delta)


def _call_for_piece(calls: list[Json], piece: Json) -> Json:
    """Return the call that a streamed piece continues, or add a new call for it."""
    call = next((call for call in reversed(calls) if call.get("index") == piece.get("index")), None)
    if call is None or _starts_another_call(call, piece):
        call = {}
        calls.append(call)
    return call


def _starts_another_call(call: Json, piece: Json) -> bool:
    """Some servers give every call the same index, or none, so the index alone does not tell."""
    before, function = call.get("function") or {}, piece.get("function") or {}
    if not before.get("name") or not function.get("name"):
        return False
    if piece.get("id") and piece["id"] != call.get("id"):
        return True
    if not function.get("arguments"):
        return False
    arguments_so_far = before.get("arguments") or ""
    return not isinstance(arguments_so_far, str) or json_object(arguments_so_far) is not None


def _add_reasoning_detail(details: list[Json], piece: Json) -> None:
    """Text continues the last detail of the same type and index. Encrypted data always comes whole."""
    continues = details and all(details[-1].get(key) == piece.get(key) for key in ("type", "index"))
    if not continues or "data" in piece:
        details.append({})
    _merge(details[-1], piece)


def _merge(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        before = whole.get(key)
        if isinstance(before, dict) and isinstance(value, dict):
            _merge(before, value)
        elif key in ("role", "id", "type", "name", "format"):  # Servers repeat these whole.
            whole[key] = before or value
        elif isinstance(value, str | list) and type(before) is type(value):
            whole[key] = before + value  # type: ignore[operator]
        elif value is not None:
            whole[key] = value
