"""One container of an engine: its limits, the calls that enter it, its files and its ports."""

import asyncio
import contextlib
import os
import re
import secrets
import shlex
import socket
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from rigsplit.core.errors import Stop
from rigsplit.core.phrase import Phrase
from rigsplit.core.task import Task
from rigsplit.core.trace import Output
from rigsplit.sandbox import network
from rigsplit.sandbox.base import MORE_FOR_CHECKS
from rigsplit.sandbox.cache import once
from rigsplit.sandbox.containers import images, walk
from rigsplit.sandbox.containers.engine import Engine
from rigsplit.sandbox.containers.images import AGENT, Image
from rigsplit.sandbox.inside.relay import Relay
from rigsplit.sandbox.keeper import STEP_SECONDS, KeeperSandbox
from rigsplit.sandbox.kit import INSIDE
from rigsplit.sandbox.limits import SPARE_PROCESSES, limit_met
from rigsplit.sandbox.private import hidden_in, own_package, private_paths
from rigsplit.sandbox.process import Process
from rigsplit.sandbox.snapshot import Entry, Snapshot, top_paths
from rigsplit.util.text import brief

# One pipe keeps stdout and stderr in order. Docker closes its own pipes soon after a call ends, so the second
# `cat` goes on reading: a server that the call started must still be able to write.
_PIPE = "exec > >(cat; exec cat >/dev/null 2>&1) 2>&1; chmod a+w /dev/fd/1; chmod a+r /dev/fd/0"
_MEMORY_EVENTS = "cat /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control"  # cgroup v2, v1


