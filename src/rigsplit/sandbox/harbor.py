"""A container that treats a task as Harbor does: its entrypoint, users and healthcheck, and a reward file."""

import asyncio
import contextlib
import os
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rigsplit.core.errors import Stop
from rigsplit.core.harbor import Healthcheck, Service
from rigsplit.core.task import Script, Task
from rigsplit.core.text import brief
from rigsplit.core.trace import Output
from rigsplit.sandbox import environment, images, programs, reward
from rigsplit.sandbox.archive import archive
from rigsplit.sandbox.docker import Docker
from rigsplit.sandbox.harbor_shell import PROBE, StartUp, read_start_up
from rigsplit.sandbox.images import Image
from rigsplit.sandbox.keeper import STEP_SECONDS
from rigsplit.sandbox.process import call

_LOGS = "/logs/verifier"
_REWARDS = f"{_LOGS}/reward.json {_LOGS}/reward.txt"  # in order of preference
_READ_REWARD = f"""for file in {_REWARDS}; do
    [[ -f $file ]] && {{ echo "${{file##*/}}"; exec cat "$file"; }}
done"""
_ENTRYPOINT_SECONDS = 15  # some never start the command that they are given
_COMMAND_SECONDS = 3  # for a compose file's command to start its servers, where no healthcheck tells
_WATCH_SECONDS = 1, 5  # we watch for a forged reward as long as the tests took, within these bounds


