"""A model endpoint on loopback that speaks all three APIs, streamed and not.

    with Endpoint(script(call("bash", command="ls") + say("Looking."), say("Done."))) as endpoint:
        ...  # endpoint.url, endpoint.requests

A handler takes the request's body and gives an answer. It may be `async`, and then must not block.
"""

import asyncio
import inspect
import itertools
import json
import socket
import threading
from dataclasses import dataclass, field, replace

from aiohttp import web


@dataclass(frozen=True)
class Answer:
    """A reply, rendered in the format that was asked for. Join several with `+`."""

    text: str = ""
    calls: tuple = ()  # (name, arguments, id or None)
    reasoning: str = ""
    finish: str = "stop"  # or "length", "refusal"
    usage: tuple | None = None  # (input, output, cached); by default a quarter of the characters
    delay: float = 0

    def __add__(self, other):
        return Answer(
            self.text + other.text,
            self.calls + other.calls,
            self.reasoning + other.reasoning,
            other.finish if other.finish != "stop" else self.finish,
            other.usage or self.usage,
            self.delay + other.delay,
        )

    def but(self, **changes):
        return replace(self, **changes)


@dataclass(frozen=True)
class Raw:
    """An HTTP response as it is. `body` is JSON, or text, or None to drop the connection."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)
    endless: bool = False  # the text is sent again and again


def say(text):
    return Answer(text=text)


def think(text):
    return Answer(reasoning=text)


def call(name, /, **args):
    return raw_call(name, json.dumps(args, ensure_ascii=False))


def raw_call(name, arguments, id=None):
    return Answer(calls=((name, arguments, id),))


def error(status, message="error", headers=None, **details):
    return Raw({"error": {"message": message, **details}}, status, headers or {})


def events(*chunks):
    """A stream of these chunks, and nothing more."""
    text = "".join(
        (f"event: {chunk['type']}\n" if isinstance(chunk, dict) and "type" in chunk else "")
        + f"data: {chunk if isinstance(chunk, str) else json.dumps(chunk)}\n\n"
        for chunk in chunks
    )
    return Raw(text, headers={"content-type": "text/event-stream"})


def drop():
    return Raw(None)


def hang():
    """Sends blank lines for ever, as a busy DeepSeek does."""
    return Raw("\n", endless=True)


def turn(body):
    """How many replies the request's history holds."""
    items = body.get("messages") or body["input"]
    own = [
        isinstance(item, dict)
        and (item.get("role") == "assistant" or item.get("type") in ("function_call", "reasoning"))
        for item in items
    ]
    return sum(own) if "messages" in body else sum(mine for mine, _ in itertools.groupby(own))


def script(*answers):
    """Stateless: the nth reply of every conversation is the nth answer, and the last one repeats."""
    return lambda body: answers[min(turn(body), len(answers) - 1)]


def in_order(*answers):
    """The nth request gets the nth answer, whatever it holds, and the last one repeats."""
    count = itertools.count()
    return lambda body: answers[min(next(count), len(answers) - 1)]


