"""The server through which an outside agent calls the task's tools."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from pydantic_core import to_json

from rigsplit.core.trace import Call
from rigsplit.tools.mcp_service import McpService
from tests.tools.test_team_tools import PARAMETERS, files, opened, paid  # noqa: F401


def serve(service):
    app = web.Application()
    app.router.add_route("*", "/mcp", service.handle)
    return TestServer(app, host="127.0.0.1")


@pytest.mark.slow
async def test_faults_and_state_reach_the_official_client(project):
    from mcp import Client

    project.task(tools=["act", "hand-over"], faults=[{"call": "act", "error": "忙"}])
    async with opened(project, read_only=["hand-over"]) as toolbox:

        async def perform(name, args):
            call = await toolbox.perform(Call(tool=name, args=args), 30)
            data = call.result.data
            return call.but(shown=call.result.error or (to_json(data).decode() if data else ""))

        service = McpService(toolbox.specs, perform, toolbox.read_only)
        async with serve(service) as server, Client(str(server.make_url("/mcp"))) as client:
            act, hand_over = (await client.list_tools()).tools
            fault = await client.call_tool("act", {"how": "pay"})
            paying = await asyncio.gather(*(client.call_tool("act", {"how": "pay"}) for _ in range(5)))
            look = await client.call_tool("act", {"how": "look"})
            invalid = await client.call_tool("act", {})
        assert (act.input_schema, act.annotations) == (PARAMETERS, None)
        assert hand_over.annotations.read_only_hint
        assert (fault.is_error, fault.content[0].text) == (True, "忙")
        assert [(one.is_error, one.content[0].text) for one in paying] == [(False, "")] * 5
        assert (look.content[0].text, paid(toolbox.state())) == ('{"orders":{"A7":{"paid":25}}}', 25)
        assert (invalid.is_error, "'how' is a required" in invalid.content[0].text) == (True, True)


async def test_the_protocols_edges():
    async def perform(name, args):
        return Call(tool=name, shown=f"{name}({args})")

    async with TestClient(serve(McpService([], perform))) as client:

        async def ask(method, **params):
            return await (
                await client.post("/mcp", json={"id": 0, "method": method, "params": params})
            ).json()

        assert await ask("ping") == {"jsonrpc": "2.0", "id": 0, "result": {}}
        for asked, agreed in (("2025-03-26", "2025-03-26"), ("1999", "2025-11-25")):
            assert (await ask("initialize", protocolVersion=asked))["result"]["protocolVersion"] == agreed
        assert (await ask("prompts/list"))["error"]["code"] == -32601
        assert (await ask("tools/call", name="a", arguments=[]))["error"]["code"] == -32602
        assert (await ask("tools/call", name="a"))["result"]["content"][0]["text"] == "a({})"
        notification = {"method": "notifications/initialized"}
        batch = await client.post("/mcp", json=[notification, {"id": "a", "method": "ping"}])
        assert [one["id"] for one in await batch.json()] == ["a"]
        assert (await client.post("/mcp", json=notification)).status == 202
        assert (await client.post("/mcp", data="[" * 100_000)).status == 400
        assert (await client.post("/mcp", json=notification, headers={"Origin": "null"})).status == 403
        assert (await client.get("/mcp")).status == 405
