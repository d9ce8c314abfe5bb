"""One run from start to end: a fresh sandbox, setup, whoever acts in it, the check and teardown."""

import itertools
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple

from rigsplit.core.errors import UNSCORED, Overloaded, Stop
from rigsplit.core.phrase import Phrase
from rigsplit.core.recording import RecordedAnswer
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.trace import Ending, Event, Step
from rigsplit.run.attempt.attempt import Attempt
from rigsplit.run.attempt.clock import CutOff, open_clock
from rigsplit.run.secrets import redactor_for
from rigsplit.run.state.comparison import Expected
from rigsplit.run.state.handover import open_handover
from rigsplit.sandbox import choose_backend

__all__ = ["Actor", "Attempt", "run_attempt"]

_MOST_REPLAYS = 8
_HURRIED_TEARDOWN = 2  # seconds, when the run is being abandoned

Actor = Callable[[Attempt], Awaitable[None]]


class _Played(NamedTuple):
    ending: Ending
    stop: Stop
    steps: Sequence[Step] = ()
    new_answers: Sequence[RecordedAnswer] = ()


async def run_attempt(
    spec: RunSpec,
    actors: Sequence[Actor],
    emit: Callable[[Event], None] = lambda event: None,
    *,
    check: bool = True,
    reference: Callable[[RunSpec], Awaitable[Expected]] | None = None,
    live: bool = False,
    may_replay: bool = True,
) -> Ending:
    """Set the task up in a new sandbox, let each actor act until one raises Stop, and then run the check.

    `reference` gives the solution's end state, which the check of a `same_as_solution` task needs.
    If load made it meet a time limit, all of that is done again with the replies that the model has given.
    With `live`, events are emitted at once, so a step may come again. Otherwise only the last play's are.
    """
    expected = None
    if check and spec.task.same_as_solution:
        assert reference
        try:
            expected = await reference(spec)
        except Stop as failure:  # This ends the run before any model is paid.
            return Ending(stop_reason=failure.reason, detail=failure.detail)
    cut_off: CutOff = {}
    earlier: Sequence[Step] = []
    for replays in itertools.count():
        events: list[Event] = []
        ending, stop, steps, new_answers = await _in_new_sandbox(
            spec, actors, emit if live else events.append, check, expected, cut_off
        )
        if not isinstance(stop, Overloaded):
            if ending.passed is not None and (number := _parts_at(earlier, steps)):
                detail = Phrase("overloaded", why=Phrase("replay_went_another_way", step=number))
                ending = ending.but(stop_reason="sandbox_error", detail=detail)
            break
        if spec.task.reaches_outside:
            ending = ending.but(detail=Phrase("not_replayed_outside", why=ending.detail))
        elif not (may_replay and stop.may_replay) or replays == _MOST_REPLAYS:
            ending = ending.but(detail=Phrase("stayed_overloaded", why=ending.detail))
        else:
            spec = spec.but(recorded=(*spec.recorded, *new_answers))
            earlier = max(steps, earlier, key=len)
            continue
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


async def _in_new_sandbox(
    spec: RunSpec,
    actors: Sequence[Actor],
    emit: Callable[[Event], None],
    check: bool,
    expected: Expected | None,
    cut_off: CutOff,
) -> _Played:
    redactor, attempt = redactor_for(spec), None
    backend = await choose_backend(spec.sandbox, spec.task)
    await backend.prepare(spec.task)
    try:
        async with AsyncExitStack() as cleanup:
            handover = cleanup.enter_context(open_handover(spec.task, backend.isolates))
            sandbox = await cleanup.enter_async_context(backend(handover.task))
            clock = cleanup.enter_context(open_clock(sandbox, cut_off))
            attempt = Attempt(
                spec, sandbox, handover, clock, redactor, lambda one: emit(redactor.record(one))
            )
            cleanup.push_async_callback(attempt.toolbox.close)
            try:
                stop = await _set_up_act_and_check(attempt, actors, check, expected)
            except BaseException:
                await attempt.tear_down(_HURRIED_TEARDOWN)
                raise
            await attempt.tear_down()
    except Stop as failure:
        stop = Stop("sandbox_error", failure.detail or failure.reason)
    if attempt is None:
        return _Played(redactor.record(Ending(stop_reason=stop.reason, detail=stop.detail)), stop)
    if attempt.clock.was_paused and (stop.reason == "timeout" or attempt.clock.met_a_limit):
        stop = stop if stop.reason in UNSCORED else Stop("sandbox_error", Phrase("time_ran_out_while_paused"))
    return _Played(
        redactor.record(attempt.ending(stop)), stop, attempt.meter.steps, attempt.meter.new_answers
    )


async def _set_up_act_and_check(
    attempt: Attempt, actors: Sequence[Actor], check: bool, expected: Expected | None
) -> Stop:
    stop = await _stop_of(attempt.set_up(expected))
    for actor in actors:
        stop = stop or await _stop_of(actor(attempt))
    stop = stop or Stop("done")
    if stop.reason in UNSCORED or not check:
        return stop
    attempt.stop_reason = attempt.stop_reason or stop.reason
    late = await _stop_of(attempt.check.run())
    # A sandbox that the agent broke stays the agent's failure, however the check then trips over it.
    return stop if stop.reason == "resource_limit" else late or stop


async def _stop_of(work: Awaitable[None]) -> Stop | None:
    try:
        await work
    except Stop as stop:
        return stop
    return None
