"""What Claude Code and Codex send beyond plain functions, as a model of another API gets it."""

import json

import aiohttp
import pytest

from rigsplit.tools.foreign import shell_outcome
from tests.agent.test_proxy import proxied
from tests.support.endpoint import call, error, in_order, raw_call, say, think

OTHERS_THAN_RESPONSES = ["openai", "anthropic"]
ASK = {"role": "user", "content": "修好它"}


def function(name, **keys):
    return {"type": "function", "name": name, "parameters": {"type": "object", "properties": {}}, **keys}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "tools": list(tools)}


def tool_names(body):
    return [(tool.get("function") or tool)["name"] for tool in body.get("tools", ())]


async def post(url, **body):
    async with aiohttp.ClientSession() as http, http.post(url, json={"model": "x", **body}) as response:
        assert response.status == 200
        return await response.json()


@pytest.mark.parametrize("api", OTHERS_THAN_RESPONSES)
async def test_a_call_goes_back_to_its_namespace_even_where_two_tools_share_a_name(api):
    tools = [function("wait"), namespace("team", function("spawn"), function("wait"))]
    model = in_order(call("wait") + call("team__wait") + call("spawn"), say("Done."))
    async with proxied(model, api=api) as (url, _, meter, endpoint):
        made = (await post(f"{url}/v1/responses", input=[ASK], tools=tools))["output"]
        results = [
            {"type": "function_call_output", "call_id": one["call_id"], "output": "ok"} for one in made
        ]
        await post(f"{url}/v1/responses", input=[ASK, *made, *results], tools=tools)
    assert [(one.get("namespace"), one["name"]) for one in made] == [
        (None, "wait"),
        ("team", "wait"),
        ("team", "spawn"),
    ]
    assert tool_names(endpoint.requests[0]) == ["wait", "spawn", "team__wait"]
    assert "team__wait" in json.dumps(endpoint.requests[1]["messages"])
    assert [(one.invalid, one.shown) for one in meter.steps[0].calls] == [(None, "ok")] * 3


@pytest.mark.parametrize("api", OTHERS_THAN_RESPONSES)
async def test_a_freeform_tool_takes_its_text_as_an_argument(api):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: PATCH"}
    tools, patch = [{"type": "custom", "name": "apply_patch", "format": grammar}], '*** 开始\n+"a"\n'
    async with proxied(in_order(call("apply_patch", input=patch), say("Done.")), api=api) as found:
        url, _, meter, endpoint = found
        [made] = (await post(f"{url}/v1/responses", input=[ASK], tools=tools))["output"]
        result = {"type": "custom_tool_call_output", "call_id": made["call_id"], "output": "Exit code: 1\nno"}
        await post(f"{url}/v1/responses", input=[ASK, made, result], tools=tools)
    assert (made["type"], made["input"]) == ("custom_tool_call", patch)
    assert "start: PATCH" in json.dumps(endpoint.requests[0]["tools"])
    assert meter.steps[0].calls[0].result.exit_code == 1


