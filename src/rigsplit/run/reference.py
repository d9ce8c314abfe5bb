"""Runs a task's solution in a sandbox of its own, and keeps the state in which it ends."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from rigsplit.core.errors import Stop
from rigsplit.core.frozen import digest
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.task import Action, Task
from rigsplit.core.text import brief
from rigsplit.core.trace import Call
from rigsplit.run.attempt import Attempt, run_attempt
from rigsplit.run.end_state import Expected
from rigsplit.run.solutions import actions_of, spec_without_model, with_shell

# These do not shape what the solution does. Forks and edited rubrics change some of them.
_UNRELATED = ("description", "context", "messages", "user", "check", "checkpoints", "wrong_solutions")
Result = TypeVar("Result")


class Once(Generic[Result]):
    """Keeps what was found by playing a solution, so that it is played once for each task and seed."""

    def __init__(self) -> None:
        # A command, or a cluster's worker, has one event loop. A lock stands for a result that is being made.
        self._known: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, Result | asyncio.Lock]]
        self._known = WeakKeyDictionary()

    async def get(self, spec: RunSpec, make: Callable[[], Awaitable[Result]]) -> Result:
        known = self._known.setdefault(asyncio.get_running_loop(), {})
        key = digest(spec.task.digest(*_UNRELATED), spec.seed, spec.sandbox)
        entry = known.setdefault(key, asyncio.Lock())
        if not isinstance(entry, asyncio.Lock):
            return entry
        async with entry:
            result = known[key]
            if isinstance(result, asyncio.Lock):
                result = known[key] = await make()
            return result


_states = Once[Expected]()


def solution_spec(run: RunSpec) -> RunSpec:
    """Return the run in which the solution of this run's task is played."""
    assert run.task.solution
    task = with_shell(run.task) if run.task.solution.script else run.task
    if task.same_as_solution:  # Such a solution is written for a world without faults.
        task = task.but(faults=())
    spec = spec_without_model(task, run.seed, run.sandbox)
    return spec.but(limits=run.limits, key_variables=run.key_variables)


async def solution_state(run: RunSpec) -> Expected:
    """Raise Stop, with a reason that leaves the run unscored, if the solution cannot run."""
    spec = solution_spec(run)
    try:
        return await _states.get(spec, partial(_make, spec))
    except Stop as stop:
        reason = stop.reason if stop.reason == "sandbox_error" else "setup_error"
        raise Stop(reason, f"the solution cannot run: {stop}") from None


async def _make(spec: RunSpec) -> Expected:
    assert spec.task.solution
    actions = await actions_of(spec.task.solution, spec)
    found: list[Expected] = []

    async def solve(attempt: Attempt) -> None:
        start = await attempt.check.states.start_text()
        calls = await _make_calls(actions, attempt)
        end = await attempt.check.states.whole()
        found.append(Expected(end, start, _changes_unseen(spec.task, calls) and not end.has_changed))

    ending = await run_attempt(spec, [solve], check=False)
    if ending.stop_reason != "done":
        raise Stop(ending.stop_reason, ending.detail)
    return found[-1]


async def _make_calls(actions: Sequence[Action], attempt: Attempt) -> list[Call]:
    """An agent's limits on turns and loops do not apply, and a call may fail."""
    calls = []
    script = attempt.task.solution and attempt.task.solution.script
    for action in (one for one in actions if one.tool):
        call = await attempt.toolbox.perform(Call(tool=action.tool, args=action.args), attempt.spec.seconds)
        attempt.toolbox.view(call)  # hands out the stand-ins that later calls may use
        calls.append(call)
        assert call.result
        if call.invalid or call.result.timed_out or (script and not call.succeeded):
            cause = call.result.error or str(call.result.data)[-300:] or f"exit code {call.result.exit_code}"
            raise Stop("setup_error", f"{script.name if script else brief(str(call))}: {brief(cause, 300)}")
        if attempt.toolbox.ends_run(call):
            break
    return calls


def _changes_unseen(task: Task, calls: Sequence[Call]) -> bool:
    """Return whether a call may have changed something that is neither a file nor a declared state."""
    stateless = {
        tool.name
        for source in task.tool_sources
        for tool in source.specs
        if not source.state and tool.name not in (*source.read_only, *source.ends_run)
    }
    return any(call.succeeded and call.tool in stateless for call in calls)
