"""Starts an outside agent in the sandbox, and ends it."""

import asyncio
import os
import secrets
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from aiohttp.typedefs import Handler
from pydantic_core import to_json

from rigsplit.agent.meter import Meter
from rigsplit.agent.outside.proxy import Proxy
from rigsplit.core.errors import Stop
from rigsplit.core.experiment import Scaffold
from rigsplit.core.phrase import NOTHING, Phrase
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.task import Task
from rigsplit.core.trace import Output
from rigsplit.sandbox.base import Sandbox
from rigsplit.util.concurrency import cancel_and_wait
from rigsplit.util.text import head_and_tail
from rigsplit.wire.chat import chat_message

DUMMY_KEY = "rigsplit-dummy-key"
_NO_TIME_LIMIT = 1e7  # The proxy keeps the time, since waiting for the provider does not count.
_KILL_SECONDS = 30
_FOLDER = '"${TMPDIR:-/tmp}"/rigsplit-agent'
# This script kills the agent and the commands that it is running, but leaves servers up for the check.
# A detached server is no longer the agent's descendant, and any other is known by its listening socket.
# Each process is paused before its children are listed, so that it cannot start more.
_KILL_AGENT = (
    f"for _ in {{1..100}}; do read -r top <{_FOLDER}/pid && break; sleep 0.1; done"
    + r"""
listening=' '
while read -r _ _ _ state _ _ _ _ _ inode _; do
    [[ $state == 0A ]] && listening+="socket:[$inode] "
done < <(cat /proc/net/tcp /proc/net/tcp6)
children() {
    [[ -d /proc/1 ]] || { pgrep -P "$1"; return; }
    for file in /proc/[0-9]*/stat; do
        read -r stat <"$file" && fields=(${stat##*) }) && [[ ${fields[1]} == "$1" ]] && echo "${stat%% *}"
    done
}
serves() {
    for link in $(readlink /proc/"$1"/fd/*); do [[ $listening == *" $link "* ]] && return; done
}
finish() {
    kill -STOP "$1"
    for child in $(children "$1"); do serves "$child" || finish "$child"; done
    kill -KILL "$1"
}
finish "$top"
"""
)


def _venvs(scaffold: Scaffold) -> Iterator[Path]:
    for source in map(Path, scaffold.mounts):
        yield from (*source.glob("pyvenv.cfg"), *source.glob("*/pyvenv.cfg"))


def equipped(task: Task, scaffold: Scaffold) -> Task:
    """Return the task with the scaffold's mounts, and with the Python that a mounted venv links to."""
    mounts = task.environment.mounts | scaffold.mounts
    venvs = [] if task.image else list(_venvs(scaffold))  # An image has its own Python.
    for settings in venvs:
        python = settings.parent / "bin" / "python"
        for _ in range(10):  # Each link in the chain must also lead somewhere in the sandbox.
            if not python.is_symlink():
                break
            python = Path(os.path.normpath(python.parent / python.readlink()))
            prefix = python.parent.parent
            visible = ["/usr", "/bin", sys.base_prefix, os.path.realpath(sys.base_prefix), *mounts]
            if not any(map(python.is_relative_to, visible)) and any(prefix.glob("lib/python3*/os.py")):
                mounts[str(prefix)] = str(prefix)
    return task.but(environment=task.environment.but(mounts=mounts))


def _opening_messages(task: Task) -> str:
    """Return the conversation up to the agent's first turn, as a JSON list of OpenAI chat messages."""
    messages = [chat_message(message) for message in task.messages]
    if task.description:
        messages.append({"role": "user", "content": task.description})
    return to_json(messages).decode()


