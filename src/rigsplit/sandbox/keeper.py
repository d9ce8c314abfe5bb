"""The base class of the built-in backends.

A *keeper* process holds the sandbox open until its standard input ends. Each call is a new host process that
enters the sandbox, so the agent cannot forge a call's output or exit code.
"""

import asyncio
import base64
import contextlib
import itertools
import os
import re
import secrets
import shlex
import signal
import socket
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rigsplit.core.errors import InputError, OutsideStop, Problem, Stop
from rigsplit.core.files import File
from rigsplit.core.phrase import Phrase
from rigsplit.core.task import Limits, Script, Task
from rigsplit.core.trace import Output, check_passed
from rigsplit.sandbox import environment, limits, network, programs
from rigsplit.sandbox.base import MORE_FOR_CHECKS, Sandbox, archive
from rigsplit.sandbox.cache import once
from rigsplit.sandbox.private import keep_private
from rigsplit.sandbox.process import Capture, Process, Shell
from rigsplit.sandbox.snapshot import Snapshot
from rigsplit.util.text import brief

STEP_SECONDS = 120  # seconds for the harness's own steps, on a busy machine
_RESTARTED = "[The shell exited. A new one has the same folder and variables.]"


@lru_cache(maxsize=1)
def _start_slots(loop: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    """Limit how many sandboxes start at the same time.

    If all started together, their runs would move in step, and each would wait for all the others at every
    turn.
    """
    return asyncio.Semaphore(os.cpu_count() or 1)


@dataclass
class InnerProcess:
    """A process that rigsplit started in the sandbox."""

    process: Process
    mark: int  # identifies it and all that it starts; programs.py explains how
    started: bool = False  # if False, the exit code and output come from the command that enters the sandbox


class KeeperSandbox(Sandbox):
    watch_seconds = 1.0
    runs_on_host = True  # Its processes descend from this one, so they have its cores and its limits.
    shares_host_network = False  # `open` sets it where the sandbox's loopback is the host's own.
    mark_pattern = "[0-9]+"  # matches the mark of every process that a call of this sandbox started
    # The bash that runs scripts. Where possible it is a copy that nobody may read, because Linux then also
    # hides the memory of its processes.
    bash = "bash"
    shell_state = "/dev/shm/.shell"
    host_env: Mapping[str, str] | None = None  # the variables of the host command that enters the sandbox

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.keeper: Process | None = None
        self.keeper_output = Capture()
        self.marks = itertools.count(1_000_000)
        self.agent_env: dict[str, str] = {}
        self.check_env: dict[str, str] = {}
        self.cleanup = contextlib.ExitStack()
        self.agent_has_acted = False
        self.limits = task.environment.limits
        self.met: set[limits.LimitKey] = set()
        self.limit_message: Phrase | None = None  # why the sandbox was closed
        self._processes: list[Process] = []
        self._shell = Shell()
        self._shell_process: InnerProcess | None = None
        self._shell_lock = asyncio.Lock()

    @classmethod
    @abstractmethod
    async def prepare_backend(cls, task: Task) -> None:
        """Do the part of `prepare` that is particular to this backend."""

    @abstractmethod
    async def open(self) -> None:
        """Start the keeper, and set `agent_env` and `check_env`."""

    @abstractmethod
    def bash_argv(self, guarded: bool) -> list[str]:
        """Return the host command that runs bash in the sandbox. The agent cannot inspect a `guarded`
        process.
        """

    @abstractmethod
    async def read_files(self, roots: Sequence[str], earlier: Snapshot | None) -> Snapshot:
        """Do the work of `walk`, in a way that the agent cannot forge unless `earlier` is given."""

    def limits_code(self, guarded: bool) -> str:
        """Return the bash code that sets the resource limits of one call."""
        return ""

    async def exceeded_limit(self) -> Phrase | None:
        """Describe the limit that the sandbox has exceeded, if any. This covers limits that the kernel does
        not enforce.
        """
        return None

    @classmethod
    async def prepare(cls, task: Task) -> None:
        environment.validate(task)
        if os.path.isabs(task.source):
            keep_private(task.source)
        await cls.prepare_backend(task)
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
        limits.raise_soft_limits()
        if self.runs_on_host:
            limits.require_room(self.task)
        try:
            async with (
                _start_slots(asyncio.get_running_loop()) if self.runs_on_host else contextlib.nullcontext()
            ):
                await self.open()
            if not self.shares_host_network:
                for host, port in network.services(self.task):
                    self.cleanup.callback(await network.serve(await self.listen(port), host, port))
        except OSError as error:
            raise Stop(
                "sandbox_error", Phrase("sandbox_did_not_start", name=self.name, why=str(error))
            ) from error
        self.cleanup.callback(asyncio.create_task(self._watch()).cancel)

    async def listen(self, port: int = 0) -> socket.socket:
        """A backend whose sandbox has a network of its own must override this."""
        return network.host_listener(port)

    def start_keeper(self, argv: Sequence[str], pass_fds: Sequence[int] = ()) -> None:
        self.keeper = Process(argv, self.keeper_output.feed, self.host_env, pass_fds)

    async def wait_for_keeper_output(self, pattern: bytes) -> re.Match[bytes]:
        """Wait until the keeper's output matches `pattern`. Raise Stop if it never does."""
        assert self.keeper
        matched: asyncio.Future[int] = asyncio.get_running_loop().create_future()

        def listen(data: bytes) -> None:
            self.keeper_output.feed(data)
            if not matched.done() and re.search(pattern, self.keeper_output.kept):
                matched.set_result(0)

        self.keeper.sink = listen
        listen(b"")
        await self.keeper.wait(STEP_SECONDS, matched)
        if not (found := re.search(pattern, bytes(self.keeper_output.kept))):
            printed = re.sub(r"(?s)\{.*\}", "", self.keeper_output.take(0).text)
            raise Stop(
                "sandbox_error", Phrase("sandbox_did_not_start", name=self.name, why=brief(printed, 400))
            )
        return found

    async def stop(self) -> None:
        try:
            if self.keeper:
                self.keeper.send(b"", last=True)
                await self.wait_for_keeper_exit(self.keeper)
        finally:
            for process in filter(None, [self.keeper, *self._processes]):
                process.kill()
                process.close()
            self.cleanup.close()
        for process in filter(None, [self.keeper, *self._processes]):
            await process.wait(5)

    async def wait_for_keeper_exit(self, keeper: Process) -> None:
        """Wait for the keeper to exit. Its input has already been closed."""
        await keeper.wait(STEP_SECONDS)

    async def _watch(self) -> None:
        """Close the sandbox as soon as it exceeds a limit."""
        while not self.limit_message:
            await asyncio.sleep(self.watch_seconds)
            self.limit_message = await self.exceeded_limit()
        assert self.keeper
        self.keeper.send(b"", last=True)

    def disk_was_tight(self) -> bool:
        """Return whether half of the disk has been in use at some time."""
        return False

    def _noting_limits(self, output: Output) -> Output:
        self.met |= limits.shown_by(output, self.disk_was_tight, self.isolates)
        return self.to_task_paths(output)

    async def limits_met(self) -> tuple[Phrase, ...]:
        return tuple(limits.limit_met(key, self.task.environment.limits) for key in sorted(self.met))

    async def raise_limits(self) -> bool:
        if self.limits != self.task.environment.limits:
            return False
        self.limits = Limits(**{key: size * MORE_FOR_CHECKS for key, size in self.limits})
        return True

    def stop_error(self, detail: Phrase, otherwise: OutsideStop = "sandbox_error") -> Stop:
        """Return the error for a broken sandbox. It counts against the agent only if the agent has acted."""
        return Stop("resource_limit" if self.agent_has_acted else otherwise, detail)

    async def ensure_alive(self, wait: float = 0) -> None:
        """Raise Stop if the sandbox has ended.

        A process may die a moment before its sandbox does, so the caller can `wait` some seconds for the
        keeper.
        """
        code = None
        if self.keeper and (wait or self.keeper.exited.done()):
            code = await self.keeper.wait(wait)
        if self.limit_message:
            raise self.stop_error(self.limit_message, "setup_error")
        if code is not None or not self.keeper:
            # Nothing inside can kill the keeper or end its input.
            raise Stop("sandbox_error", Phrase("sandbox_gone", status=code))

    def spawn(self, argv: Sequence[str], sink: Callable[[bytes], None]) -> Process:
        """Start a host process that is killed when the sandbox stops."""
        try:
            process = Process(argv, sink, self.host_env)
        except OSError as error:
            raise Stop("sandbox_error", Phrase("cannot_enter_sandbox", why=str(error))) from error
        self._processes = [*(other for other in self._processes if not other.finished), process]
        return process

    def _launch(
        self,
        code: str,
        env: Mapping[str, str],
        guarded: bool,
        sink: Callable[[bytes], None],
        enter_argv: Sequence[str] = (),
    ) -> InnerProcess:
        def receive(data: bytes) -> None:
            if not inner.started and programs.READY in data:
                inner.started, data = True, data.replace(programs.READY, b"", 1)
            sink(data)

        process = self.spawn([*(enter_argv or self.bash_argv(guarded)), *programs.BOOT], receive)
        inner = InnerProcess(process, next(self.marks))
        lift = limits.LIFT_SOFT_LIMITS if self.runs_on_host else ""
        # One line, so that the line numbers in errors are the command's own.
        start = (
            f"printf '\\1'; {lift} {self.limits_code(guarded)} {{ ulimit -S -x {inner.mark}; "
            f"cd {self._cd_arguments()}; {programs.exports(env)}; }} &>/dev/null"
        )
        process.send(programs.frame(f"{start}; {code}"))
        return inner

    def _cd_arguments(self) -> str:
        """Return the text after `cd` that enters the workspace, and creates it again if it was deleted."""
        folder = shlex.quote(self.to_real_paths(self.workspace))
        return f"{folder} || {{ mkdir -p {folder} && cd {folder}; }}"

    def to_task_paths(self, output: Output) -> Output:
        """Undo `to_real_paths` in a command's output."""
        return output

    async def _raise_if_sandbox_died(self, inner: InnerProcess, output: Output) -> None:
        """Raise Stop if the exit code means that the sandbox itself died, or could not start the program."""
        killed = output.exit_code == 128 + signal.SIGKILL
        await self.ensure_alive(wait=0.25 if killed or not inner.started else 0)
        if not inner.started and not output.timed_out:
            raise self.stop_error(Phrase("nothing_can_start", why=brief(output.text, 400)))

    async def _call(
        self,
        code: str,
        env: Mapping[str, str],
        seconds: float = STEP_SECONDS,
        stdin: bytes = b"",
        guarded: bool = False,
        private: Sequence[str] = (),
        enter_argv: Sequence[str] = (),  # replaces the result of `bash_argv`
    ) -> Output:
        await self.ensure_alive()
        capture = Capture()
        inner = self._launch(code, env, guarded, capture.feed, enter_argv)
        inner.process.send(stdin, last=True)
        try:
            output = self._noting_limits(capture.take(await inner.process.wait(seconds)))
        finally:
            inner.process.sink = len  # output of servers that it left running is read and dropped
            if not inner.process.exited.done():
                await self._interrupt(inner, inner.mark)
        await self._raise_if_sandbox_died(inner, output)
        if private:
            await self._call(programs.scrub(inner.mark, private), self.check_env, guarded=True)
        return output

    async def _interrupt(self, inner: InnerProcess, mark: int, shell_state: str = "") -> None:
        """End a call, and every process that has the number `mark`."""
        inner.process.send(b"", last=True)
        for state in (shell_state, ""):
            killer = self._launch(programs.kill(str(mark), state), {"LC_ALL": "C"}, True, lambda _: None)
            if await killer.process.wait(30) != 0:
                await self.ensure_alive(wait=1)
                self.limit_message = Phrase("too_busy_to_stop")
                return
            inner.process.resume()
            if await inner.process.wait(1) is not None:
                return
        inner.process.kill()

    async def shell(self, command: str, seconds: float) -> Output:
        async with self._shell_lock:
            await self.ensure_alive()
            self.agent_has_acted = True
            inner = self._shell_process
            if not inner or inner.process.exited.done():
                inner = self._launch(
                    programs.shell(self.shell_state), self.agent_env, False, self._shell.feed
                )
                self._shell_process = inner
            mark = next(self.marks)
            answer = self._shell.submit(inner.process, self.to_real_paths(command), mark)
            try:
                shell_exit_code = await inner.process.wait(seconds, answer)
            finally:
                self._shell.abandon()
                code = answer if answer.done() else inner.process.exited
                output = self._noting_limits(self._shell.capture.take(code.result() if code.done() else None))
                if not code.done():
                    self._shell_process = None
                    await self._interrupt(inner, mark, self.shell_state)
                    self._shell.capture.take(None)  # drop bash's messages about the killed processes
            if shell_exit_code is None:
                await self.ensure_alive()
                return output
            await self._raise_if_sandbox_died(inner, output)
            return output.but(
                text=f"{output.text.removesuffix(os.linesep)}\n{_RESTARTED}\n".removeprefix("\n")
            )

    async def run(self, argv: Sequence[str], seconds: float, stdin: bytes = b"") -> Output:
        self.agent_has_acted = True
        return await self._call(
            programs.execute([*map(self.to_real_paths, argv)]), self.check_env, seconds, stdin
        )

    async def run_guarded(self, argv: Sequence[str], seconds: float, stdin: bytes = b"") -> Output:
        self.agent_has_acted = True
        code = programs.execute([*map(self.to_real_paths, argv)])
        # In a task's own image, a guarded program would run as another user.
        return await self._call(code, self.check_env, seconds, stdin, guarded=not self.task.image)

    async def script(self, script: Script, env: Mapping[str, str], seconds: float) -> Output:
        # Setup and solutions work as the agent would, so that it can inspect the servers that they leave.
        guarded = self.agent_has_acted or script in (self.task.check, *self.task.checkpoint_scripts)
        base = {**self.check_env, **environment.PYTEST, **self.check_variables} if guarded else self.agent_env
        may_hide_errors = script == self.task.check and re.search("[2&]>|>&", script.text)
        script = script.but(
            text=self.to_real_paths(script.text), args=tuple(map(self.to_real_paths, script.args))
        )
        if script.interpreter.kind == "python":
            code, stdin = programs.python_script(script, env)
            return await self._call(code, base, seconds, stdin, guarded)
        if script.interpreter.kind == "bash" and may_hide_errors:
            return await self._check_with_missing_programs(script, {**base, **env}, seconds)
        if script.interpreter.kind == "bash":
            code, stdin = programs.bash_script(self.bash, script)
        else:
            code, stdin = programs.other_script(script)
        return await self._call(code, {**base, **env}, seconds, stdin, guarded, [] if guarded else list(env))

    async def _check_with_missing_programs(
        self, check: Script, env: Mapping[str, str], seconds: float
    ) -> Output:
        """If the check fails, show first which programs it did not find, even where it discarded its errors."""
        file = shlex.quote(f"{env.get('TMPDIR', '/tmp')}/.missing-{secrets.token_hex(8)}")
        code, stdin = programs.bash_script(self.bash, check, programs.noting_missing(file))
        output = await self._call(code, env, seconds, stdin, guarded=True)
        if check_passed(output):
            return output
        noted = await self._call(
            f"[[ -f {file} ]] && head -n 20 {file}; rm -f {file}", self.check_env, guarded=True
        )
        unseen = [line for line in dict.fromkeys(noted.text.splitlines(True)) if line not in output.text]
        return output.but(text="".join([*unseen, output.text]))

    async def snapshot(self, roots: Sequence[str] = ()) -> dict[str, str]:
        return {path: entry.digest for path, entry in (await self.read_files(roots, None)).items()}

    async def walk(self, roots: Sequence[str] = (), earlier: Snapshot | None = None) -> Snapshot:
        if type(self).snapshot is not KeeperSandbox.snapshot:  # A plugin decides what the files are.
            return await super().walk(roots, earlier)
        return await self.read_files(roots, earlier)

    async def read(self, paths: Sequence[str]) -> dict[str, bytes] | None:
        code = programs.read_files([*map(self.to_real_paths, paths)])
        output = await self._call(code, self.check_env, guarded=True)
        lines = output.text.splitlines()
        if output.exit_code != 0 or output.cut_bytes or len(lines) != len(paths):
            return None
        return {path: base64.b64decode(line) for path, line in zip(paths, lines, strict=True) if line != "-"}

    async def has_background_processes(self) -> bool:
        code = programs.list_processes(self.mark_pattern, self.shell_state)
        return bool((await self._call(code, {"LC_ALL": "C"}, guarded=True)).text)

    async def unpack(self, archive: bytes) -> Output:
        return await self._call("exec tar -xmof -", self.check_env, stdin=archive)

    async def put(self, files: Mapping[str, File]) -> None:
        if not files:
            return
        placed = {
            self.to_real_paths(os.path.normpath(os.path.join(self.workspace, path))).lstrip("/"): file
            for path, file in files.items()
        }
        output = await self._call("exec tar -xmof - -C /", self.check_env, stdin=archive(placed))
        if output.exit_code != 0:
            raise self.stop_error(Phrase("cannot_write_files", why=brief(output.text, 400)), "setup_error")
