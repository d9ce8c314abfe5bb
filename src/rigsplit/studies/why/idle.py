"""Finds the step at which a module acted in a stored run, or would have acted had it been on."""

from collections.abc import Sequence
from typing import Any

from rigsplit.agent.modules import MODULES
from rigsplit.agent.modules.base import Module, RunState
from rigsplit.core.messages import Message, Reply
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.trace import Step, Trace
from rigsplit.parsing.exact import read_exactly, read_in_conversation


async def _no_model(messages: Sequence[Message]) -> Reply:
    raise AssertionError("only `choose_window` asks a model, and it is not called here")


def _would_act(module: Module, step: Step) -> bool:
    run = module.run
    if module.name == "history":
        return bool(step.number > module.settings.keep_steps)
    read = read_in_conversation if run.conversation else read_exactly
    module.read(step.reply, read(step.reply, run.scaffold.protocol, run.tools))
    for call in step.calls:
        if call.result:
            module.refuse(call)
            module.show(call.but(result=call.result.but(timed_out=False)), call.result.model_dump())
            if module.name == "timeout" and (call.result.timed_out or call.seconds > module.settings.seconds):
                return True
    module.remind(step)
    return bool(run.interventions)


def first_action(name: str, settings: dict[str, Any], spec: RunSpec, trace: Trace) -> int | None:
    """Return that step for a built-in module, or None if switching it could not have changed the run."""
    assert trace.ending
    if name in spec.scaffold.modules:
        acted = (step for step in trace.steps if any(one.module == name for one in step.interventions))
    else:
        task, tools = spec.task, trace.ending.tools
        run = RunState(task.description, task.max_turns, spec.scaffold, tools, _no_model)
        run.conversation = task.user is not None
        module = MODULES[name](name, settings, run)

        def acts(step: Step) -> bool:
            run.steps = list(trace.steps[: step.number - 1])
            return _would_act(module, step)

        acted = (step for step in trace.steps if acts(step))
    if first := next(acted, None):
        return first.number
    if name == "history" and trace.ending.stop_reason == "context_overflow":
        return len(trace.steps) or 1
    return None
