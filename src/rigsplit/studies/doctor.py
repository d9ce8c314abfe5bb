"""Tries the sandbox, each endpoint and each coding agent for real, and says how to fix what does not work."""

import asyncio
from collections.abc import AsyncIterator

from rigsplit.core.errors import InputError, ModelUnusable, Stop
from rigsplit.core.experiment import Experiment, ModelSpec
from rigsplit.core.messages import Message, Reply, ToolSpec
from rigsplit.core.task import Task
from rigsplit.core.text import brief
from rigsplit.models import APIS
from rigsplit.models.base import Model
from rigsplit.models.error_rules import GENERAL_FIX
from rigsplit.models.remote import RemoteModel
from rigsplit.sandbox import choose_backend
from rigsplit.sandbox.base import Sandbox
from rigsplit.studies.doctor_agents import examine_agents
from rigsplit.studies.observation import Observation
from rigsplit.wire.messages import json_object

_SECONDS = 120
PROBE = [Message(role="user", content='Use the write_file tool to write "hello world" to hello.txt.')]
PROBE_TOOL = ToolSpec(  # offered, never run
    name="write_file",
    description="Write a file",
    parameters={
        "type": "object",
        "properties": {"path": {"type": "string"}, "content": {"type": "string"}},
        "required": ["path", "content"],
    },
)
_OR_TEXT = "or give the scaffold `protocol: text`"


async def examine(experiment: Experiment) -> AsyncIterator[tuple[str, list[Observation]]]:
    """Yield each subject with what was observed. The models are asked at the same time."""
    yield "sandbox", await _sandbox(experiment)
    native = any(scaffold.protocol == "native" for scaffold in experiment.scaffolds)
    asked = {f"model {spec.name}": (spec, native) for spec in experiment.models}
    for role, helper in (
        ("judge", experiment.judge),
        ("user", experiment.user),
        ("advisor", experiment.advisor),
    ):
        if helper:
            asked[f"{role} {helper.name}"] = helper, False
    results = await asyncio.gather(*(_model(spec, tools) for spec, tools in asked.values()))
    for subject, observations in zip(asked, results, strict=True):
        yield subject, observations
    async for subject, observations in examine_agents(experiment):
        yield subject, observations


async def _sandbox(experiment: Experiment) -> list[Observation]:
    """Start one sandbox of each kind that the tasks need."""
    observations: list[Observation] = []
    tried: set[tuple[str, str | None]] = set()
    for task in experiment.tasks or [Task(id="doctor", description="")]:
        try:
            backend = await choose_backend(experiment.sandbox, task)
            await backend.prepare(task)
            if (backend.name, task.image) not in tried:
                tried.add((backend.name, task.image))
                async with backend(task) as sandbox:
                    observations.append(await _try_a_command(sandbox))
        except InputError as error:
            observations += [Observation("problem", each.message, each.fix or "") for each in error.problems]
        except Stop as stop:
            observations.append(
                Observation("problem", f"it did not work: {stop}", "try another, with --sandbox")
            )
    return list(dict.fromkeys(observations))


async def _try_a_command(sandbox: Sandbox) -> Observation:
    output = await sandbox.shell("echo ready > doctor.txt && cat doctor.txt", 30)
    if output.text.strip() != "ready":
        return Observation("problem", f"{sandbox.name} could not write and read a file: {brief(output.text)}")
    if not sandbox.isolates:
        return Observation("warning", "local isolates nothing: commands run as you", "use `sandbox: auto`")
    return Observation("ok", f"{sandbox.name} started and ran a command")


async def _model(spec: ModelSpec, with_tools: bool) -> list[Observation]:
    if spec.simulated:
        return [Observation("ok", "simulated, so it needs no endpoint")]
    model = APIS[spec.api](spec.but(retries=min(spec.retries, 2)))
    if isinstance(model, RemoteModel):
        model.patience = 20
    observations: list[Observation] = []
    try:
        async with asyncio.timeout(3 * _SECONDS):
            async for observation in _probe(model, with_tools):
                observations.append(observation)
    except Stop as stop:
        observations.append(Observation("problem", str(stop), GENERAL_FIX))
    except (ModelUnusable, TimeoutError) as error:
        observations.append(Observation("problem", str(error) or f"no answer within {3 * _SECONDS} s"))
    finally:
        await model.close()
    return observations


async def _probe(model: Model, with_tools: bool) -> AsyncIterator[Observation]:
    ask = PROBE if with_tools else [Message(role="user", content="Reply with the one word: ready")]
    reply = await model.complete(ask, [PROBE_TOOL] if with_tools else [], _SECONDS)
    yield Observation("ok", f"answered in {reply.seconds:.1f} s through the {model.spec.api} API")
    for notice in reply.notices:
        yield Observation("warning", str(notice))
    if not model.priced:
        yield Observation(
            "warning",
            "its price is unknown, so cost limits do not count it",
            "add `price: {input: DOLLARS, output: DOLLARS}` per million tokens; 0 for your own server",
        )
    raw = reply.raw if isinstance(reply.raw, dict) else {}
    if isinstance(model, RemoteModel) and not raw.get("usage"):
        yield Observation("warning", "the server reports no usage, so tokens are estimated")
    if raw.get("system_fingerprint") == "fp_ollama" or ":11434" in (model.spec.base_url or ""):
        yield Observation(
            "warning",
            "Ollama silently drops old messages, the task too, once its window (often 4,096 tokens) is full",
            "start it with OLLAMA_CONTEXT_LENGTH=32768 or more; `ollama ps` shows the window in use",
        )
    if with_tools:
        yield await _tool_calls(model, reply)


async def _tool_calls(model: Model, reply: Reply) -> Observation:
    message = reply.message
    if message.calls and reply.finish != "length":
        results = [
            Message(role="tool", call_id=call.id, content='{"success": true}') for call in message.calls
        ]
        try:
            await model.complete([*PROBE, message, *results], [PROBE_TOOL], _SECONDS)
        except Stop as stop:
            return Observation("problem", f"it calls tools, but sending a result back failed: {stop}")
        call = message.calls[0]
        if call.name == PROBE_TOOL.name and "path" in (json_object(call.arguments) or {}):
            return Observation("ok", "tool calls work: it made one and took its result")
        made = brief(f"{call.name}({call.arguments})")
        return Observation("warning", f"tool calls get through, but this one was invalid: {made}")
    # A server that passes the tools on counts their description as input.
    if reply.usage.input == (await model.complete(PROBE, (), _SECONDS)).usage.input:
        return Observation(
            "problem",
            f"the server drops the tools: it counts {reply.usage.input} input tokens with and without them",
            f"serve the model with a chat template that has tools (llama.cpp: --chat-template-file), {_OR_TEXT}",
        )
    if reply.finish == "length":
        return Observation(
            "warning", "the reply was cut off, so tool calls are unproven", "raise `max_tokens`"
        )
    if PROBE_TOOL.name in message.content and any(mark in message.content for mark in "{<"):
        return Observation(
            "problem",
            f"the call came back as text: {brief(message.content)!r}",
            f"give the server this model's tool-call parser (vLLM: --tool-call-parser), {_OR_TEXT}",
        )
    return Observation(
        "warning",
        f"it was offered a tool and made no call: {brief(message.content)!r}",
        f"use a model that is trained to call tools, {_OR_TEXT}",
    )