class Container(KeeperSandbox):
    engine: Engine
    watch_seconds = 3.0
    runs_on_host = False
    agent_user: str | None = None  # in a task's own image; None is the image's USER
    script_user: str | None = None
    has_checked = False

    @classmethod
    async def obstacle(cls) -> str | None:
        output = await cls.engine.call("version", "--format", "{{.Server.Os}}", seconds=30)
        return None if output.exit_code == 0 else f"no engine answers: {brief(output.text, 200)}"

    @classmethod
    async def _image_of(cls, task: Task) -> Image:
        wanted, service = task.environment, task.service
        if task.image and service and service.build:
            await images.build_own(cls.engine, task.image, service.build, wanted.bridge_only)
        image = await images.image_for(cls.engine, task.image, wanted.python, wanted.bridge_only)
        if not service:
            return image
        return replace(
            image,
            user=service.user or image.user,
            workdir=service.workdir or image.workdir,
            entrypoint=image.entrypoint if service.entrypoint is None else service.entrypoint,
            has_healthcheck=image.has_healthcheck and service.image_healthcheck,
        )

    @classmethod
    async def _network_of(cls, task: Task) -> str:
        if not task.environment.network:
            return "none"
        return "bridge" if await cls.engine.has_bridge() else "host"

    @classmethod
    async def machine(cls, task: Task) -> str:
        # A tag can move to another image, so the id is used. An image that we build is identified by its
        # Dockerfile and its bases instead, which are the same on every engine.
        build = task.service and task.service.build
        names = build.bases if build else [task.image or images.default_base()]
        return " ".join(filter(None, [cls.name, *[await cls.engine.image_id(name) for name in names]]))

    @classmethod
    async def prepare_backend(cls, task: Task) -> None:
        await once(cls.engine.key("reap"), cls.engine.reap)
        if await cls._network_of(task) == "host":
            network.require_loopback(task, "with the network on")
        await cls._image_of(task)

    async def open(self) -> None:
        self.image, network_name = await self._image_of(self.task), await self._network_of(self.task)
        self.shares_host_network = network_name == "host"
        self.id = _new_name()
        wanted = self.task.environment
        argv = [*self.engine.run_argv(self.id), "--network", network_name, "--hostname", "sandbox"]
        argv += [*self._limit_options(), "--add-host", "sandbox:127.0.0.1"]
        argv += ["--cap-add", "WAKE_ALARM"]
        for source, target in wanted.mounts.items():
            argv += _mount("type=bind", f"source={source}", f"target={target}")
            for rest, is_folder in hidden_in(
                os.path.realpath(source), own_package() | private_paths((), True)
            ):
                cover = ["type=tmpfs"] if is_folder else ["type=bind", f"source={os.devnull}"]
                argv += _mount(*cover, f"target={target}{rest}")
        await self.launch(argv)

    @abstractmethod
    async def launch(self, argv: list[str]) -> None:
        """Start the keeper. `argv` is the engine's `run` command, with the options that every container has."""

    def owner(self, user: str | None) -> str:
        """Return that user, or else the image's, as a word for `chown`."""
        return shlex.quote(user or self.image.user or "0")

    async def inspect(self, template: str, *options: str) -> str:
        return (await self.engine.call("inspect", *options, "-f", template, self.id)).text.strip()

    async def run_as(
        self, user: str | None, code: str, seconds: float = STEP_SECONDS, stdin: bytes = b""
    ) -> Output:
        # Not the agent's variables: its PATH may start with a folder that it can write to.
        enter = self._bash_argv_as(user, guarded=True)
        return await self._call(code, self.check_env, seconds, stdin, enter_argv=enter)

    async def run_step(self, step: Phrase, code: str, stdin: bytes = b"") -> str:
        """Run a step of our own as root, and return what it printed. It must succeed."""
        output = await self.run_as("0", f"set -e; cd /; {code}", stdin=stdin)
        if output.exit_code != 0:
            raise self.stop_error(Phrase("container_step_failed", step=step, said=brief(output.text, 400)))
        return output.text

    def bash_argv(self, guarded: bool) -> list[str]:
        return self._bash_argv_as(self.script_user if guarded else self.agent_user, guarded)

    def _bash_argv_as(self, user: str | None, guarded: bool) -> list[str]:
        # As in the namespace backends, an unused capability keeps the agent out of a check's processes.
        user = user or self.image.user or "0"
        switch = ""
        if not self.task.image:
            user = "0"
            capabilities = "-all,+wake_alarm" if guarded else "-all"
            switch = f"setpriv --reuid={AGENT} --regid={AGENT} --clear-groups "
            switch += f"--inh-caps={capabilities} --ambient-caps={capabilities}"
        elif user in ("0", "root") and not guarded and "setpriv" in self.image.programs:
            switch = "setpriv --inh-caps=-all --bounding-set=-wake_alarm"
        start = f'{_PIPE}; exec {switch} bash "$@"'
        return [
            self.engine.program,
            "exec",
            "-i",
            "--user",
            user,
            self.id,
            "bash",
            "--norc",
            "-c",
            start,
            "bash",
        ]

    def limits_code(self, guarded: bool) -> str:
        largest = self.limits.disk_mb * 1024
        return f"{{ umask 22; ulimit -c 0 -f {largest}; echo 1000 >/proc/self/oom_score_adj; }} 2>/dev/null;"

    async def exceeded_limit(self) -> Phrase | None:
        size, limits = await self.inspect("{{.SizeRw}}", "--size"), self.task.environment.limits
        # This limit closes the sandbox, so a check could not be run again with more.
        allowed = limits.disk_mb * (MORE_FOR_CHECKS if self.has_checked else 1)
        return limit_met("disk_mb", limits) if size.isdigit() and int(size) > (allowed + 1) << 20 else None

    async def limits_met(self) -> tuple[Phrase, ...]:
        if re.search(r"(?m)^oom_kill [1-9]", (await self.run_as("0", _MEMORY_EVENTS)).text):
            self.met.add("memory_mb")
        return await super().limits_met()

    async def raise_limits(self) -> bool:
        return await super().raise_limits() and (
            (await self.engine.call("update", *self._limit_options(), self.id)).exit_code == 0
        )

    def _limit_options(self) -> list[str]:
        memory, processes = f"{self.limits.memory_mb}m", str(self.limits.processes + SPARE_PROCESSES)
        return ["--memory", memory, "--memory-swap", memory, "--pids-limit", processes]

    async def ensure_alive(self, wait: float = 0) -> None:
        # The engine's `run` exits a moment after its container, so the engine itself is asked.
        if (
            wait
            and self.keeper
            and await self.inspect("{{.State.Running}}") != "true"
            and not self.limit_message
        ):
            raise Stop("sandbox_error", Phrase("container_gone"))
        await super().ensure_alive()

    async def wait_for_keeper_exit(self, keeper: Process) -> None:
        if await keeper.wait(10) != 0:
            await self.engine.remove(self.id)

    async def read_files(self, roots: Sequence[str], earlier: Snapshot | None) -> Snapshot:
        await self.ensure_alive()
        # The whole image is too much to read, so the engine says what differs from it.
        if self.workspace == "/":
            lines = (await self.engine.call("diff", self.id)).text.splitlines()
            return {line[2:]: Entry(0, line[0]) for line in lines if line[1:3] == " /"}
        tops, stamps = top_paths(self.workspace, roots), None
        with contextlib.suppress(Stop):  # The engine can copy files even if nothing can start inside.
            stamps = walk.stamps_in(await self._call(walk.listing_code(tops), self.check_env))
        try:
            found = await walk.read_container(self.engine.program, self.id, tops, stamps, earlier)
        except OSError as error:
            raise Stop("sandbox_error", Phrase("cannot_read_files", why=str(error))) from error
        await self.ensure_alive(wait=0 if all(top in found for top in tops) else 1)
        return found

    async def listen(self, port: int = 0) -> socket.socket:
        if self.shares_host_network:
            return await super().listen(port)
        # A second container on the same loopback relays over its pipes, which reach any engine.
        image = self.image if "python3" in self.image.programs else await images.image_for(self.engine, None)
        listener, stream = network.host_listener(0), asyncio.StreamReader()
        host_port = listener.getsockname()[1]
        argv = [*self.engine.run_argv(_new_name()), "--network", f"container:{self.id}"]
        argv += [
            "--entrypoint",
            "python3",
            image.id,
            "-Ic",
            (INSIDE / "relay.py").read_text(encoding="utf-8"),
        ]
        process = self.spawn([*argv, str(port or host_port)], stream.feed_data)

        def hang_up(_: object) -> None:
            process.close()
            stream.feed_eof()

        process.exited.add_done_callback(hang_up)
        try:
            await stream.readuntil(b"listening\n")
        except asyncio.IncompleteReadError as error:
            listener.close()
            printed = brief(error.partial.decode(errors="replace")[-200:], 200)
            raise Stop("sandbox_error", Phrase("cannot_listen", port=port, why=printed)) from error
        self.cleanup.callback(asyncio.create_task(Relay(process.send).receive(stream, host_port)).cancel)
        return listener


def _mount(*fields: str) -> list[str]:
    """Return the option for a read-only mount. Docker reads its fields as CSV."""
    quoted = ('"' + field.replace('"', '""') + '"' for field in fields)
    return ["--mount", ",".join([*quoted, "readonly"])]


def _new_name() -> str:
    return f"rigsplit-{secrets.token_hex(8)}"
