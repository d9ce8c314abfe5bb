"""Starts and calls the process that serves a file of Python functions. function_runner.py is its other end."""

import asyncio
import json
import secrets
import socket
import sys
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from rigsplit.core.changes import Change, diff
from rigsplit.core.errors import Stop
from rigsplit.core.phrase import Phrase
from rigsplit.core.tool_source import ToolSource
from rigsplit.core.trace import Output, ToolResult
from rigsplit.sandbox.base import HARD_CAP, Sandbox
from rigsplit.sandbox.process import Capture, Process
from rigsplit.tools.server import START_SECONDS, error_tail
from rigsplit.tools.state_watch import MAX_STATE_BYTES
from rigsplit.util.concurrency import cancel_and_wait
from rigsplit.util.nesting import TOO_DEEP

_GRACE_SECONDS = 2  # how long a function may ignore its timeout before its process is killed
_NO_TIMEOUT = 1e7


@lru_cache(maxsize=4)
def _parse_shared(line: bytes) -> Any:
    """Runs that start alike share one value, so that each costs only the memory of what it changed."""
    return json.loads(line)


class ToolState:
    """The host's copy of a tool's `state`, which is the one that counts. state_watch.py sends it the edits.

    No value is ever changed in place: an edit copies the dicts and lists on its path.
    """

    def __init__(self, name: str, line: bytes) -> None:
        self.name = name
        self.start = self.value = _parse_shared(line)

    def apply(self, edits: Sequence[list[Any]]) -> list[Change]:
        """Make all the edits or none, and return what they changed."""
        before = {self.name: self.value}
        after = dict(before)
        copied = dict[int, Any]()  # holding each copy keeps its id from being used again
        for path, *value in edits:
            keys: list[Any] = [self.name, *path]
            *parents, last = keys
            place: Any = after
            for key in parents:
                if id(place[key]) not in copied:
                    place[key] = copy(place[key])
                    copied[id(place[key])] = place[key]
                place = place[key]
            if not value:
                del place[last]
            elif isinstance(place, list) and last == len(place):
                place.append(value[0])
            else:
                place[last] = value[0]
        changes = diff(before, after)
        self.value = after[self.name]
        return changes


@cache
def _source_of(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _read_answer(line: bytes) -> Any:
    try:
        return json.loads(line)
    except RecursionError:  # The other end has a shorter stack, so it can write what we cannot read.
        return {"data": TOO_DEEP}


class FunctionServer:
    """A Python process that holds one file's functions. Each request and each answer is one line of JSON.

    With `state`, a line with the whole value follows the greeting, and a line of edits follows each answer.
    """

    def __init__(self, source: ToolSource, sandbox: Sandbox, env: Mapping[str, str]) -> None:
        self._source, self._sandbox, self._env = source, sandbox, env
        self._process: asyncio.Task[Output] | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._unanswered = False
        self.state: ToolState | None = None

    async def _in_sandbox(self, settings: bytes) -> Output:
        run = self._sandbox.run_guarded if self._source.state else self._sandbox.run
        return await run(["python3", "-c", _source_of("function_runner.py")], _NO_TIMEOUT, settings)

    async def _on_host(self, settings: bytes) -> Output:
        capture = Capture()
        process = Process(
            [sys.executable, "-P", "-c", _source_of("function_runner.py")], capture.feed, self._env
        )
        try:
            process.send(settings, last=True)
            return capture.take(await process.wait(None))
        finally:
            process.kill()
            await process.wait(5)
            process.close()

    def _settings(self, port: int, token: str) -> bytes:
        source = self._source
        settings = source.model_dump(include={"main", "modules", "folder", "file_folder", "state"}) | {
            "port": port,
            "token": token,
            "env": {} if source.host else {**source.env, "RIGSPLIT_TASK_ID": self._sandbox.task.id},
            "cap": HARD_CAP,
            "too_deep": TOO_DEEP,
            "tools": [spec.name.removeprefix(source.prefix) for spec in source.specs],
            "state_watch": _source_of("state_watch.py") if source.state else "",
        }
        if self.state:
            settings["saved"] = self.state.value
        return to_json(settings)

    async def start(self) -> None:
        source, token = self._source, secrets.token_hex(8)
        listener = socket.create_server(("127.0.0.1", 0)) if source.host else await self._sandbox.listen()
        ready = asyncio.get_running_loop().create_future()

        async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            if (await reader.readline()).strip() == token.encode() and not ready.done():
                state_line = await reader.readline() if source.state else b""
                self._reader, self._writer = reader, writer
                ready.set_result(state_line)
            else:
                writer.close()

        settings = self._settings(listener.getsockname()[1], token)
        server = await asyncio.start_server(accept, sock=listener, limit=MAX_STATE_BYTES)
        self._process = asyncio.create_task((self._on_host if source.host else self._in_sandbox)(settings))
        try:
            await asyncio.wait([ready, self._process], timeout=START_SECONDS, return_when="FIRST_COMPLETED")
        finally:
            server.close()
        if not ready.done():
            ended = self._process.done()
            error = error_tail(source, self._process.result().text) if ended else Phrase("tools_too_slow")
            raise Stop("setup_error", Phrase("tools_not_loaded", module=source.main, error=error))
        if source.state and not self.state:
            self.state = ToolState(source.state, ready.result())

    async def call(self, name: str, args: dict[str, Any], seconds: float) -> ToolResult:
        if self._unanswered:  # the last call was cancelled, and its answer must not be taken for this one's
            await self.stop()
        if not self._writer:
            try:
                await self.start()
            except Stop as stop:  # it loaded once, so the run's own calls have broken something
                await self.stop()
                return ToolResult(success=False, error=str(stop), tool_broke=True)
        assert self._writer
        try:
            async with asyncio.timeout(seconds + _GRACE_SECONDS):
                self._unanswered = True
                self._writer.write(to_json([name, args, seconds]) + b"\n")
                answer = _read_answer(await self._reader.readline())
                if self.state and answer and "bad_state" not in answer:
                    answer["changes"] = tuple(self.state.apply(json.loads(await self._reader.readline())))
                self._unanswered = False
        except TimeoutError:
            await self.stop()
            raise
        except (ValueError, OSError):
            await self.stop()
            return ToolResult(
                success=False, error="the tool's process ended without an answer", tool_broke=True
            )
        if answer is None:
            if self.state:  # a new process undoes what the interrupted call had half done
                await self.stop()
            raise TimeoutError
        if "bad_state" in answer:  # A new process starts from the state before the call.
            await self.stop()
            reason = error_tail(self._source, answer["bad_state"])
            error = f"the call was undone, since it left {self._source.state} as no JSON value: {reason}"
            return ToolResult(success=False, error=error, tool_broke=True)
        return ToolResult(success="error" not in answer, **answer)

    async def stop(self) -> None:
        if self._writer:
            self._writer.close()
            assert self._process
            await asyncio.wait([self._process], timeout=0.5)  # it exits when its socket closes
        await cancel_and_wait(self._process)
        self._process = self._writer = None
        self._unanswered = False
