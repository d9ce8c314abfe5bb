"""A container for each run, for tasks with an image and for machines without namespaces."""

import asyncio
import contextlib
import os
import secrets
import shlex
import socket
import stat
import subprocess
import tarfile
from collections.abc import Sequence
from typing import IO

import psutil

from rigsplit.core.errors import Stop
from rigsplit.core.task import Task
from rigsplit.core.text import brief
from rigsplit.sandbox import environment, images, network, snapshot
from rigsplit.sandbox.cache import once
from rigsplit.sandbox.environment import HOME, KIT, SYSTEM_PATH
from rigsplit.sandbox.host_limits import SPARE_PROCESSES
from rigsplit.sandbox.images import AGENT, Image
from rigsplit.sandbox.inside.relay import Relay
from rigsplit.sandbox.keeper import STEP_SECONDS, KeeperSandbox
from rigsplit.sandbox.kit import INSIDE
from rigsplit.sandbox.process import Process, call

_OWNER = "rigsplit.owner"
# One pipe keeps stdout and stderr in order. Docker closes its own pipes soon after a call ends, so the second
# `cat` goes on reading: a server that the call started must still be able to write.
_PIPE = "exec > >(cat; exec cat >/dev/null 2>&1) 2>&1; chmod a+w /dev/fd/1; chmod a+r /dev/fd/0"


class Docker(KeeperSandbox):
    name = "docker"
    how_to_enable = "install and start Docker, or set DOCKER_HOST"
    harbor_variant = "rigsplit.sandbox.harbor:HarborContainer"
    watch_seconds = 3.0
    start_uses_host_cpus = False
    inherits_host_limits = False
    agent_user: str | None = None  # in a task's own image; None is the image's USER
    script_user: str | None = None

    @classmethod
    async def obstacle(cls) -> str | None:
        output = await call(["docker", "version", "--format", "{{.Server.Os}}"], 30)
        return None if output.exit_code == 0 else f"no engine answers: {brief(output.text, 200)}"

    @classmethod
    async def image(cls, task: Task) -> Image:
        return await images.image_for(task.image, task.environment.python, task.environment.bridge_only)

    @classmethod
    async def machine(cls, task: Task) -> str:
        # A tag can move to another image, so the id is used. An image that we build is identified by its
        # Dockerfile instead, which is the same on every engine.
        if not task.image or (task.harbor and task.harbor.build_seconds):
            return cls.name
        return f"{cls.name} {(await images.image_for(task.image, ())).id}"

    @classmethod
    async def prepare_backend(cls, task: Task) -> None:
        await once("reap containers", reap)
        if await _network(task) == "host":
            network.require_loopback(task, "with the network on")
        await cls.image(task)

    async def open(self) -> None:
        self._image, self._network = await self.image(self.task), await _network(self.task)
        self._container = f"rigsplit-{secrets.token_hex(8)}"
        wanted, limits = self.task.environment, self.task.environment.limits
        argv = [*_run(self._container), "--network", self._network, "--hostname", "sandbox"]
        argv += ["--memory", f"{limits.memory_mb}m", "--memory-swap", f"{limits.memory_mb}m"]
        argv += ["--pids-limit", str(limits.processes + SPARE_PROCESSES), "--add-host", "sandbox:127.0.0.1"]
        argv += ["--cap-add", "WAKE_ALARM"]
        for source, target in wanted.mounts.items():
            fields = [_csv_field(f"source={source}"), _csv_field(f"target={target}")]
            argv += ["--mount", ",".join(["type=bind", "readonly", *fields])]
        await self.launch(argv)

    async def launch(self, argv: list[str]) -> None:
        """Start the keeper. `argv` is `docker run` with the options that every container has."""
        argv += ["--user", "0", "--security-opt", "no-new-privileges"]
        folder = shlex.quote(self.workspace)
        if self.task.image:
            owner = shlex.quote(self.agent_user or self._image.user or "0")
            setup = f"[[ -d {folder} ]] || {{ mkdir -p {folder} && chown {owner} {folder}; }}"
            self.agent_env = environment.QUIET | environment.task_variables(self.task)
            self.check_env = self.agent_env
        else:
            setup, self.bash = "chmod 1777 /", f"{KIT}/bash"
            self.agent_env, self.check_env = environment.with_kit(self.task, KIT, HOME, SYSTEM_PATH)
        keeper = f"{setup} && echo ready && while read -r _; do :; done"
        self.start_keeper([*argv, "--entrypoint", "bash", self._image.id, "--norc", "-c", keeper])
        await self.wait_for_keeper_output(b"ready\n")

    def bash_argv(self, guarded: bool) -> list[str]:
        return self.bash_argv_as(self.script_user if guarded else self.agent_user, guarded)

    def bash_argv_as(self, user: str | None, guarded: bool) -> list[str]:
        # As in the namespace backends, an unused capability keeps the agent out of a check's processes.
        user = user or self._image.user or "0"
        switch = ""
        if not self.task.image:
            user = "0"
            capabilities = "-all,+wake_alarm" if guarded else "-all"
            switch = f"setpriv --reuid={AGENT} --regid={AGENT} --clear-groups "
            switch += f"--inh-caps={capabilities} --ambient-caps={capabilities}"
        elif user in ("0", "root") and not guarded and "setpriv" in self._image.programs:
            switch = "setpriv --inh-caps=-all --bounding-set=-wake_alarm"
        start = f'{_PIPE}; exec {switch} bash "$@"'
        return [
            "docker",
            "exec",
            "-i",
            "--user",
            user,
            self._container,
            "bash",
            "--norc",
            "-c",
            start,
            "bash",
        ]

    def limits_code(self, guarded: bool) -> str:
        largest = self.task.environment.limits.disk_mb * 1024
        return f"{{ umask 22; ulimit -c 0 -f {largest}; echo 1000 >/proc/self/oom_score_adj; }} 2>/dev/null;"

    async def exceeded_limit(self) -> str | None:
        size = await call(["docker", "inspect", "--size", "-f", "{{.SizeRw}}", self._container], STEP_SECONDS)
        limit = self.task.environment.limits.disk_mb
        over = size.text.strip().isdigit() and int(size.text) > (limit + 1) << 20
        return f"the sandbox used more than {limit} MB of disk" if over else None

    async def ensure_alive(self, wait: float = 0) -> None:
        if wait and self.keeper:  # `docker run` exits a moment after its container, so ask the engine
            state = await call(
                ["docker", "inspect", "-f", "{{.State.Running}}", self._container], STEP_SECONDS
            )
            if state.text.strip() != "true" and not self.limit_message:
                raise Stop("sandbox_error", "the container is gone")
        await super().ensure_alive()

    async def wait_for_keeper_exit(self, keeper: Process) -> None:
        if await keeper.wait(10) != 0:
            await call(["docker", "rm", "--force", "--volumes", self._container], STEP_SECONDS)

    async def snapshot(self, roots: Sequence[str] = ()) -> dict[str, str]:
        await self.ensure_alive()
        found: dict[str, str] = {}
        for path in snapshot.top_paths(self.workspace, roots):
            try:
                copied = await asyncio.to_thread(self._copy_out, path)
            except OSError as error:
                raise Stop("sandbox_error", f"cannot read the sandbox's files: {error}") from error
            if not copied:
                await self.ensure_alive(wait=1)
            found |= copied
        return found

    def _copy_out(self, path: str) -> dict[str, str]:
        """Hash the files under `path`. The engine makes the archive, so the agent cannot forge it."""
        found: dict[str, str] = {}
        argv = ["docker", "cp", f"{self._container}:{path}", "-"]
        with (
            subprocess.Popen(
                argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
            ) as cp,
            contextlib.suppress(tarfile.ReadError),  # there is no such path
            tarfile.open(fileobj=cp.stdout, mode="r|") as tar,
        ):
            for member in tar:
                name, link = (
                    snapshot.name_of(os.path.normpath(os.path.join(os.path.dirname(path), name)))
                    for name in (member.name, member.linkname)
                )
                found[name] = found[link] if member.islnk() else _fingerprint(member, tar)
        return found

    async def forward_services(self) -> None:
        if self._network != "host":
            await super().forward_services()

    async def listen(self, port: int = 0) -> socket.socket:
        if self._network == "host":
            return network.host_listener(port)
        # A second container on the same loopback relays over its pipes, which reach any engine.
        image = self._image if "python3" in self._image.programs else await images.image_for(None, ())
        listener, stream = network.host_listener(0), asyncio.StreamReader()
        host_port = listener.getsockname()[1]
        argv = [*_run(f"rigsplit-{secrets.token_hex(8)}"), "--network", f"container:{self._container}"]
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
            raise Stop("sandbox_error", f"cannot listen on port {port}: {printed}") from error
        self.cleanup.callback(asyncio.create_task(Relay(process.send).receive(stream, host_port)).cancel)
        return listener


