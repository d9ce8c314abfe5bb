"""Experiments drawn from a seed, with real sandboxes, a loopback model whose truth is known, and faults.

A run's first reply decides whether it will do the job. Each reply holds a token of its own, so the server can tell
which of its replies a run went on from.
"""

import json
import multiprocessing
import os
import random
import re
import resource
import signal
import subprocess
import sys
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.endpoint import Endpoint, error, hang, say, turn
from tests.support.project import Project, sh

# These befall only the runs of the troubled system that are going to fail, so leaving them out would flatter it.
TROUBLES = ("error", "stall", "broken check")
# These befall the command.
MISHAPS = ("kill", "full disk", "load", None)
# An advisor proposes this. It solves every search task, and on the sealed ones it only brings troubles.
EDIT = "Take great care."
_CHECK = "test -f crash && exit 99\ntest -f done.txt"
_TOKEN = re.compile(r"reply-\d+-(?:good|bad)")
_AGENT = """
import json, os, socket, subprocess
address, _, path = os.environ["OPENAI_BASE_URL"].removeprefix("http://").partition("/")
tool = {"type": "function", "function": {"name": "bash", "description": "", "parameters": {"type": "object"}}}
messages = [{"role": "user", "content": open(os.environ["RIGSPLIT_TASK_FILE"]).read()}]
while True:
    body = json.dumps({"model": "m", "messages": messages, "tools": [tool]})
    head = f"POST /{path}/chat/completions HTTP/1.0\\r\\nContent-Length: {len(body)}\\r\\n"
    head += f"Authorization: Bearer {os.environ['OPENAI_API_KEY']}\\r\\nContent-Type: application/json\\r\\n"
    with socket.create_connection(address.split(":")) as server:
        server.sendall(f"{head}\\r\\n{body}".encode())
        reply = json.loads(server.makefile().read().partition("\\n\\n")[2])["choices"][0]["message"]
    messages.append(reply)
    for call in reply.get("tool_calls") or exit():
        printed = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": printed})
"""
_SCAFFOLDS = {
    "loop": {"name": "plain", "base": "bare"},
    "outside": {"name": "own", "command": 'python3 -c "$AGENT"', "env": {"AGENT": _AGENT}},
}
# A command is a real process that can be killed. It is forked, since importing takes longer than most commands.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["tests.support.preloaded"])


@dataclass(frozen=True)
class Conditions:
    tasks: int = 20
    gap: float = 0  # how much more often `b` does the job than `a`
    agent: str = "loop"
    troubles: tuple = ()  # of the model `b`, and of any model that is sent EDIT
    trouble_lasts: float = 1  # the chance that a request which is asked again meets it again
    error_rate: float = 0  # of all requests
    retries: int | None = 0  # None: the default
    mishaps: tuple = (None,)  # one for each time that the command is given

    @classmethod
    def drawn(cls, seed, **fixed):
        dice = random.Random(f"conditions {seed}")
        drawn = {
            "agent": dice.choices(list(_SCAFFOLDS), [4, 1])[0],
            "troubles": tuple(dice.sample(TROUBLES, dice.randint(1, 3))),
            "trouble_lasts": dice.choice([0, 0.5, 1]),
            "error_rate": dice.choice([0, 0.02]),
            "mishaps": (*dice.choices(MISHAPS, k=dice.randint(0, 3)), None),
        }
        return cls(**drawn | fixed)


