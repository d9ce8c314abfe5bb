"""Serves a run's tools to an outside agent, as MCP over streamable HTTP with plain JSON answers."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

from aiohttp import web
from pydantic_core import from_json, to_json

from rigsplit.core.messages import ToolSpec
from rigsplit.core.trace import Call

PerformCall = Callable[[str, dict[str, Any]], Awaitable[Call]]

_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
# These are the error codes of JSON-RPC.
_NOT_JSON, _BAD_REQUEST, _NO_METHOD, _BAD_PARAMS, _INTERNAL = -32700, -32600, -32601, -32602, -32603


def _error(request_id: Any, code: int, message: str) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}


def _response(body: Any, status: int = 200) -> web.Response:
    return web.Response(body=to_json(body), status=status, content_type="application/json")


class McpService:
    """Route every method of one path to `handle`.

    `perform` gets one call at a time, in order of arrival. It also gets calls with an unknown name or wrong
    arguments, so that they are recorded as the agent's mistakes. The agent is told the call's `shown`.
    """

    def __init__(
        self, specs: Sequence[ToolSpec], perform: PerformCall, read_only: Collection[str] = ()
    ) -> None:
        self._perform = perform
        self._one_at_a_time = asyncio.Lock()
        self._tools: list[dict[str, Any]] = []
        for spec in specs:
            # Clients refuse the whole list if one schema has no type.
            schema = {"type": "object"} | spec.parameters
            self._tools.append({"name": spec.name, "description": spec.description, "inputSchema": schema})
            if spec.name in read_only:
                self._tools[-1]["annotations"] = {"readOnlyHint": True}

    async def handle(self, request: web.Request) -> web.Response:
        if "Origin" in request.headers:
            return _response(_error(None, _BAD_REQUEST, "web pages may not call these tools"), 403)
        if request.method != "POST":  # there is no stream to open and no session to end
            return web.Response(status=405, headers={"Allow": "POST"})
        try:
            body = from_json(await request.read(), allow_inf_nan=False)
        except ValueError as error:
            return _response(_error(None, _NOT_JSON, f"the body is not JSON: {error}"), 400)
        answer: Any
        if isinstance(body, list) and body:
            answer = [one for message in body if (one := await self._answer(message))]
        else:
            answer = await self._answer(body)
        return _response(answer) if answer else web.Response(status=202)

    async def _answer(self, message: Any) -> dict[str, Any] | None:
        """Return the answer to one message, or None for a notification."""
        if not isinstance(message, dict) or not isinstance(message.get("method"), str):
            return _error(None, _BAD_REQUEST, "a request is an object with a method")
        if "id" not in message:
            return None
        request_id, params = message["id"], message.get("params") or {}
        if not isinstance(params, dict):
            return _error(request_id, _BAD_PARAMS, "params must be an object")
        result: dict[str, Any]
        match message["method"]:
            case "initialize":
                asked = params.get("protocolVersion")
                result = {
                    "protocolVersion": asked if asked in _VERSIONS else _VERSIONS[-1],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "rigsplit", "version": "1"},
                }
            case "ping":
                result = {}
            case "tools/list":
                result = {"tools": self._tools}
            case "tools/call":
                name, args = params.get("name"), params.get("arguments")
                if not isinstance(name, str) or not isinstance(args, dict | None):
                    return _error(request_id, _BAD_PARAMS, "a call has a name, and an object as arguments")
                async with self._one_at_a_time:
                    call = await self._perform(name, args or {})
                result = {"content": [{"type": "text", "text": call.shown}], "isError": not call.succeeded}
            case _:
                return _error(request_id, _NO_METHOD, "this server has tools only")
        return {"jsonrpc": "2.0", "id": request_id, "result": result}