async def test_tools_that_a_search_finds_are_offered_once():
    tools = [{"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}]
    model, history = in_order(*[call("tool_search", query="goal")] * 2, call("get_goal")), [ASK]
    async with proxied(model) as (url, _, meter, endpoint):
        for _ in range(2):
            [made] = (await post(f"{url}/v1/responses", input=history, tools=tools))["output"]
            assert (made["type"], made["arguments"]) == ("tool_search_call", {"query": "goal"})
            found = [namespace("goals", function("get_goal", defer_loading=True))]
            history += [made, {"type": "tool_search_output", "call_id": made["call_id"], "tools": found}]
        [made] = (await post(f"{url}/v1/responses", input=history, tools=tools))["output"]
    assert (made["namespace"], tool_names(endpoint.requests[2])) == ("goals", ["tool_search", "get_goal"])
    assert meter.steps[0].calls[0].shown == "You can now call: get_goal"


@pytest.mark.parametrize("api", ["openai", "openai-responses"])
async def test_references_images_and_server_tools_do_not_end_a_run(api):
    tools = [{"name": "Read", "input_schema": {}}, {"type": "web_search_20250305", "name": "web_search"}]
    content = [{"type": "tool_reference", "tool_name": "Read"}, {"type": "image", "source": {}}]
    history = [
        ASK,
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "Read", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": content}]},
    ]
    async with proxied(in_order(say("Done.")), api=api) as (url, _, meter, endpoint):
        await post(f"{url}/v1/messages", messages=history, tools=tools, max_tokens=9)
    [sent] = endpoint.requests
    assert tool_names(sent) == ["Read"]
    assert "You can now call: Read\\n[image left out" in json.dumps(sent)
    notices = " ".join(map(str, meter.steps[0].reply.notices))
    assert "not offered web_search" in notices and "did not see it" in notices


async def test_an_id_that_the_server_repeats_is_new_to_the_agent_and_unchanged_for_the_model():
    tools, history = [{"name": "Read", "input_schema": {}}], [ASK]
    model = in_order(
        *[think(f"thought {n}") + say("\n\n") + raw_call("Read", "{}", "Read:0") for n in range(3)]
    )
    async with proxied(model) as (url, _, meter, endpoint):
        for number in range(3):
            made = (await post(f"{url}/v1/messages", messages=history, tools=tools))["content"][-1]
            result = {"type": "tool_result", "tool_use_id": made["id"], "content": f"result {number}"}
            history += [{"role": "assistant", "content": [made]}, {"role": "user", "content": [result]}]
    assert len({one["content"][0]["id"] for one in history[1::2]}) == 3
    _, first, _, second, result = endpoint.requests[2]["messages"]
    assert (first["reasoning_content"], second["reasoning_content"]) == ("thought 0", "thought 1")
    assert (second["tool_calls"][0]["id"], result["tool_call_id"]) == ("Read:0", "Read:0")
    assert [step.calls[0].shown for step in meter.steps[:2]] == ["result 0", "result 1"]


async def test_no_two_replies_have_one_id():
    async with proxied(in_order(say("Hi.")), api="anthropic") as (url, *_):
        first, second = [await post(f"{url}/v1/messages", messages=[ASK], max_tokens=9) for _ in range(2)]
    assert first["id"] == "msg_1" != second["id"]


async def test_a_coding_agents_request_is_translated_where_a_server_of_its_api_refuses_it():
    def server(body):
        plain = all(tool["type"] == "function" for tool in body["tools"])
        return call("spawn") if plain else error(400, "unknown variant `namespace`")

    tools = [namespace("team", function("spawn"))]
    async with proxied(server, api="openai-responses", edits={"agent": "codex"}) as (url, _, meter, endpoint):
        for _ in range(2):
            [made] = (await post(f"{url}/v1/responses", input=[ASK], tools=tools))["output"]
    assert (made["namespace"], len(endpoint.requests)) == ("team", 3)
    assert all("refused the agent's own request" in str(step.reply.notices[-1]) for step in meter.steps)


@pytest.mark.parametrize("path", ["messages/count_tokens", "responses/input_tokens"])
async def test_tokens_are_counted_with_no_call_to_the_model(path):
    async with proxied(in_order(say("Hi."))) as (url, _, _, endpoint):
        counted = await post(f"{url}/v1/{path}", input="word " * 800)
    assert (round(counted["input_tokens"], -2), endpoint.requests) == (1000, [])


def test_codexs_header_is_no_part_of_a_commands_output():
    header = (
        "Chunk ID: 1\nWall time: 0.1 seconds\nProcess exited with code 0\nOriginal token count: 3\nOutput:\n"
    )
    assert shell_outcome(f"{header}Output:\n1 passed\n").data == "Output:\n1 passed\n"