def _launcher(spec: RunSpec, url: str) -> str:
    scaffold, model, quote = spec.scaffold, spec.model.model, shlex.quote
    if any(model in (one.name, one.model) for one in scaffold.auxiliaries(spec.model)):
        model += "-main"  # Otherwise the agent's turns would look like auxiliary calls.
    env = scaffold.env | {
        "RIGSPLIT_MODEL": model,
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_BASE": f"{url}/v1",
        "ANTHROPIC_BASE_URL": url,
        "OPENAI_API_KEY": DUMMY_KEY,
        "ANTHROPIC_API_KEY": DUMMY_KEY,
        "RIGSPLIT_MCP_URL": f"{url}/mcp",
        "RIGSPLIT_MCP_TOOLS": " ".join(name for name in spec.task.tools if name != "bash"),
    }
    if spec.task.user:
        env["RIGSPLIT_USER_URL"] = f"{url}/user"
    # A venv's scripts and editable installs name their paths on the host.
    linked = sorted(scaffold.mounts.items()) if any(_venvs(scaffold)) else []
    links = [
        f"[ -e {quote(source)} ] || {{ mkdir -p {quote(os.path.dirname(source))} &&"
        f" ln -s {quote(inside)} {quote(source)}; }}"
        for source, inside in linked
    ]
    lines = [
        *links,
        f"export RIGSPLIT_TASK_FILE={_FOLDER}/task.md RIGSPLIT_MESSAGES_FILE={_FOLDER}/messages.json",
        f"mkdir -p {_FOLDER} && sh -c 'echo $PPID' >{_FOLDER}/pid || exit 126",
        f'printf %s {quote(spec.task.description)} >"$RIGSPLIT_TASK_FILE"',
        f'printf %s {quote(_opening_messages(spec.task))} >"$RIGSPLIT_MESSAGES_FILE"',
        "export " + shlex.join(f"{name}={value}" for name, value in env.items()),
        f"exec bash -c {quote(scaffold.command or '')}",
    ]
    # The outer shell's errors are dropped, or bash would report that it was killed.
    return "{ (exec 2>&1\n" + "\n".join(lines) + "); } 2>/dev/null"


class OutsideAgent:
    def __init__(self, spec: RunSpec, sandbox: Sandbox, meter: Meter, proxy: Proxy) -> None:
        self._spec, self._sandbox, self._meter, self._proxy = spec, sandbox, meter, proxy

    async def work(self, services: Mapping[str, Handler]) -> None:
        """Run the agent to its end, and then raise Stop or ModelUnusable."""
        # A port on the host's loopback is open to other runs and other users, so its address is a secret.
        prefix = "" if self._sandbox.has_private_loopback else f"/{secrets.token_hex(8)}"
        listener = await self._sandbox.listen()
        launcher = _launcher(self._spec, f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}")
        async with self._proxy.serving(listener, prefix, **services):
            running = asyncio.create_task(self._sandbox.shell(launcher, _NO_TIME_LIMIT))
            try:
                output = await self._supervise(running)
            finally:
                await cancel_and_wait(running)
        text = self._proxy.redactor.text(output.text).strip()
        ended = Phrase("agent_exited", code=output.exit_code)
        if self._proxy.ended.done():
            ended = Phrase("agent_was_ended")
        self._proxy.recorder.conclude(_exit_report(text, ended))
        raise self._stop_reason(output.exit_code, ended, head_and_tail(text, 4000))

    async def _supervise(self, running: "asyncio.Task[Output]") -> Output:
        either: list[asyncio.Future[Any]] = [running, self._proxy.ended]
        while not any(one.done() for one in either):
            await asyncio.wait(
                either, timeout=max(self._meter.seconds_left, 0.05), return_when="FIRST_COMPLETED"
            )
            self._proxy.tick()
            try:
                self._meter.check_time()
            except Stop as stop:
                self._proxy.end(stop)
        if not running.done():
            await self._sandbox.run(["bash", "-c", _KILL_AGENT], _KILL_SECONDS)
            await asyncio.wait([running], timeout=_KILL_SECONDS)
        return running.result() if running.done() else Output(exit_code=None)

    def _stop_reason(self, exit_code: int | None, ended: Phrase, printed: str) -> Exception:
        proxy, steps = self._proxy, self._meter.steps
        if proxy.ended.done():
            why = proxy.ended.result()
            if type(why) is Stop and not steps:  # There is no step to hold its output.
                early = Phrase("before_any_reply", why=why.detail or why.reason)
                return Stop(why.reason, _exit_report(printed, early, ended))
            return why
        if proxy.rejected:
            return proxy.rejected
        if proxy.unanswered and (exit_code or not steps):
            return Stop("provider_error", _exit_report(printed, Phrase("agent_gave_up_waiting"), ended))
        if not steps:
            detail = _exit_report(printed, Phrase("no_model_call"), proxy.bad_request, ended)
            return Stop("setup_error" if exit_code or proxy.bad_request else "done", detail)
        if steps[-1].reply.finish == "refusal":
            return Stop("refusal", Phrase("model_refused"))
        return Stop("done", ended if exit_code else NOTHING)


def _exit_report(printed: str, *facts: Phrase) -> Phrase:
    return (
        Phrase("agent_printed", facts=facts, printed=printed)
        if printed
        else Phrase("agent_was_silent", facts=facts)
    )
