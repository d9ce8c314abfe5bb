"""A scripted model on loopback: N shell steps, then a final answer. The model's id is `STEPS-DELAY`."""

import asyncio
import json
import socket

from aiohttp import web


async def complete(request: web.Request) -> web.Response:
    body = json.loads(await request.read())
    steps, delay = body["model"].split("/")[-1].split("-")
    # From the last call's id, since a harness may drop old steps.
    calls = [call for message in body["messages"] for call in message.get("tool_calls") or ()]
    step = int(calls[-1]["id"].removeprefix("call_")) + 1 if calls else 0
    await asyncio.sleep(float(delay))
    command = f"echo step {step} >> log.txt; echo written"
    if step >= int(steps):  # mini-swe-agent has no final answer but this command
        submit = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
        command = submit if submit in str(body["messages"][:2]) else ""
    message: dict[str, object] = {"role": "assistant", "content": "Working." if command else "Done."}
    if command:
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        message["tool_calls"] = [{"id": f"call_{step}", "type": "function", "function": function}]
    request.app["served"][0] += 1
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if command else "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    return web.json_response(
        {
            "id": "x",
            "object": "chat.completion",
            "created": 0,
            "model": body["model"],
            "choices": [choice],
            "usage": usage,
        }
    )


async def served(request: web.Request) -> web.Response:
    return web.json_response(request.app["served"][0])


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", flush=True)
    app = web.Application(client_max_size=2**26)
    app["served"] = [0]
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/v1/served", served)])
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=1024)
