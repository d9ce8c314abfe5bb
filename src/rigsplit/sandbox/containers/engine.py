"""The program that runs containers, and what is known of it once asked."""

import os
import socket
from dataclasses import dataclass

import psutil

from rigsplit.core.trace import Output
from rigsplit.sandbox.cache import once
from rigsplit.sandbox.keeper import STEP_SECONDS
from rigsplit.sandbox.process import call

OWNER = "rigsplit.owner"


@dataclass(frozen=True)
class Engine:
    program: str

    async def call(self, *arguments: str, seconds: float = STEP_SECONDS, stdin: bytes = b"") -> Output:
        return await call([self.program, *arguments], seconds, stdin)

    def key(self, *what: object) -> tuple[object, ...]:
        """Return the key under which an answer of this engine is remembered."""
        return self.program, os.environ.get("DOCKER_HOST"), *what

    async def has_bridge(self) -> bool:
        """Without one, the only network that a container can have is the host's own."""
        bridge = await once(self.key("bridge"), lambda: self.call("network", "inspect", "bridge"))
        return bridge.exit_code == 0

    async def cpus(self) -> int:
        count = await once(self.key("cpus"), lambda: self.call("info", "-f", "{{.NCPU}}"))
        return next((int(word) for word in count.text.splitlines() if word.isdigit()), 1)

    async def image_id(self, name: str) -> str | None:
        """Return the id of an image that the engine has."""
        found = await once(
            self.key("id", name), lambda: self.call("image", "inspect", "-f", "{{.Id}}", "--", name)
        )
        return found.text.strip() if found.exit_code == 0 else None

    def run_argv(self, name: str) -> list[str]:
        """The container is removed when its input ends, even if rigsplit is killed."""
        owner = f"{OWNER}={this_machine()}/{os.getpid()}"
        return [self.program, "run", "-i", "--rm", "--log-driver", "none", "--name", name, "--label", owner]

    async def remove(self, container: str) -> None:
        await self.call("rm", "--force", "--volumes", container)

    async def reap(self) -> None:
        """Remove the containers whose owner on this machine has died."""
        columns = f'{{{{.ID}}}} {{{{.Label "{OWNER}"}}}}'
        listed = await self.call("ps", "--all", "--filter", f"label={OWNER}", "--format", columns)
        for line in listed.text.splitlines():
            container, _, owner = line.partition(" ")
            machine, _, pid = owner.rpartition("/")
            if machine == this_machine() and pid.isdigit() and not psutil.pid_exists(int(pid)):
                await self.remove(container)


def this_machine() -> str:
    """Name this host and its process namespace. A process id has a meaning only within them."""
    space = "/proc/self/ns/pid"
    return f"{socket.gethostname()}-{os.stat(space).st_ino if os.path.exists(space) else 0}"
