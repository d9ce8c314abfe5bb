"""What the built-in backends share. A *keeper* process holds the sandbox open until its standard input
ends, and every call is a host process that enters it: so no pipe or exit code passes through the agent."""

import asyncio
import contextlib
import io
import itertools
import os
import re
import resource
import shlex
import tarfile
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rigsplit.core.errors import InputError, OutsideStop, Problem, Stop
from rigsplit.core.task import File, Script, Task
from rigsplit.core.text import brief
from rigsplit.core.trace import Output
from rigsplit.sandbox import environment, network, programs
from rigsplit.sandbox.base import Sandbox
from rigsplit.sandbox.cache import once
from rigsplit.sandbox.process import Capture, Process
from rigsplit.sandbox.shell import RESTARTED, Shell

PATIENCE = 120  # seconds for the harness's own steps, on a busy machine
SPARE_PROCESSES = 64  # so that a check can run when the agent has used up its own


@lru_cache(maxsize=1)
def _starts(loop: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    """Started all at once, sandboxes would all be ready at once, and their runs would stay in step, each
    waiting for all the others' work at every turn."""
    return asyncio.Semaphore(os.cpu_count() or 1)


@dataclass
class Entry:
    """One process of ours in the sandbox."""

    process: Process
    mark: int
    arrived: bool = False  # if not, its exit code and output are those of the way in


class EnteredSandbox(Sandbox):
    watch_seconds = 1.0
    starts_on_our_cpus = True
    bash = "bash"  # for scripts: where it can be, a copy that nobody may read, which closes its memory
    shell_state = "/dev/shm/.shell"
    host_env: Mapping[str, str] | None = None  # of the program that enters

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.keeper: Process | None = None
        self.keeper_output = Capture()
        self.marks = itertools.count(1_000_000)
        self.agent_env: dict[str, str] = {}
        self.check_env: dict[str, str] = {}
        self.cleanup = contextlib.ExitStack()
        self._agent_acted = False
        self.exhausted: str | None = None
        self._processes: list[Process] = []
        self._shell = Shell()
        self._shell_entry: Entry | None = None
        self._shell_turn = asyncio.Lock()

    @classmethod
    @abstractmethod
    async def provide(cls, task: Task) -> None:
        """The backend's part of `prepare`."""

    @abstractmethod
    async def open(self) -> None:
        """Starts the keeper and sets both environments."""

    @abstractmethod
    def enter(self, guarded: bool) -> list[str]:
        """The host command that runs bash inside. The agent cannot look into a `guarded` process."""

    def preamble(self, guarded: bool) -> str:
        """Bash that sets the limits of a call."""
        return ""

    async def excess(self) -> str | None:
        """Which limit is broken, of those that the kernel does not hold."""
        return None

    @classmethod
    async def prepare(cls, task: Task) -> None:
        environment.validate(task)
        await cls.provide(task)
        if task.requires:
            key = (cls, task.requires, task.image, task.environment.digest())
            missing = await once(key, lambda: cls(task)._missing_programs())
            if missing:
                message = f"task {task.id} requires {', '.join(missing)}, which the {cls.name} sandbox lacks"
                fix = "install it for the whole system or in the image, or list it in environment.python"
                raise InputError(Problem(message, task.source or None, fix=fix))

    async def _missing_programs(self) -> list[str]:
        async with self:
            return (await self._call(programs.missing(self.task.requires), self.agent_env)).text.split()

    async def start(self) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft < (wanted := 10240 if hard == resource.RLIM_INFINITY else min(hard, 65536)):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        try:
            async with (
                _starts(asyncio.get_running_loop()) if self.starts_on_our_cpus else contextlib.nullcontext()
            ):
                await self.open()
            await self.forward()
        except OSError as error:
            raise Stop("sandbox_error", f"the {self.name} sandbox did not start: {error}") from error
        self.cleanup.callback(asyncio.create_task(self._watch()).cancel)

    async def forward(self) -> None:
        for host, port in network.services(self.task):
            server = await network.serve(await self.listen(port), host, port)
            self.cleanup.callback(server)

    def keep(self, argv: Sequence[str], pass_fds: Sequence[int] = ()) -> None:
        self.keeper = Process(argv, self.keeper_output.feed, self.host_env, pass_fds)

    async def hear(self, pattern: bytes) -> re.Match[bytes]:
        """Waits until the keeper has printed this."""
        assert self.keeper
        heard: asyncio.Future[int] = asyncio.get_running_loop().create_future()

        def listen(data: bytes) -> None:
            self.keeper_output.feed(data)
            if not heard.done() and re.search(pattern, self.keeper_output.kept):
                heard.set_result(0)

        self.keeper.sink = listen
        listen(b"")
        await self.keeper.wait(PATIENCE, heard)
        if not (found := re.search(pattern, bytes(self.keeper_output.kept))):
            said = re.sub(r"(?s)\{.*\}", "", self.keeper_output.take(0).text)
            raise Stop("sandbox_error", f"the {self.name} sandbox did not start: {brief(said, 400)}")
        return found

    async def stop(self) -> None:
        try:
            if self.keeper:
                self.keeper.send(b"", last=True)
                await self.end(self.keeper)
        finally:
            for process in filter(None, [self.keeper, *self._processes]):
                process.kill()
                process.close()
            self.cleanup.close()
        for process in filter(None, [self.keeper, *self._processes]):
            await process.wait(5)

    async def end(self, keeper: Process) -> None:
        """Waits for a keeper whose input has ended."""
        await keeper.wait(PATIENCE)

    async def _watch(self) -> None:
        while not self.exhausted:
            await asyncio.sleep(self.watch_seconds)
            self.exhausted = await self.excess()
        assert self.keeper
        self.keeper.send(b"", last=True)

    def blame(self, detail: str, otherwise: OutsideStop = "sandbox_error") -> Stop:
        return Stop("resource_limit" if self._agent_acted else otherwise, detail)

    async def ensure_alive(self, wait: float = 0) -> None:
        """`wait` gives the keeper time to follow a process that may have died with the sandbox."""
        code = await self.keeper.wait(wait) if self.keeper and (wait or self.keeper.exited.done()) else None
        if self.exhausted:
            raise self.blame(self.exhausted, "setup_error")
        if code is not None or not self.keeper:
            # Nothing inside can kill the keeper or end its input.
            raise Stop("sandbox_error", f"the sandbox is gone (status {code})")

    def spawn(self, argv: Sequence[str], sink: Callable[[bytes], None]) -> Process:
        """A host process that ends with the sandbox."""
        try:
            process = Process(argv, sink, self.host_env)
        except OSError as error:
            raise Stop("sandbox_error", f"cannot enter the sandbox: {error}") from error
        self._processes = [*(other for other in self._processes if not other.finished), process]
        return process

    def _launch(
        self,
        code: str,
        env: Mapping[str, str],
        guarded: bool,
        sink: Callable[[bytes], None],
        way_in: Sequence[str] = (),
    ) -> Entry:
        def receive(data: bytes) -> None:
            if not entry.arrived and programs.READY in data:
                entry.arrived, data = True, data.replace(programs.READY, b"", 1)
            sink(data)

        process = self.spawn([*(way_in or self.enter(guarded)), *programs.BOOT], receive)
        entry = Entry(process, next(self.marks))
        # One line, so that the line numbers in errors are the command's own.
        start = f"printf '\\1'; {self.preamble(guarded)} {{ ulimit -S -x {entry.mark}; cd {self._workspace_or_new()}; "
        process.send(programs.frame(f"{start}{programs.exports(env)}; }} &>/dev/null; {code}"))
        return entry

    def _workspace_or_new(self) -> str:
        folder = shlex.quote(self.inside(self.workspace))
        return f"{folder} || {{ mkdir -p {folder} && cd {folder}; }}"

    def inside(self, text: str) -> str:
        """Text as the sandbox must get it."""
        return text

    def outside(self, output: Output) -> Output:
        return output

    async def _judge(self, entry: Entry, output: Output) -> None:
        """Raises Stop where an exit code tells of the sandbox, not of the program."""
        await self.ensure_alive(wait=0.25 if output.exit_code == 137 or not entry.arrived else 0)
        if not entry.arrived and not output.timed_out:
            raise self.blame(f"nothing more can start in the sandbox: {brief(output.text, 400)}")

    async def _call(
        self,
        code: str,
        env: Mapping[str, str],
        seconds: float = PATIENCE,
        stdin: bytes = b"",
        guarded: bool = False,
        private: Sequence[str] = (),
        way_in: Sequence[str] = (),  # in place of `enter`
    ) -> Output:
        await self.ensure_alive()
        capture = Capture()
        entry = self._launch(code, env, guarded, capture.feed, way_in)
        entry.process.send(stdin, last=True)
        try:
            output = self.outside(capture.take(await entry.process.wait(seconds)))
        finally:
            entry.process.sink = len  # servers that it left are drained, and not heard
            if not entry.process.exited.done():
                await self._interrupt(entry, entry.mark)
        await self._judge(entry, output)
        if private:
            await self._call(programs.scrub(entry.mark, private), self.check_env, guarded=True)
        return output

    async def _interrupt(self, entry: Entry, mark: int, shell_state: str = "") -> None:
        """Ends a call of ours, and the processes that bear `mark`."""
        entry.process.send(b"", last=True)
        for state in (shell_state, ""):
            killer = self._launch(programs.kill(str(mark), state), {"LC_ALL": "C"}, True, lambda _: None)
            if await killer.process.wait(30) != 0:
                await self.ensure_alive(wait=1)
                self.exhausted = "the sandbox is too busy to stop a command"
                return
            entry.process.resume()
            if await entry.process.wait(1) is not None:
                return
        entry.process.kill()

    async def shell(self, command: str, seconds: float) -> Output:
        async with self._shell_turn:
            await self.ensure_alive()
            self._agent_acted = True
            entry = self._shell_entry
            if not entry or entry.process.exited.done():
                entry = self._launch(
                    programs.shell(self.shell_state), self.agent_env, False, self._shell.feed
                )
                self._shell_entry = entry
            mark = next(self.marks)
            answer = self._shell.submit(entry.process, self.inside(command), mark)
            try:
                died = await entry.process.wait(seconds, answer)
            finally:
                self._shell.abandon()
                code = answer if answer.done() else entry.process.exited
                output = self.outside(self._shell.capture.take(code.result() if code.done() else None))
                if not code.done():
                    self._shell_entry = None
                    await self._interrupt(entry, mark, self.shell_state)
                    self._shell.capture.take(None)  # bash's reports of what was killed
            if died is None:
                await self.ensure_alive()
                return output
            await self._judge(entry, output)
            return output.but(
                text=f"{output.text.removesuffix(os.linesep)}\n{RESTARTED}\n".removeprefix("\n")
            )

    async def run(self, argv: Sequence[str], seconds: float, stdin: bytes = b"") -> Output:
        self._agent_acted = True
        return await self._call(programs.execute([*map(self.inside, argv)]), self.check_env, seconds, stdin)

    async def script(self, script: Script, env: Mapping[str, str], seconds: float) -> Output:
        # Setup and solutions work as the agent would, so that it can inspect the servers that they leave.
        guarded = self._agent_acted or script in (self.task.check, *self.task.checkpoint_scripts)
        base = self.check_env | environment.PYTEST if guarded else self.agent_env
        script = script.but(text=self.inside(script.text), args=tuple(map(self.inside, script.args)))
        if script.name.endswith(".py"):
            code, stdin = programs.python_script(script, env)
            return await self._call(code, base, seconds, stdin, guarded)
        code, stdin = programs.bash_script(self.bash, script)
        return await self._call(code, {**base, **env}, seconds, stdin, guarded, [] if guarded else list(env))

    async def put(self, files: Mapping[str, File]) -> None:
        if not files:
            return
        placed = {
            self.inside(os.path.normpath(os.path.join(self.workspace, path))).lstrip("/"): file
            for path, file in files.items()
        }
        output = await self._call("exec tar -xmof - -C /", self.check_env, stdin=archive(placed))
        if output.exit_code != 0:
            raise self.blame(f"cannot write the task's files: {brief(output.text, 400)}", "setup_error")


def archive(files: Mapping[str, File]) -> bytes:
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for path, file in files.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(file.data), 0o755 if file.executable else 0o644
            tar.addfile(member, io.BytesIO(file.data))
    return packed.getvalue()
