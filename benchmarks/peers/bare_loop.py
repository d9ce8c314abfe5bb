"""The floor: aiohttp and a subprocess for each step, with no isolation, trace or check."""

import asyncio
import json
import os
import sys
import tempfile

import aiohttp

model, runs, at_once = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


async def run(http: aiohttp.ClientSession, places: asyncio.Semaphore) -> None:
    messages = [{"role": "user", "content": "Write the log."}]
    async with places:
        folder = tempfile.mkdtemp(dir=".")
        while True:
            url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
            async with http.post(url, json={"model": model, "messages": messages}) as response:
                message = (await response.json())["choices"][0]["message"]
            if "tool_calls" not in message:
                return
            [call] = message["tool_calls"]
            command = json.loads(call["function"]["arguments"])["command"]
            process = await asyncio.create_subprocess_exec(
                "bash", "-c", command, cwd=folder, stdout=asyncio.subprocess.PIPE
            )
            output, _ = await process.communicate()
            messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": output.decode()}]


async def main() -> None:
    places = asyncio.Semaphore(at_once)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        await asyncio.gather(*(run(http, places) for _ in range(runs)))


asyncio.run(main())
