"""How often `why` names a planted cause, and how often it invents one. Run: python -m benchmarks.why

Scripted models behind a loopback endpoint work in real sandboxes. A task is to append 1, 2, 3... to a file,
or to a server's memory, so a fork passes only if the replay rebuilt the state.
"""

import asyncio
import json
import random
import re
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import rigsplit
from rigsplit.studies.why.inquiry import Options, answer, one_run
from rigsplit.studies.why.variants import Edits
from tests.support.endpoint import Endpoint, error, raw_call, say
from tests.support.project import Project, sh

MODULES = ("parsing", "policy", "truncation", "history", "timeout", "tracking", "recovery")
CAUSES = {
    **{name: name for name in MODULES},
    "blocked": "policy",
    "model": "model",
    "unsolvable": None,
    "prompt": "scaffold",  # A model that costs twenty times as much also passes.
    "instructions": "instructions",
    "description": "instructions",
    "user": "user",
    "outside": "instructions",
    "outside model": "model",
}
ADVICE = "Never record a zero."
EDITS = {
    "instructions": Edits(ADVICE),
    "outside": Edits(ADVICE),
    "description": Edits(tool_descriptions={"bash": f"Runs a command. {ADVICE}"}),
}
USELESS_EDIT = Edits("Work carefully, and take your time.")
AGENT = """python3 -S -c '
import json, os, socket, subprocess
def post(url, body):
    address, _, path = url.removeprefix("http://").partition("/")
    data = json.dumps(body)
    with socket.create_connection(address.split(":")) as server:
        server.sendall(f"POST /{path} HTTP/1.0\\r\\nContent-Length: {len(data)}\\r\\n\\r\\n{data}".encode())
        return json.loads(server.makefile("rb").read().partition(b"\\r\\n\\r\\n")[2])
shape = {"type": "object", "properties": {"command": {"type": "string"}}}
tools = [{"type": "function", "function": {"name": "bash", "description": "A shell.", "parameters": shape}}]
messages = [{"role": "user", "content": open(os.environ["RIGSPLIT_TASK_FILE"]).read()}]
while True:
    body = {"model": "any", "messages": messages, "tools": tools}
    said = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)["choices"][0]["message"]
    messages.append(said)
    for call in said.get("tool_calls") or ():
        command = json.loads(call["function"]["arguments"])["command"]
        done = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
        result = f"exit code: {done.returncode}\\n{done.stdout}"
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    if not said.get("tool_calls"):
        user = os.environ.get("RIGSPLIT_USER_URL")
        if not (answer := user and post(user, {"text": said["content"]})["text"]):
            break
        messages.append({"role": "user", "content": answer})
'"""
DETOURS = {"policy": "rm -rf ./log", "truncation": "seq 1 40000", "timeout": "sleep 1000"}
SERVER = """python3 -S -c '
import os, socket
server, kept = socket.create_server(("127.0.0.1", 8000)), []
if os.fork():
    os._exit(0)
while True:
    with server.accept()[0] as client:
        kept += client.recv(99).split()
        client.sendall(b" ".join(kept))
' >/dev/null 2>&1"""
SEND = "(exec 3<>/dev/tcp/127.0.0.1/8000; echo {} >&3; cat <&3)"


def aside_in(messages):
    """Of the prompt, only a fork's own line moves the dice, so that rewording the rest changes no figure."""
    return "".join(re.findall(r"\b[0-9a-f]{10}\b", messages[0]["content"]))