class World:
    """`drew[model, task]` holds the token of each first reply that a run went on from."""

    def __init__(self, folder, seed, conditions, prepare=None):
        """`prepare` is called in each command's process before it starts."""
        self.project, self.seed, self.conditions, self._prepare = Project(folder), seed, conditions, prepare
        self._dice = random.Random(f"faults {seed}")
        # The chance of a pass differs between tasks, and leaves room for the gap.
        self._chances = [self._dice.uniform(0.1, 0.9 - conditions.gap) for _ in range(conditions.tasks)]
        for number in range(conditions.tasks):
            keys = {"passes_untouched": False, "tags": ["sealed"] if _is_sealed(number) else []}
            self.project.task(f"t{number}", goal=f"Make done.txt for job {number}.", check=_CHECK, **keys)
        self.drew = defaultdict(set)
        self.went_on_from = defaultdict(set)  # by a run's first token and the turn
        self._draws, self._asked = Counter(), Counter()
        self._replies, self._kill_in, self._process = 0, None, None
        self._endpoint = Endpoint(self._answer)
        self.scaffold = _SCAFFOLDS[conditions.agent]["name"]

    def __enter__(self):
        self._endpoint.__enter__()
        return self

    def __exit__(self, *exception):
        self._endpoint.__exit__(*exception)

    def configure(self, name, models, **settings):
        """`models` maps each name to the id `a` or `b`. Return the arguments that name the config."""
        conditions, served = self.conditions, {"base_url": self._endpoint.url}
        served |= {"request_timeout_seconds": 1} if "stall" in conditions.troubles else {}
        served |= {} if conditions.retries is None else {"retries": conditions.retries}
        config = {
            "name": name,
            "tasks": ["tasks"],
            "models": [{"name": name, "model": id, **served} for name, id in models.items()],
            "scaffolds": [_SCAFFOLDS[conditions.agent]],
            "advisor": {"name": "advisor", "base_url": self._endpoint.url},
            "concurrency": 8,
        }
        (self.project.folder / f"{name}.json").write_text(json.dumps(config | settings))
        return "--config", f"{name}.json"

    def persist(self, *arguments):
        """Give the command once for each mishap, as a user who wants a clean result would. Yield each output."""
        for mishap in self.conditions.mishaps:
            yield self.command(*arguments, mishap=mishap)

    def command(self, *arguments, mishap=None):
        """Return what it printed to standard output."""
        folder, requests = self.project.folder, 2 * self.conditions.tasks
        self._kill_in = self._dice.randint(1, 2 * requests) if mishap == "kill" else None
        room = self._dice.randint(200_000, 20_000 * requests + 300_000) if mishap == "full disk" else None
        self._process = _PROCESSES.Process(target=_command, args=(folder, arguments, room, self._prepare))
        with _load(mishap == "load"):
            self._process.start()
            self._process.join()
        errors = (folder / "stderr").read_text()
        assert "Traceback" not in errors, errors
        assert mishap in ("kill", "full disk") or self._process.exitcode in (0, 1, 3), errors
        return (folder / "stdout").read_text()

    def _answer(self, body):
        if body["model"] == "advisor":
            return say(json.dumps({"edits": [{"instructions": EDIT}]}))
        text = json.dumps(body["messages"])
        if not (job := re.search(r"for job (\d+)", text)):
            return say("So far, so good.")  # A module has asked for a summary.
        model, task = body["model"], int(job[1])
        tokens = list(dict.fromkeys(_TOKEN.findall(text)))
        for step, token in enumerate(tokens):
            self.drew[model, f"t{task}"].add(tokens[0])
            self.went_on_from[tokens[0], step].add(token)
        if self._kill_in is not None:
            self._kill_in -= 1
            if self._kill_in == 0:
                os.kill(self._process.pid, signal.SIGKILL)
        if self._dice.random() < self.conditions.error_rate:
            return error(500)
        if not tokens:
            self._draws[model, task] += 1
            luck = random.Random(f"{self.seed} {model} {task} {self._draws[model, task]}").random()
            return self._reply("true", luck < self._chances[task] + self.conditions.gap * (model == "b"))
        if turn(body) > 1:
            return say("Done.")
        if tokens[0].endswith("good") or (EDIT in text and not _is_sealed(task)):
            return self._reply("touch done.txt", True)
        return self._go_wrong(tokens[0], is_troubled=model == "b" or EDIT in text)

    def _go_wrong(self, run, is_troubled):
        self._asked[run] += 1
        lasts = self._asked[run] == 1 or self._dice.random() < self.conditions.trouble_lasts
        troubles = self.conditions.troubles if is_troubled and lasts else ()
        match troubles and self._dice.choice(troubles):
            case "error":
                return error(500)
            case "stall":
                return hang()
            case "broken check":
                return self._reply("touch crash", False)
        return self._reply("touch other.txt", False)

    def _reply(self, command, is_good):
        self._replies += 1
        return sh(f"{command} # reply-{self._replies}-{'good' if is_good else 'bad'}")


def _is_sealed(task):
    return task % 3 > 0


@contextmanager
def _load(wanted):
    """Keep every core busy for a moment."""
    loop = ["timeout", "0.5", "sh", "-c", "while :; do :; done"]
    busy = [subprocess.Popen(loop) for _ in range(2 * os.cpu_count() if wanted else 0)]
    yield
    for process in busy:
        process.wait()


def _command(folder, arguments, room, prepare):
    from rigsplit.cli import main

    os.chdir(folder)
    for stream, name in (1, "stdout"), (2, "stderr"):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), stream)
    if (
        room
    ):  # A write past this size fails, as it does on a full disk. Sandboxes must be able to lift the limit.
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    if prepare:
        prepare()
    sys.argv = ["rigsplit", *map(str, arguments)]
    main()