def _csv_field(text: str) -> str:
    """Quote a field of `--mount`, which Docker reads as CSV."""
    return '"' + text.replace('"', '""') + '"'


def _fingerprint(member: tarfile.TarInfo, tar: tarfile.TarFile) -> str:
    mode = stat.S_IMODE(member.mode)
    if member.issym():
        return snapshot.fingerprint(mode | stat.S_IFLNK, [(0, os.fsencode(member.linkname))])
    if not member.isfile():
        return snapshot.fingerprint(mode | (stat.S_IFDIR if member.isdir() else stat.S_IFIFO))
    file: IO[bytes] | None = tar.extractfile(member)
    assert file
    blocks = ((offset, file.read(snapshot.BLOCK)) for offset in range(0, member.size, snapshot.BLOCK))
    return snapshot.fingerprint(mode | stat.S_IFREG, blocks, member.size)


def _run(name: str) -> list[str]:
    """Return a `docker run` command. The container is removed when its input ends, even if rigsplit is
    killed.
    """
    owner = f"{_OWNER}={_machine()}/{os.getpid()}"
    return ["docker", "run", "-i", "--rm", "--log-driver", "none", "--name", name, "--label", owner]


def _machine() -> str:
    """Name this host and its process namespace. A process id has a meaning only within them."""
    space = "/proc/self/ns/pid"
    return f"{socket.gethostname()}-{os.stat(space).st_ino if os.path.exists(space) else 0}"


async def _network(task: Task) -> str:
    return await images.open_network() if task.environment.network else "none"


async def reap() -> None:
    """Removes containers whose owner on this machine has died."""
    argv = [
        "docker",
        "ps",
        "--all",
        "--filter",
        f"label={_OWNER}",
        "--format",
        f'{{{{.ID}}}} {{{{.Label "{_OWNER}"}}}}',
    ]
    for line in (await call(argv, STEP_SECONDS)).text.splitlines():
        container, _, owner = line.partition(" ")
        machine, _, pid = owner.rpartition("/")
        if machine == _machine() and pid.isdigit() and not psutil.pid_exists(int(pid)):
            await call(["docker", "rm", "--force", "--volumes", container], STEP_SECONDS)
