"""Holds an attempt's calls and scripts to their time limits, without counting the wait for a core."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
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
_PAUSE = 5  # seconds; a longer gap between two heartbeats means that this process stood still

Result = TypeVar("Result", Call, Output)
# The work that load has cut off, by its name and how often it had come before, with its result then.
CutOff = dict[tuple[str, int], Call | Output]


def _timed_out(result: Call | Output) -> bool:
    output = result.result if isinstance(result, Call) else result
    return output is not None and output.timed_out


class Clock:
    """Times the work in one sandbox. It shares `cut_off` with the clocks of the run's replays."""

    def __init__(self, share: CpuShare, cut_off: CutOff) -> None:
        self._share, self._cut_off = share, cut_off
        self._times_seen = Counter[str]()
        self.met_a_limit = False
        self.was_paused = False  # This process stood still (Ctrl-Z, a frozen machine) while time went on.
        self._beat(time.monotonic())

    def _beat(self, last: float) -> None:
        self.was_paused |= time.monotonic() - last > _PAUSE
        self.heartbeat = asyncio.get_running_loop().call_later(1, self._beat, time.monotonic())

    def lost_seconds(self) -> float:
        """Return how long the sandbox has waited for a core."""
        return self._share.lost

    async def time(
        self, name: str, limit: float, work: Callable[[float], Awaitable[Result]]
    ) -> tuple[Result, float]:
        """Return the result and the seconds to charge. Raise Overloaded if load may have caused a timeout."""
        key, share = (name, self._times_seen[name]), self._share
        self._times_seen[name] += 1
        earlier = cast(Result | None, self._cut_off.get(key))
        async with shared_cpus().turn(share.sandbox, limit):
            started, lost_before = time.monotonic(), share.lost

            def own_seconds() -> float:
                return max(0, time.monotonic() - started - (share.lost - lost_before))

            if earlier is None:
                result = await work(limit)
            else:
                running = asyncio.ensure_future(work(limit * _MOST_STRETCH))
                try:
                    while not running.done() and (left := limit - own_seconds()) > 0:
                        await asyncio.wait([running], timeout=max(left, SAMPLE_SECONDS))
                    if not running.done():  # It has now had all its time, so the first timeout was right.
                        self.met_a_limit = True
                        return earlier, limit
                finally:
                    await cancel_and_wait(running)
                result = running.result()
            lost = share.lost - lost_before
            if not _timed_out(result):
                return result, own_seconds()
        self.met_a_limit = True
        if not is_notable(lost, limit):
            return result, limit
        self._cut_off[key] = result
        why = Phrase("limit_met_while_waiting_for_core", name=brief(name, 80), limit=limit, lost=lost)
        raise Overloaded(why, may_replay=earlier is None)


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
