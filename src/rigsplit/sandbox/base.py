"""What every sandbox backend offers."""

import asyncio
import socket
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Self

from rigsplit.core.task import WORKSPACE, File, Script, Task
from rigsplit.core.text import printable
from rigsplit.core.trace import Output

HARD_CAP = 1_000_000  # bytes of one command's output that are kept: the head and the tail


class Sandbox(ABC):
    """One run's machine, alive inside `async with`.

    Methods raise `Stop("resource_limit")` where the agent exhausted or killed the sandbox, and
    `Stop("sandbox_error")` where it broke for any other reason. Cancelling a call leaves `stop` working.
    """

    name: str
    workspace: str = WORKSPACE  # where commands start; an image may name another folder

    def __init__(self, task: Task) -> None:
        self.task = task

    @classmethod
    async def obstacle(cls) -> str | None:
        """Why this backend cannot work on this machine, if it cannot."""
        return None

    @classmethod
    @abstractmethod
    async def prepare(cls, task: Task) -> None:
        """Does slow, shared work once (packages, images), and raises InputError if the task cannot run here."""

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    async def stop(self) -> None:
        """Ends every process and frees every file. Safe after a failed start."""

    @abstractmethod
    async def shell(self, command: str, seconds: float) -> Output:
        """Runs a command in the agent's persistent shell."""

    @abstractmethod
    async def run(self, argv: Sequence[str], seconds: float, stdin: bytes = b"") -> Output:
        """Runs one program in the workspace with the agent's rights, untouched by its shell's state."""

    @abstractmethod
    async def script(self, script: Script, env: Mapping[str, str], seconds: float) -> Output:
        """Runs a task's script in the workspace, hidden from the agent. Servers that it starts live on."""

    @abstractmethod
    async def put(self, files: Mapping[str, File]) -> None:
        """Writes files and their folders. A relative path starts at the workspace."""

    @abstractmethod
    async def snapshot(self, roots: Sequence[str] = ()) -> dict[str, str]:
        """Absolute path → hash of kind, mode and content, for all under the workspace and `roots`."""

    @abstractmethod
    async def listen(self, port: int = 0) -> socket.socket:
        """A listening socket for the host to serve, which the sandbox reaches on its own loopback."""

    async def interact(self) -> None:
        """Gives the user the agent's shell, a line of standard input at a time, until `exit` or the end."""
        while (line := await asyncio.to_thread(sys.stdin.readline)) and line.strip() != "exit":
            output = await self.shell(line, self.task.timeout_seconds)
            print(printable(output.text), end="", flush=True)

    async def __aenter__(self) -> Self:
        try:
            await self.start()
        except BaseException:
            await self.stop()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.stop()