class Endpoint:
    def __init__(self, handler, prefix="/v1", tls=None):
        self.handler, self._prefix, self._tls = handler, prefix, tls
        self.requests = []  # bodies
        self.headers = []
        self.queries = []
        self._ids = itertools.count(1)

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}{self._prefix}"
        self._ready = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(listener),), daemon=True)
        self._thread.start()
        self._ready.wait()
        return self

    def __exit__(self, *exception):
        self._loop.call_soon_threadsafe(self._done.set)
        self._thread.join()

    async def _serve(self, listener):
        self._loop, self._done = asyncio.get_running_loop(), asyncio.Event()
        app = web.Application(client_max_size=2**28)
        app.router.add_post(self._prefix + "/{api:chat/completions|responses|messages}", self._respond)
        app.router.add_post(self._prefix + "/{api:embeddings|responses/compact}", self._respond)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=1024, ssl_context=self._tls).start()
        self._ready.set()
        await self._done.wait()
        await runner.cleanup()

    async def _respond(self, request):
        data = await request.read()
        body = json.loads(data)
        self.requests.append(body)
        self.headers.append(request.headers)
        self.queries.append(request.query_string)
        if request.match_info["api"] not in _APIS:
            return web.json_response(self.handler(body).body)
        _, render, stream = _APIS[request.match_info["api"]]
        problem = history_problem(request.match_info["api"], body)
        answer = error(400, problem, type="invalid_request_error") if problem else self.handler(body)
        if inspect.isawaitable(answer):
            answer = await answer
        if isinstance(answer, list | tuple):
            answer = sum(answer, Answer())
        if isinstance(answer, Answer):
            await asyncio.sleep(answer.delay)
            calls = [(n, a, f"call_{next(self._ids)}" if id is None else id) for n, a, id in answer.calls]
            written = len(answer.text + answer.reasoning) + sum(len(n + a) for n, a, _ in calls)
            tokens = (*(answer.usage or (len(data) // 4, written // 4 + 1)), 0)[:3]
            whole = {"model": body["model"], **render(answer.but(calls=calls), *tokens)}
            answer = events(*stream(whole)) if body.get("stream") else Raw(whole)
        if answer.body is None:
            request.transport.abort()
            return web.Response()
        if answer.endless:
            response = web.StreamResponse(status=answer.status, headers=answer.headers)
            await response.prepare(request)
            while True:
                await response.write(answer.body.encode())
                await asyncio.sleep(0.02)
        if isinstance(answer.body, str):
            return web.Response(body=answer.body.encode(), status=answer.status, headers=answer.headers)
        return web.json_response(answer.body, status=answer.status, headers=answer.headers)


def history_problem(path, body):
    """Why a real provider would refuse this request, or None."""
    history = _APIS[path.removeprefix("/v1").removeprefix("/")][0](body)
    waiting, last = set(), None
    for kind, id, arguments in [*history, ("other", None, None)]:
        if kind == "invalid":
            return id
        if kind == "result":
            if id not in waiting:
                return f"the result for {id!r} answers no call"
            waiting.remove(id)
        elif waiting and (kind == "other" or last == "result"):
            return f"the calls {sorted(waiting)} have no result"
        elif kind == "call":
            if not id or id in waiting:
                return f"the call id {id!r} is empty or repeated"
            if _object(arguments) is None:
                return "function.arguments must be in JSON format"
            waiting.add(id)
        last = kind
    return None


def _object(text):
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, TypeError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _halves(text):
    return [part for part in (text[: len(text) // 2], text[len(text) // 2 :]) if part]


def _chat_history(body):
    for message in body["messages"]:
        yield (
            ("result", message["tool_call_id"], None) if message["role"] == "tool" else ("other", None, None)
        )
        for made in message.get("tool_calls") or ():
            yield "call", made["id"], made["function"]["arguments"]


def _chat(answer, input, output, cached):
    message = {"role": "assistant", "content": answer.text or None}
    if answer.reasoning:
        message["reasoning_content"] = answer.reasoning
    if answer.calls:
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for name, arguments, id in answer.calls
        ]
    finishes = {"stop": "tool_calls" if answer.calls else "stop", "refusal": "content_filter"}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 0,
        "choices": [{"index": 0, "message": message, "finish_reason": finishes.get(answer.finish, "length")}],
        "usage": {
            "prompt_tokens": input,
            "completion_tokens": output,
            "total_tokens": input + output,
            "prompt_tokens_details": {"cached_tokens": cached},
        },
    }


def _chat_stream(whole):
    (choice,) = whole["choices"]
    head = {**whole, "object": "chat.completion.chunk", "usage": None}
    deltas = [{"role": "assistant"}]
    for key in ("reasoning_content", "content"):
        deltas += [{key: part} for part in _halves(choice["message"].get(key) or "")]
    for index, made in enumerate(choice["message"].get("tool_calls", ())):
        parts = [{**made, "function": {**made["function"], "arguments": ""}}]
        parts += [{"function": {"arguments": part}} for part in _halves(made["function"]["arguments"])]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    for delta in deltas:
        yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield {**head, "choices": [], "usage": whole["usage"]}
    yield "[DONE]"


def _responses_history(body):
    for item in body["input"] if isinstance(body["input"], list) else ():
        kind = {"function_call": "call", "function_call_output": "result"}.get(item.get("type"), "other")
        yield kind, item.get("call_id"), item.get("arguments")


def _responses(answer, input, output, cached):
    items = []
    if answer.reasoning:
        summary = [{"type": "summary_text", "text": answer.reasoning}]
        items.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "sealed"})
    if answer.text:
        content = [{"type": "output_text", "text": answer.text, "annotations": []}]
        items.append({"type": "message", "id": "msg_1", "role": "assistant", "content": content})
    items += [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": arguments}
        for name, arguments, id in answer.calls
    ]
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(answer.finish)
    return {
        "id": "resp_1",
        "object": "response",
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "error": None,
        "output": items,
        "usage": {
            "input_tokens": input,
            "output_tokens": output,
            "total_tokens": input + output,
            "input_tokens_details": {"cached_tokens": cached},
        },
    }


def _responses_stream(whole):
    yield {"type": "response.created", "response": {**whole, "status": "in_progress", "output": []}}
    for index, item in enumerate(whole["output"]):
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{whole['status']}", "response": whole}


def _messages_history(body):
    if "max_tokens" not in body:
        yield "invalid", "max_tokens: Field required", None
    seen = set()
    for message in body["messages"]:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            yield "invalid", "text content blocks must contain non-whitespace text", None
        for block in blocks:
            if block["type"] == "tool_use":
                id = block["id"]
                if id in seen or not (id.isascii() and id.replace("_", "a").replace("-", "a").isalnum()):
                    yield "invalid", f"tool_use ids must be unique and match ^[a-zA-Z0-9_-]+$: {id!r}", None
                seen.add(id)
                yield "call", id, json.dumps(block["input"])
            elif block["type"] == "tool_result":
                yield "result", block["tool_use_id"], None
            elif message["role"] == "user":
                yield "other", None, None
        if message["role"] == "user":
            yield "other", None, None


def _messages(answer, input, output, cached):
    blocks = []
    if answer.reasoning:
        blocks.append({"type": "thinking", "thinking": answer.reasoning, "signature": "signed"})
    if answer.text:
        blocks.append({"type": "text", "text": answer.text})
    # This API cannot carry broken arguments; a real server sends an empty object instead.
    blocks += [
        {"type": "tool_use", "id": id, "name": n, "input": _object(a) or {}} for n, a, id in answer.calls
    ]
    finishes = {"stop": "tool_use" if answer.calls else "end_turn", "length": "max_tokens"}
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "content": blocks,
        "stop_reason": finishes.get(answer.finish, "refusal"),
        "usage": {"input_tokens": input - cached, "cache_read_input_tokens": cached, "output_tokens": output},
    }


def _messages_stream(whole):
    start = {**whole, "content": [], "stop_reason": None, "usage": {**whole["usage"], "output_tokens": 1}}
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "tool_use":
            empty = {"input": {}}
            parts = _halves(json.dumps(block["input"], ensure_ascii=False))
            deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
        else:
            empty = {key: "" for key in block if key != "type"}
            deltas = [{"type": f"{key}_delta", key: part} for key in empty for part in _halves(block[key])]
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **empty}}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    usage = {"output_tokens": whole["usage"]["output_tokens"]}
    yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": usage}
    yield {"type": "message_stop"}


_APIS = {
    "chat/completions": (_chat_history, _chat, _chat_stream),
    "responses": (_responses_history, _responses, _responses_stream),
    "messages": (_messages_history, _messages, _messages_stream),
}
