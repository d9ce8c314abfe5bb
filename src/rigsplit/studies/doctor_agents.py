"""Starts each coding agent in a sandbox: first with a stand-in for the model, and then with each real one."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing

from rigsplit.agent.outside.process import equipped
from rigsplit.core.errors import InputError, ModelUnusable, Stop
from rigsplit.core.experiment import Experiment, ModelSpec, Scaffold
from rigsplit.core.messages import Message, Reply, ToolCall, ToolSpec
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.task import Task
from rigsplit.core.text import head_and_tail
from rigsplit.core.trace import Ending, Event, Step
from rigsplit.models.base import Model
from rigsplit.run.attempt import Attempt, run_attempt
from rigsplit.run.attempt.outside import work_outside
from rigsplit.run.machines import ThisMachine
from rigsplit.run.secrets import key_variables
from rigsplit.studies.observation import Observation
from rigsplit.tools.foreign import command_key

_COMMAND, _ITS_OUTPUT = "echo doctor-$((6 * 7))", "doctor-42"
_PLAIN_TASK = Task(
    id="doctor", description="Reply with the one word: ready", max_turns=1, timeout_seconds=300
)
_STAND_IN = ModelSpec(name="stand-in", model="stand-in")


class _StandIn(Model):
    """Asks for one shell command, and ends the run when the agent brings its result."""

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seconds: float | None = None
    ) -> Reply:
        if any(message.role == "tool" for message in messages):
            raise Stop("done")
        for tool in tools:
            if key := command_key(tool.name, tool.parameters.get("properties")):
                call = ToolCall(id="call_1", name=tool.name, arguments=json.dumps({key: _COMMAND}))
                return Reply(message=Message(role="assistant", calls=(call,)))
        raise Stop("setup_error", "the agent offered the model no shell")


async def examine_agents(experiment: Experiment) -> AsyncIterator[tuple[str, list[Observation]]]:
    asked: set[str] = set()  # Scaffolds that differ only in their wording share the paid requests.
    for scaffold in experiment.scaffolds:
        if not scaffold.agent:
            continue
        observations = await _start(experiment, scaffold)
        program = scaffold.digest("name", "files", "instructions", "tool_descriptions")
        if observations[0].level == "ok" and program not in asked:
            asked.add(program)
            for model in experiment.models:
                if not model.simulated:
                    observations += await _ask(_spec(experiment, scaffold, model, _PLAIN_TASK))
        yield f"scaffold {scaffold.name}", observations


def _spec(experiment: Experiment, scaffold: Scaffold, model: ModelSpec, task: Task) -> RunSpec:
    return RunSpec(
        task=task,
        model=model,
        scaffold=scaffold.but(stop_when_solved=False),
        sandbox=experiment.sandbox,
        key_variables=key_variables(experiment.every_model),
    )


async def _start(experiment: Experiment, scaffold: Scaffold) -> list[Observation]:
    # A real task is used, since its image and its own CLAUDE.md decide what the agent can do and read.
    task = next((one for one in experiment.tasks if not one.reaches_outside), _PLAIN_TASK)
    task = equipped(task.but(max_turns=2), scaffold)
    steps: list[Step] = []

    async def work(attempt: Attempt) -> None:
        try:
            await work_outside(attempt, _StandIn(_STAND_IN), [], None)
        finally:
            steps.extend(attempt.meter.steps)

    try:
        ending = await run_attempt(_spec(experiment, scaffold, _STAND_IN, task), [work], check=False)
    except InputError as error:
        return [Observation("problem", each.message, each.fix or "") for each in error.problems]
    if not steps:
        return [Observation("problem", f"it did not start: {_why(ending)}")]
    shown = " ".join(call.shown for call in steps[0].calls)
    if _ITS_OUTPUT not in shown:
        said = shown or steps[0].note or str(steps[0].exit_report)
        return [Observation("problem", f"it ran no command: {head_and_tail(said, 1000)}")]
    label = f"{scaffold.agent} {scaffold.agent_version}".strip()
    started = Observation("ok", f"{label} started in {ending.sandbox} and ran a command")
    return [started, *(Observation("warning", str(notice)) for notice in ending.notices)]


async def _ask(spec: RunSpec) -> list[Observation]:
    """Send the agent's own first request, which is far longer and less usual than those of the model's check."""
    events: list[Event] = []
    name = spec.model.name
    try:
        async with aclosing(ThisMachine()) as machine:
            ending = await machine.run(spec.but(model=spec.model.but(retries=2)), events.append)
    except ModelUnusable as error:
        return [Observation("problem", f"{name} did not answer it: {error}")]
    step = next((event for event in events if isinstance(event, Step)), None)
    if step is None:
        fix = "serve the model with a larger window" if ending.stop_reason == "context_overflow" else ""
        return [Observation("problem", f"{name} did not answer it: {_why(ending)}", fix)]
    answered = Observation("ok", f"{name} answered its first request, of {step.reply.usage.input:,} tokens")
    notices = [notice for notice in step.reply.notices if notice.id != "model_samples"]
    return [answered, *(Observation("warning", str(notice)) for notice in notices)]


def _why(ending: Ending) -> str:
    """Return the agent's own words where it has printed any."""
    printed = ending.detail.values.get("printed") if ending.stop_reason == "setup_error" else None
    return head_and_tail(str(printed or ending.detail), 1000)
