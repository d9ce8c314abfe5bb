"""The unit of work: `Worker.run(spec)` makes one run, here, on a cluster or as a fork."""

from collections.abc import Callable
from functools import partial

from rigsplit.agent.loop import Agent
from rigsplit.core.experiment import ModelSpec, RunSpec
from rigsplit.core.trace import Ending, Event
from rigsplit.experiment.stage import Stage, play
from rigsplit.models import APIS
from rigsplit.models.base import Model
from rigsplit.models.simulated import Simulated


async def replay(stage: Stage) -> None:
    """Makes the calls of `spec.replayed` again. The recorded steps stay the run's history."""
    for step in stage.spec.replayed:
        for call in step.calls:
            if call.result is None or call.result.blocked or call.invalid:
                continue
            again = await stage.toolbox.perform(
                call, call.seconds if call.result.timed_out else stage.spec.seconds
            )
            stage.toolbox.view(again)  # hands out the same stand-ins as the first time
            if again.fingerprint != call.fingerprint:
                stage.evidence.setdefault("drifted_at", step.number)
        stage.meter.seconds += step.reply.seconds + sum(call.seconds for call in step.calls)
        stage.meter.record(step)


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
        return await play(spec, [replay, partial(_work, model)], emit)

    async def close(self) -> None:
        for model in self._models.values():
            await model.close()


async def _work(model: Model, stage: Stage) -> None:
    await Agent(stage.spec, model, stage.toolbox, stage.meter, stage.sandbox.workspace, stage.solved).work()
