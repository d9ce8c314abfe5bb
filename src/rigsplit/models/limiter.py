"""Limits one model's requests in flight. A rate limit lowers the number for a while."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import TypeVar

from rigsplit.core.messages import Reply
from rigsplit.models.error_rules import RequestError

Answer = TypeVar("Answer")


class TimedRequest:
    """Times one request, and notes how much of that may have been a wait behind our other requests."""

    def __init__(self, at_server: list["TimedRequest"]) -> None:
        self._at_server = at_server  # in the order in which they were sent

    async def wait_for(self, answer: Awaitable[Answer], deadline: float) -> Answer:
        self._deadline = deadline
        self._sent = self._others_done = time.monotonic()
        try:
            async with asyncio.timeout(deadline) as self._cut_off:
                self._at_server.append(self)
                response = await answer
        except TimeoutError:
            raise self._too_late() from None
        finally:
            self._answered, place = time.monotonic(), self._at_server.index(self)
            del self._at_server[place]
            for other in self._at_server:
                other._others_done = self._answered
        for later in self._at_server[
            place:
        ]:  # It may have moved up in a queue, so its deadline starts again.
            if not later._cut_off.expired():
                later._cut_off.reschedule(asyncio.get_running_loop().time() + later._deadline)
        return response

    def stamp(self, reply: Reply) -> Reply:
        return reply.but(seconds=self._answered - self._sent, maybe_queued=self._others_done - self._sent)

    def _too_late(self) -> RequestError:
        return RequestError("deadline", f"no whole reply within {self._deadline:.3g} s")


class RequestLimiter:
    def __init__(self, maximum: int | None) -> None:
        self.limit = self._maximum = maximum or math.inf
        self._active = 0
        self._queue: deque[asyncio.Future[None]] = deque()
        self._lowered_at = self._paused_until = -math.inf
        self._at_server: list[TimedRequest] = []
        self._one_alone = asyncio.Lock()
        self._reserved_for: asyncio.Task[object] | None = None
        self._idle = asyncio.Event()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[TimedRequest]:
        """Wait for a free place, and hold it during one request."""
        turn = asyncio.get_running_loop().create_future()
        if self._reserved_for is asyncio.current_task():
            self._active += 1
            turn.set_result(None)
        else:
            self._queue.append(turn)
            self._admit()
        try:
            await turn
            while (pause := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            started = time.monotonic()
            yield TimedRequest(self._at_server)
            self.limit = min(self._maximum, self.limit + 0.5)
        except RequestError as error:
            if error.kind == "busy":
                self._paused_until = max(self._paused_until, time.monotonic() + (error.wait or 0))
                if started > self._lowered_at:  # Requests that were refused together count once.
                    self.limit = max(1, min(self.limit, self._active) / 2)
                    self._lowered_at = time.monotonic()
            raise
        finally:
            if not turn.cancelled():
                self._active -= 1
                self._admit()

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Wait until no request is in flight, and then let only those of the current task through."""
        async with self._one_alone:
            self._reserved_for = asyncio.current_task()
            try:
                while self._active:
                    self._idle.clear()
                    await self._idle.wait()
                yield
            finally:
                self._reserved_for = None
                self._admit()

    def _admit(self) -> None:
        if not self._active:
            self._idle.set()
        while self._queue and self._active + 1 <= self.limit and not self._reserved_for:
            if not (turn := self._queue.popleft()).cancelled():
                self._active += 1
                turn.set_result(None)
