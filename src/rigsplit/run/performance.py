"""One run from start to end: a fresh sandbox, setup, whoever acts in it, the check and teardown."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple

from rigsplit.agent.meter import Meter
from rigsplit.core.errors import UNSCORED, Overloaded, Stop
from rigsplit.core.phrase import Phrase
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.trace import Ending, Event, Step, Trace
from rigsplit.run.cpu import shared_cpus
from rigsplit.run.fair_clock import CutOff, FairClock
from rigsplit.run.handover import open_handover
from rigsplit.run.secrets import redactor_for
from rigsplit.run.stage import Stage
from rigsplit.sandbox import choose_backend

_MOST_REPLAYS = 8
_PAUSE = 5  # seconds
_HURRIED_TEARDOWN = 2  # seconds, when the run is being abandoned

Actor = Callable[[Stage], Awaitable[None]]


async def _stop_of(work: Awaitable[None]) -> Stop | None:
    try:
        await work
    except Stop as stop:
        return stop
    return None


async def _act_and_examine(stage: Stage, actors: Sequence[Actor], examine: bool) -> Stop:
    stop = await _stop_of(stage.set_up())
    for actor in actors:
        stop = stop or await _stop_of(actor(stage))
    stop = stop or Stop("done")
    if stop.reason in UNSCORED or not examine:
        return stop
    stage.stop_reason = stage.stop_reason or stop.reason
    late = await _stop_of(stage.examine())
    # A sandbox that the agent broke stays the agent's failure, however the check then trips over it.
    return stop if stop.reason == "resource_limit" else late or stop


class _Pauses:
    """Notices when this process stood still (Ctrl-Z, a frozen machine) while the run's clocks went on."""

    def __init__(self) -> None:
        self.seen, self._loop = False, asyncio.get_running_loop()
        self._beat(self._loop.time())

    def _beat(self, last: float) -> None:
        self.seen |= self._loop.time() - last > _PAUSE
        self.timer = self._loop.call_later(1, self._beat, self._loop.time())


def ran_out_of_time(trace: Trace) -> bool:
    ending = trace.ending
    assert ending
    outputs = [ending.check, *ending.checkpoint_checks.values(), *(call.result for _, call in trace.calls())]
    return ending.stop_reason == "timeout" or any(output and output.timed_out for output in outputs)


class _Played(NamedTuple):
    ending: Ending
    stop: Stop
    meter: Meter


async def perform(
    spec: RunSpec,
    actors: Sequence[Actor],
    emit: Callable[[Event], None] = lambda event: None,
    examine: bool = True,
    *,
    live: bool = False,
    may_replay: bool = True,
) -> Ending:
    """Set the task up in a new sandbox, let each actor act until one raises Stop, and then run the check.

    If load made it meet a time limit, all of that is done again with the replies that the model has given.
    With `live`, events are emitted at once, so a step may come again. Otherwise only the last play's are.
    """
    cut_off: CutOff = {}
    earlier: list[Step] = []
    for replays in itertools.count():
        events: list[Event] = []
        ending, stop, meter = await _play_once(
            spec, actors, emit if live else events.append, examine, cut_off
        )
        if not isinstance(stop, Overloaded):
            if ending.passed is not None and (number := _parts_at(earlier, meter.steps)):
                detail = f"the machine was overloaded, and the replay went another way at step {number}"
                ending = ending.but(stop_reason="sandbox_error", detail=Phrase.literal(detail))
            break
        if spec.task.reaches_outside:
            why = "it was not replayed, since that would repeat its calls to services outside the sandbox"
        elif not (may_replay and stop.may_replay) or replays == _MOST_REPLAYS:
            why = "less load could not be had"
        else:
            spec = spec.but(recorded=(*spec.recorded, *meter.new_answers))
            earlier = max(meter.steps, earlier, key=len)
            continue
        ending = ending.but(detail=Phrase.literal(f"{ending.detail}; {why}"))
        break
    latest = {event.number: event for event in events if isinstance(event, Step)}
    for event in events:
        if not isinstance(event, Step) or event is latest[event.number]:
            emit(event)
    return ending.but(load_replays=replays)


def _parts_at(earlier: Sequence[Step], replayed: Sequence[Step]) -> int | None:
    """Return the first step from which the recorded replies no longer fit what happened in the replay."""
    for old, new in zip(earlier, replayed, strict=False):
        for was, now in zip(old.calls, new.calls, strict=False):
            if was.succeeded and now.result and not now.succeeded:
                return old.number
    return len(replayed) + 1 if len(replayed) < len(earlier) else None


async def _play_once(
    spec: RunSpec, actors: Sequence[Actor], emit: Callable[[Event], None], examine: bool, cut_off: CutOff
) -> _Played:
    redactor = redactor_for(spec)
    meter, evidence = Meter(spec, lambda event: emit(redactor.record(event))), {}
    backend = await choose_backend(spec.sandbox, spec.task)
    await backend.prepare(spec.task)
    pauses = _Pauses()
    try:
        async with AsyncExitStack() as cleanup:
            handover = cleanup.enter_context(open_handover(spec.task, backend.isolates))
            sandbox = await cleanup.enter_async_context(backend(handover.task))
            stage = Stage(spec, sandbox, meter, redactor, handover)
            cleanup.push_async_callback(stage.toolbox.close)
            FairClock(cleanup.enter_context(shared_cpus().watching(sandbox)), cut_off).attach(stage)
            evidence = stage.evidence
            try:
                stop = await _act_and_examine(stage, actors, examine)
            except BaseException:
                await stage.tear_down(_HURRIED_TEARDOWN)
                raise
            await stage.tear_down()
    except Stop as failure:
        stop = Stop("sandbox_error", str(failure))
    finally:
        pauses.timer.cancel()
    evidence["had_user"] = spec.task.user is not None
    ending = Ending(
        stop_reason=stop.reason, detail=stop.detail, usage=meter.usage, seconds=meter.seconds, **evidence
    )
    if pauses.seen and ran_out_of_time(Trace(steps=tuple(meter.steps), ending=ending)):
        ending = ending.but(
            stop_reason="sandbox_error", detail="time ran out while rigsplit itself was paused"
        )
    return _Played(redactor.record(ending), stop, meter)