class HarborContainer(Docker):
    script_user = "0"  # for our own steps

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        assert task.harbor
        self._harbor = task.harbor
        self.agent_user = task.harbor.agent_user

    @classmethod
    async def image(cls, task: Task) -> Image:
        assert task.harbor and task.image
        if task.harbor.build_seconds:
            await images.build_context(
                task.image,
                task.harbor.context,
                task.harbor.build,
                task.harbor.build_seconds,
                task.environment.bridge_only,
            )
        image, service = await super().image(task), task.harbor.service
        return replace(
            image,
            user=service.user or image.user,
            workdir=service.workdir or image.workdir,
            entrypoint=image.entrypoint if service.entrypoint is None else service.entrypoint,
            has_healthcheck=image.has_healthcheck and service.image_healthcheck,
        )

    def _with_host_values(self, env: Mapping[str, str]) -> dict[str, str]:
        """Replace each `${NAME}` with the host's value, where the config allows that variable."""
        host = {f"${{{name}}}": os.environ.get(name, "") for name in self._harbor.host_variables}
        return {name: host.get(value, value) for name, value in env.items()}

    async def _run_as(self, user: str | None, code: str, seconds: float, stdin: bytes = b"") -> Output:
        # Not the agent's variables: its PATH may start with a folder that it can write to.
        return await self._call(
            code, self.check_env, seconds, stdin, enter_argv=self.bash_argv_as(user, True)
        )

    async def _run_as_root(self, what: str, code: str, stdin: bytes = b"") -> str:
        output = await self._run_as("0", f"set -e; cd /; {code}", STEP_SECONDS, stdin)
        if output.exit_code != 0:
            raise self.stop_error(f"cannot {what}: {brief(output.text, 400)}")
        return output.text

    async def launch(self, argv: list[str]) -> None:
        harbor, entrypoint = self._harbor, self._image.entrypoint
        self.workspace = os.path.normpath(harbor.workdir or self._image.workdir or "/")
        self.agent_env = self.check_env = environment.task_variables(self.task) | self._with_host_values(
            harbor.env
        )
        if harbor.cpus:
            argv += ["--cpus", f"{min(harbor.cpus, await images.engine_cpus()):g}"]
        argv += _options(harbor.service)
        self.start_keeper([*argv, "--entrypoint", "bash", self._image.id, *programs.BOOT])
        assert self.keeper
        # The keeper stays the first process, so that the container still ends with its input.
        command = harbor.service.command or ("sh", "-c", "echo '[entered]'; exec sleep infinity")
        start = shlex.join([*entrypoint, *command])
        keeper = f"""{programs.exports(self.agent_env)} >/dev/null; echo ready; read -r _
            {{ {start} </dev/null; echo "[the entrypoint exited $?]"; }} &
            while read -r _; do :; done"""
        self.keeper.send(programs.frame(keeper))
        await self.wait_for_keeper_output(b"ready\n")
        await self._install_task_files()
        checks = [check for check in (harbor.service.healthcheck, harbor.healthcheck) if check]
        if entrypoint or harbor.service.command:
            await self._start_entrypoint(has_healthcheck=bool(checks))
        await self._await_image_health()
        for check in checks:
            await self._await_health(check)
        of_agent = of_verifier = await self._read_start_up(harbor.agent_user)
        if harbor.verifier_user != harbor.agent_user:
            of_verifier = await self._read_start_up(harbor.verifier_user)
        self.agent_env = self.agent_env | of_agent.variables
        # Harbor's tests read no start-up file, so a program that they find there must stay the one they get.
        self._verifier_path = of_verifier.fallback_path

    async def _start_entrypoint(self, has_healthcheck: bool) -> None:
        assert self.keeper
        self.keeper.send(b"\n")
        if not self._harbor.service.command:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(
                    self.wait_for_keeper_output(rb"\[entered\]|\[the entrypoint exited"), _ENTRYPOINT_SECONDS
                )
        if not has_healthcheck:  # give the servers that it started a moment
            await asyncio.sleep(_COMMAND_SECONDS if self._harbor.service.command else 1)
        if b"[the entrypoint exited" in self.keeper_output.kept:
            raise Stop("sandbox_error", brief(self.keeper_output.take(0).text[-400:], 400))

    async def _read_start_up(self, user: str | None) -> StartUp:
        output = await self._run_as(user, PROBE, STEP_SECONDS)
        if output.timed_out:
            raise Stop("sandbox_error", "the image's start-up files, such as .bashrc, did not end")
        return read_start_up(output.text, self.check_env)

    async def _install_task_files(self) -> None:
        harbor, folder = self._harbor, shlex.quote(self.workspace)
        owner = shlex.quote(self.agent_user or self._image.user or "0")
        files = b"" if harbor.build_seconds else harbor.context
        printed = await self._run_as_root(
            "set up the container",
            f"""mkdir -p /logs/{{agent,verifier,artifacts}} /solution {folder}
            chmod 777 /logs/{{agent,verifier,artifacts}}; chown {owner} /solution
            {f"chown {owner} {folder}" if not await self._has_folder(self.workspace) else ""}
            {f"tar -xmof - -C {folder}" if files else ""}
            [[ ! -e /tests ]] || echo found""",
            files,
        )
        # What the image has in /tests is the task's own. Anything else there is the agent's.
        copied_tests = (
            shlex.join(f"/tests/{name}" for name in harbor.tests) if "found" in printed else "/tests"
        )
        self._remove_tests = f"rm -rf {copied_tests} {_REWARDS}"

    async def _has_folder(self, folder: str) -> bool:
        argv = ["docker", "exec", "--user", "0", self._container, "bash", "-c", "[[ -d $0 ]]", folder]
        return (await call(argv, STEP_SECONDS)).exit_code == 0

    async def _await_image_health(self) -> None:
        argv = ["docker", "inspect", "-f", "{{with .State.Health}}{{.Status}}{{end}}", self._container]
        deadline = time.monotonic() + (self._harbor.build_seconds or 600)
        while (
            self._image.has_healthcheck
            and (state := (await call(argv, STEP_SECONDS)).text.strip()) != "healthy"
        ):
            if state != "starting" or time.monotonic() > deadline:
                raise Stop("sandbox_error", f"the image's HEALTHCHECK did not pass: {brief(state)}")
            await asyncio.sleep(0.5)

    async def _await_health(self, check: Healthcheck) -> None:
        counted_from, failures = time.monotonic() + check.start_period_sec, 0
        while True:
            in_start_period = time.monotonic() < counted_from
            output = await self._run_as(
                None, programs.execute(["bash", "-c", check.command]), check.timeout_sec
            )
            if output.exit_code == 0:
                return
            if not in_start_period:
                failures += 1
                if failures >= check.retries:
                    why = brief(output.text[-400:], 400) or (
                        "it timed out" if output.timed_out else "no output"
                    )
                    raise Stop("sandbox_error", f"the healthcheck failed: {why}")
            await asyncio.sleep(check.start_interval_sec if in_start_period else check.interval_sec)

    async def script(self, script: Script, env: Mapping[str, str], seconds: float) -> Output:
        if script != self.task.check:
            return await super().script(script, env, seconds)
        harbor = self._harbor
        owner = shlex.quote(harbor.verifier_user or self._image.user or "0")
        await self._run_as_root(
            "copy the tests in",
            f"""for folder in /logs {_LOGS}; do
                [[ -d $folder && ! -L $folder ]] || {{ rm -f $folder; mkdir $folder; }}
                chown 0 $folder; chmod 755 $folder
            done
            {self._remove_tests} {_LOGS}/test-stdout.txt; chown {owner} {_LOGS}
            mkdir -p /tests; tar -xmof - -C /tests; chmod +x /tests/test.sh""",
            archive(harbor.tests),
        )
        variables = programs.exports(self._verifier_path | self._with_host_values(harbor.verifier_env))
        began = time.monotonic()
        tests = await self._run_as(
            harbor.verifier_user,
            f"{variables} >/dev/null; /tests/test.sh </dev/null &>{_LOGS}/test-stdout.txt",
            seconds,
        )
        took = time.monotonic() - began
        written = (await self._run_as("0", _READ_REWARD, STEP_SECONDS)).text
        log = await self._run_as_root(
            "read the tests' output",
            f"[[ ! -f {_LOGS}/test-stdout.txt ]] || cat {_LOGS}/test-stdout.txt; {self._remove_tests} {_LOGS}/*",
        )
        if tests.timed_out:
            return reward.broken(log, f"the tests did not end within {seconds:g} s")
        verdict = reward.verdict(tests.text + log, written)
        if verdict.exit_code != 1 and self._agent_acted and await self._is_forged(took):
            return reward.failed(log, "a process that the agent left is writing the reward file")
        return verdict

    async def _is_forged(self, took: float) -> bool:
        """Write a reward of 0, as failing tests would, and return whether another process changes it."""
        wait = min(max(took, _WATCH_SECONDS[0]), _WATCH_SECONDS[1])
        owner = shlex.quote(self._harbor.verifier_user or self._image.user or "0")
        decoy = f"echo 0 >{_LOGS}/reward.txt; chown {owner} {_LOGS}/reward.txt; sleep {wait:.1f}"
        return (await self._run_as("0", f"{decoy}; {_READ_REWARD}", STEP_SECONDS)).text != "reward.txt\n0\n"

    async def snapshot(self, roots: Sequence[str] = ()) -> dict[str, str]:
        if self.workspace != "/":
            return await super().snapshot(roots)
        # The whole image is too much to hash, so the engine is asked which paths differ from it.
        await self.ensure_alive()
        lines = (await call(["docker", "diff", self._container], STEP_SECONDS)).text.splitlines()
        return {line[2:]: line[0] for line in lines if line[1:3] == " /"}


def _options(service: Service) -> list[str]:
    """Return the options of `docker run` for what a compose file says."""
    options = [f"--add-host={host}" for host in service.hosts]
    options += [f"--tmpfs={folder}" for folder in service.tmpfs]
    if service.user:
        options.append(f"--user={service.user}")
    if service.workdir:
        options.append(f"--workdir={service.workdir}")
    if service.hostname:
        options += [f"--hostname={service.hostname}", f"--add-host={service.hostname}:127.0.0.1"]
    if service.shm_mb:
        options.append(f"--shm-size={service.shm_mb}m")
    return options
