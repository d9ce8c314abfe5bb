"""The unit of work: `Worker.run(spec)` makes one run, here, on a cluster or as a fork."""

import asyncio
from collections.abc import Callable
from functools import partial

from rigsplit.agent.loop import Agent
from rigsplit.agent.user import SimulatedUser
from rigsplit.core.experiment import ModelSpec
from rigsplit.core.recording import LONGEST_PAUSE
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.trace import Call, Ending, Event, Step
from rigsplit.models import APIS
from rigsplit.models.base import Model
from rigsplit.models.simulated import AgreeableUser, Simulated
from rigsplit.run.attempt import Attempt, run_attempt
from rigsplit.run.reference import solution_state, with_solution_effects


async def replay_step(attempt: Attempt, step: Step, paced: bool = True) -> list[tuple[Call, Call]]:
    """Makes a step's calls again, and gives each as stored and as it went now."""
    if paced:
        await asyncio.sleep(min(step.reply.seconds, LONGEST_PAUSE))
    pairs = []
    for call in step.calls:
        if call.result is None or call.result.blocked or call.invalid:
            continue
        again = await attempt.toolbox.perform(
            call, call.seconds if call.result.timed_out else attempt.spec.seconds
        )
        attempt.toolbox.view(again)  # hands out the same stand-ins as the first time
        if again.fingerprint != call.fingerprint:
            attempt.drifted_at = attempt.drifted_at or step.number
        pairs.append((call, again))
    attempt.meter.seconds += step.reply.seconds + sum(call.seconds for call in step.calls)
    await attempt.meter.record_with_files(step)
    return pairs


async def replay(attempt: Attempt) -> None:
    """The recorded steps stay the run's history. An outside agent takes its steps again by itself."""
    if attempt.spec.scaffold.kind == "loop":
        for step in attempt.spec.replayed:
            await replay_step(attempt, step)


class Worker:
    """Holds one client for each model, shared by all its runs."""

    def __init__(self) -> None:
        self._models: dict[str, Model] = {}

    def model(self, spec: ModelSpec) -> Model:
        key = spec.digest()
        if key not in self._models:
            self._models[key] = APIS[spec.api](spec)
        return self._models[key]

    async def run(self, spec: RunSpec, emit: Callable[[Event], None]) -> Ending:
        """Raises ModelUnusable where no run of this model can work."""
        model = Simulated(spec.model, spec) if spec.model.simulated else self.model(spec.model)
        if spec.scaffold.kind != "loop":
            from rigsplit.agent.outside.process import equipped

            spec = spec.but(task=equipped(spec.task, spec.scaffold))
        ending = await run_attempt(
            spec, [replay, partial(self._work, model)], emit, reference=solution_state, live=True
        )
        return await with_solution_effects(spec, ending)

    async def _work(self, model: Model, attempt: Attempt) -> None:
        spec, user = attempt.spec, None
        if spec.task.user:
            user = SimulatedUser(spec.task, self._user_model(spec), attempt.meter, spec.perturbation)
        if spec.scaffold.kind == "loop":
            await _work_in_loop(attempt, model, user)
        else:
            from rigsplit.run.outside import work_outside

            auxiliaries = [self.model(one) for one in spec.scaffold.auxiliaries(spec.model)]
            await work_outside(attempt, model, auxiliaries, user)

    def _user_model(self, spec: RunSpec) -> Model | None:
        if spec.user is None:
            return None
        return AgreeableUser(spec.user, spec) if spec.user.simulated else self.model(spec.user)

    async def close(self) -> None:
        for model in self._models.values():
            await model.close()


async def _work_in_loop(attempt: Attempt, model: Model, user: SimulatedUser | None) -> None:
    agent = Agent(
        attempt.spec,
        model,
        attempt.toolbox,
        attempt.meter,
        attempt.sandbox.workspace,
        attempt.check.solved,
        user,
    )
    attempt.tools = agent.tools
    await agent.work()
