"""A container for each run, for tasks with an image and for machines without namespaces."""

import shlex
from collections.abc import Mapping

from rigsplit.core.task import Script
from rigsplit.core.trace import Output
from rigsplit.sandbox import environment
from rigsplit.sandbox.containers.container import Container
from rigsplit.sandbox.containers.engine import Engine
from rigsplit.sandbox.containers.service import start_service
from rigsplit.sandbox.containers.verifier import run_verifier
from rigsplit.sandbox.environment import HOME, KIT, SYSTEM_PATH


class Docker(Container):
    name = "docker"
    engine = Engine("docker")
    how_to_enable = "install and start Docker, or set DOCKER_HOST"

    async def launch(self, argv: list[str]) -> None:
        if self.task.service:
            self._at_start = await start_service(self, self.task.service, argv)
            return
        argv += ["--user", "0", "--security-opt", "no-new-privileges"]
        if self.task.image:
            folder = shlex.quote(self.workspace)
            setup = f"[[ -d {folder} ]] || {{ mkdir -p {folder} && chown {self.owner(None)} {folder}; }}"
            self.agent_env = self.check_env = environment.QUIET | environment.task_variables(self.task)
        else:
            setup, self.bash = "chmod 1777 /", f"{KIT}/bash"
            self.agent_env, self.check_env = environment.with_kit(self.task, KIT, HOME, SYSTEM_PATH)
        keeper = f"{setup} && echo ready && while read -r _; do :; done"
        self.start_keeper([*argv, "--entrypoint", "bash", self.image.id, "--norc", "-c", keeper])
        await self.wait_for_keeper_output(b"ready\n")

    async def script(self, script: Script, env: Mapping[str, str], seconds: float) -> Output:
        self.has_checked |= script in (self.task.check, *self.task.checkpoint_scripts)
        if script.verifier:
            return await run_verifier(self, script.name, script.verifier, self._at_start, seconds)
        return await super().script(script, env, seconds)