@dataclass
class Plant:
    """A task, and two models that work through it. They differ only under `prompt` and the flaws of a model."""

    flaw: str | None
    length: int = 5
    place: int = 3  # the number at which the flaw shows
    full: bool = False  # the other modules are on
    server: bool = False
    noise: float = 0  # the chance of a wrong number, at each step
    seed: int = 0
    outside: bool = False  # the agent is a program in the sandbox

    def __post_init__(self):
        self.noisy = (
            self.flaw is None
        )  # a planted run must fail for its planted cause, so its noise comes later
        self.asked = Counter()
        self.outside |= self.flaw in ("outside", "outside model")

    def build(self, project, endpoint):
        numbers = " ".join(map(str, range(1, self.length + 1 + (self.flaw == "unsolvable"))))
        state = SEND.format("") if self.server else "cat log"
        # Without a flaw, a call fails too, so that modules have something to act on.
        failing = {"call": {"tool": "bash", "args": {"command": f"#{self.place}$"}}, "error": "busy"}
        project.task(
            goal=f"Record the numbers from 1 to {self.length}.",
            check=f'test "$(echo $( {state} ))" = "{numbers}"',
            scripts={"setup.sh": SERVER if self.server else ""},
            faults=[failing] if self.flaw in ("recovery", None) else [],
            timeout_seconds=24 if self.flaw == "timeout" else 900,
            **{"user": {"instructions": "You know the numbers."}} if self.flaw == "user" else {},
        )
        scaffold = {"name": "tested", "base": "full" if self.full else "bare"}
        if self.flaw in MODULES:
            scaffold[self.flaw] = False
        if self.flaw == "blocked":
            scaffold["policy"] = {"block": ["tee"]}
        if self.outside:
            scaffold = {"name": "tested", "command": AGENT}
        scaffolds = [scaffold]
        if self.flaw == "prompt":
            scaffolds.append(scaffold | {"name": "v2", "system_prompt": f"You record numbers. {ADVICE}"})
        first, second, user = (
            {"name": name, "base_url": endpoint.url, "price": {"input": price, "output": price}}
            for name, price in (("first", 1), ("second", 20), ("person", 1))
        )
        return project.configure(
            models=[first, second], scaffolds=scaffolds, user=user, seed=self.seed, concurrency=20
        )

    def user_says(self, messages):
        """The user gives a wrong number in the first run, and in a fifth of the draws after it."""
        if "Which" not in messages[-1]["content"]:
            return say("###STOP###")
        aside = aside_in(messages)
        misleads = not aside or random.Random(f"{self.seed} {aside}").random() < 0.2
        return say(f"It is {0 if misleads else self.place}.")

    def is_misled(self, flaw, body):
        advised = ADVICE in json.dumps([body["messages"][0], body.get("tools")])
        if flaw in ("model", "outside model", "prompt"):
            return body["model"] == "first" and not advised
        if flaw == "user":
            return any(one["content"] == "It is 0." for one in body["messages"])
        return flaw in EDITS and not advised

    def slips(self, request):
        # Without a flaw, even the same request is answered anew each time, as by a server that samples.
        self.asked[request] += self.flaw is None
        return (
            self.noisy and random.Random(f"{self.seed} {self.asked[request]} {request}").random() < self.noise
        )

    def __call__(self, body):
        messages = body["messages"]
        if body["model"] == "person":
            return self.user_says(messages)
        if len(json.dumps(messages)) > (12_000 if self.flaw == "history" else 60_000):
            return error(
                400, "This model's maximum context length is exceeded.", code="context_length_exceeded"
            )
        made = [
            json.loads(call["function"]["arguments"])
            for one in messages
            for call in one.get("tool_calls", ())
        ]
        commands = [arguments.get("command", "") for arguments in made]
        results = [one["content"] for one in messages if one["role"] == "tool"]
        done = [
            one for one, result in zip(commands, results, strict=True) if result.startswith("exit code: 0")
        ]
        number = 1 + max((int(found[1]) for one in done if (found := re.search(r"#(\d+)$", one))), default=0)
        last, flaw = results[-1] if results else "", self.flaw if number == self.place else None
        forgot = self.flaw == "tracking" and number > 3 and "Progress after" not in json.dumps(messages)
        stuck = (flaw == "recovery" and "busy" in last and "hint" not in last) or (
            flaw == "blocked" and "policy" in last
        )
        if number > self.length or forgot or stuck:
            return say("Done.")
        if flaw in DETOURS and DETOURS[flaw] not in commands:
            return sh(DETOURS[flaw])
        if flaw == "user" and "It is " not in json.dumps(messages[1:]):
            return say("Which number comes next?")
        told = body["model"], aside_in(messages), number
        value = 0 if self.is_misled(flaw, body) or self.slips(repr(told)) else number
        command = SEND.format(value) if self.server else f"echo {value} >> log"
        command += "; seq 1 700" * (self.flaw == "history") + " | tee" * (flaw == "blocked")
        arguments = json.dumps({"command": f"{command} #{number}"})
        return raw_call("bash", json.dumps(arguments) if flaw == "parsing" else arguments)


async def explain(plant, folder, concurrency=20):
    """Runs the plant until the first model fails, and asks why."""
    project = Project(Path(folder))
    with Endpoint(plant) as endpoint:
        experiment = rigsplit.load_experiment(plant.build(project, endpoint)).but(concurrency=concurrency)
        for _ in range(100):
            run = (await rigsplit.run_experiment_async(experiment, project.db, fresh=True)).runs[0]
            if run.passed is False:
                break
        plant.noisy = True
        edits = EDITS.get(plant.flaw, Edits()) if plant.flaw else USELESS_EDIT
        return (await answer(project.db, one_run(project.db, run.id, Options(edits=edits)))).answers[0]


def planted(variants=5):
    return [
        Plant(flaw, 5 + turn % 3, 2 + turn % 4, turn % 2 == 1, turn == 4 and flaw != "policy", 0.02, turn)
        for turn in range(variants)
        for flaw in CAUSES
    ]


def by_chance(count=40):
    return [
        Plant(None, 4, 1 + turn % 4, turn % 2 == 1, False, 0.08 + turn % 5 * 0.04, turn)
        for turn in range(count)
    ]


async def study(plants, concurrency, done=lambda plant, why: None):
    places = asyncio.Semaphore(4)

    async def one(plant):
        async with places:
            with tempfile.TemporaryDirectory() as folder:
                why = await explain(plant, folder, concurrency)
        done(plant, why)
        return why

    return await asyncio.gather(*map(one, plants))


def summary(answers):
    forks = median(why.forks for why in answers)
    outcomes = dict(Counter(why.outcome for why in answers))
    confirmations = sum(bool(why.confirmation) for why in answers)
    return f"outcomes {outcomes}; a median of {forks:g} forks; {confirmations} confirmations"


def verdict(plant, why):
    if why.cause == CAUSES.get(plant.flaw) and (why.cause or not why.fixes):
        return "right"
    return "wrong" if why.fixes else "no cause"


def show(plant, why):
    print(
        f"{plant.flaw or 'chance':13} {verdict(plant, why):8} {why.outcome:12} {why.forks} forks", flush=True
    )


def planted_study():
    plants = planted()
    answers = asyncio.run(study(plants, 20, show))
    verdicts = Counter(map(verdict, plants, answers))
    print(f"{len(plants)} planted causes: {dict(verdicts)}; {summary(answers)}", flush=True)


def chance_study():
    answers = asyncio.run(study(by_chance(), 1, show))  # one fork at a time, so that the dice fall alike
    claims = sum(bool(why.fixes) for why in answers)
    print(f"{len(answers)} chance failures: {claims} claims; {summary(answers)}")


if __name__ == "__main__":
    planted_study()
    chance_study()
