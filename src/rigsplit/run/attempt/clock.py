"""Holds an attempt's calls and scripts to their time limits, without counting the wait for a core."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar, cast

from rigsplit.core.errors import Overloaded
from rigsplit.core.phrase import Phrase
from rigsplit.core.task import Task
from rigsplit.core.trace import Call, Output
from rigsplit.run.attempt.cores import SAMPLE_SECONDS, CpuShare, is_notable, shared_cpus
from rigsplit.sandbox.base import Sandbox
from rigsplit.tools.toolbox import Toolbox
from rigsplit.util.concurrency import cancel_and_wait
from rigsplit.util.redaction import Redactor
from rigsplit.util.text import brief

_MOST_STRETCH = 20  # In a replay, work may take this many times its limit on the wall clock.
_CLEARLY_LESS = 0.8  # of the CPU time with which the work had not finished
_PAUSE = 5  # seconds; a longer gap between two heartbeats means that this process stood still

Result = TypeVar("Result", Call, Output)


@dataclass
class _FirstTry:
    """Work that met its limit under load."""

    result: Call | Output
    cpu_seconds: (
        float | None
    )  # It had not finished with this much. None if unknown, or no longer in question.
    slowdown: float
    goes_by_wall_clock: bool = False  # so it would have met its limit alone too


CutOff = dict[tuple[str, int], _FirstTry]  # by the work's name, and how often it had come before


def _timed_out(result: Call | Output) -> bool:
    output = result.result if isinstance(result, Call) else result
    return output is not None and output.timed_out


class Clock:
    """Times the work in one sandbox. It shares `cut_off` with the clocks of the run's replays."""

    def __init__(self, share: CpuShare, cut_off: CutOff) -> None:
        self._share, self._cut_off = share, cut_off
        self._times_seen = Counter[str]()
        self._paused, self._beaten = 0.0, time.monotonic()
        self._beat()

    def _beat(self) -> None:
        self.paused_seconds()
        self.heartbeat = asyncio.get_running_loop().call_later(1, self._beat)

    def paused_seconds(self) -> float:
        """Return how long this process has stood still (Ctrl-Z, a frozen machine) while time went on."""
        last, self._beaten = self._beaten, time.monotonic()
        if self._beaten - last > _PAUSE:
            self._paused += self._beaten - last
        return self._paused

    def lost_seconds(self) -> float:
        """Return how long the sandbox has waited, for a core or for this process."""
        return self._share.lost + self.paused_seconds()

    async def time(
        self, name: str, limit: float, work: Callable[[float], Awaitable[Result]]
    ) -> tuple[Result, float]:
        """Return the result and the seconds to charge. Raise Overloaded if load may have caused a timeout."""
        key, share = (name, self._times_seen[name]), self._share
        self._times_seen[name] += 1
        async with shared_cpus().turn(share.sandbox, limit):
            watch, paused = _Stopwatch(share), self.paused_seconds()
            first = self._cut_off.get(key)
            stands = first is not None and first.goes_by_wall_clock
            result = await (
                self._again(name, first, limit, work, watch) if first and not stands else work(limit)
            )
            if (paused := self.paused_seconds() - paused) and (_timed_out(result) or watch.wall > limit):
                raise Overloaded(Phrase("limit_met_while_paused", name=brief(name, 80)))
            if not _timed_out(result):
                return result, max(0, watch.own - paused)
        if stands or (first and result is first.result) or not is_notable(watch.lost, limit):
            return result, limit
        # Only a call is tested for going by the wall clock. The test could upset a check, which no agent wrote.
        cpu_seconds = watch.cpu_seconds() if isinstance(result, Call) else None
        self._cut_off[key] = _FirstTry(result, cpu_seconds, min(_MOST_STRETCH, limit / max(watch.own, 1e-3)))
        why = Phrase("limit_met_while_waiting_for_core", name=brief(name, 80), limit=limit, lost=watch.lost)
        raise Overloaded(why, may_replay=first is None)

    async def _again(
        self,
        name: str,
        first: _FirstTry,
        limit: float,
        work: Callable[[float], Awaitable[Result]],
        watch: "_Stopwatch",
    ) -> Result:
        """Give the work its full limit of its own time. Return its first result if that timeout was right.

        Work that goes by the wall clock, as a busy wait does, would gain by that. So it is held still once:
        if it then ends on less CPU time than it had before, it was waiting for the clock.
        """
        running = asyncio.ensure_future(work(limit * (_MOST_STRETCH + first.slowdown)))
        needed, was_held = first.cpu_seconds, False
        try:
            while not running.done():
                if watch.own >= limit:
                    return cast(Result, first.result)
                await asyncio.wait([running], timeout=SAMPLE_SECONDS)
                if needed and not (was_held or running.done()) and (watch.cpu_seconds() or 0) > needed / 2:
                    await self._share.hold_still(limit * first.slowdown - watch.wall)
                    was_held = True
        finally:
            await cancel_and_wait(running)
        result = running.result()
        if isinstance(result, Call) and watch.wall > limit and not _timed_out(result):
            used = watch.cpu_seconds()
            if used is None or used < _CLEARLY_LESS * (needed or 0):
                # What it has done by now must not count, so the run needs another sandbox.
                first.goes_by_wall_clock = used is not None and result.succeeded
                why = Phrase("unclear_if_in_time", name=brief(name, 80))
                raise Overloaded(why, may_replay=first.goes_by_wall_clock)
        first.cpu_seconds = None
        return result


class _Stopwatch:
    """What a sandbox has had since this was made."""

    def __init__(self, share: CpuShare) -> None:
        self._share, self._started = share, time.monotonic()
        self._lost, self._cpu = share.lost, share.cpu_seconds or 0

    @property
    def wall(self) -> float:
        return time.monotonic() - self._started

    @property
    def lost(self) -> float:
        return self._share.lost - self._lost

    @property
    def own(self) -> float:
        return max(0, self.wall - self.lost)

    def cpu_seconds(self) -> float | None:
        shared_cpus().sample_now()
        return None if self._share.cpu_seconds is None else self._share.cpu_seconds - self._cpu


@contextmanager
def open_clock(sandbox: Sandbox, cut_off: CutOff) -> Iterator[Clock]:
    with shared_cpus().watching(sandbox) as share:
        clock = Clock(share, cut_off)
        try:
            yield clock
        finally:
            clock.heartbeat.cancel()


class TimedToolbox(Toolbox):
    """Every call goes by the clock, whoever makes it."""

    def __init__(self, task: Task, sandbox: Sandbox, redactor: Redactor, clock: Clock) -> None:
        super().__init__(task, sandbox, redactor)
        self._clock = clock

    async def perform(self, call: Call, seconds: float, *, faults: bool = True) -> Call:
        work = partial(super().perform, call, faults=faults)
        done, taken = await self._clock.time(f"`{call}`", seconds, work)
        return done.but(seconds=taken)
