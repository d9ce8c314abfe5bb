"""Gives a run's recorded answers to its requests again, also where an agent made several at once."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

from rigsplit.core.frozen import digest
from rigsplit.core.messages import Message
from rigsplit.core.recording import RecordedAnswer
from rigsplit.core.trace import Role

_LONGEST_WAIT = 10  # seconds, for the request whose answer came earlier the first time


def place_of(messages: Sequence[Message]) -> tuple[str, ...]:
    """Return hashes of where a request stands, the most exact first. Prompts may hold a date, and results vary."""
    opening = list(takewhile(lambda one: one.role != "assistant", messages))
    said = next((one for one in reversed(messages) if one.role == "assistant"), None)
    last = said and (said.content, [(call.id, call.name) for call in said.calls])
    whole, asked = [one.content for one in opening], [one.content for one in opening if one.role == "user"]
    hashes = [digest(whole, last), digest(asked, last), *([digest(last)] if last else [])]
    return tuple(one[:8] for one in hashes)


class _Queue:
    def __init__(self) -> None:
        self.unclaimed: list[RecordedAnswer] = []
        self.not_given: list[RecordedAnswer] = []
        self.moved = asyncio.Condition()


class Playback:
    def __init__(self, answers: Iterable[RecordedAnswer]) -> None:
        # Each role and model has its own queue, since their order may vary.
        self._queues: dict[tuple[Role, str], _Queue] = defaultdict(_Queue)
        for answer in answers:
            queue = self._queues[answer.role, answer.model]
            queue.unclaimed.append(answer)
            queue.not_given.append(answer)

    def claim(self, role: Role, model: str, place: Sequence[str], may_ask: bool) -> RecordedAnswer | None:
        """Take the answer that this request got. One that was cut off among others never got any."""
        waiting = self._queues[role, model].unclaimed
        if not waiting:
            return None
        same = (
            at for mark in place for at, one in enumerate(waiting) if one.reply and mark in one.reply.place
        )
        first = waiting[0].reply
        index = next(same, None if may_ask and first and first.overlap is not None else 0)
        return None if index is None else waiting.pop(index)

    async def wait_for_turn(self, role: Role, model: str, answer: RecordedAnswer | None) -> None:
        """Keep the first order, so that steps keep their numbers. A new request comes after all that is recorded."""
        queue = self._queues[role, model]
        if not queue.not_given:
            return

        def place() -> int:
            places = (at for at, one in enumerate(queue.not_given) if one is answer)
            return next(places, 0 if answer else len(queue.not_given))

        async with queue.moved:
            try:
                while place():
                    await asyncio.wait_for(queue.moved.wait(), _LONGEST_WAIT)
            except TimeoutError:  # The agent has gone another way, so nobody waits for those again.
                del queue.not_given[: place()]
            queue.not_given[:] = [one for one in queue.not_given if one is not answer]
            queue.moved.notify_all()
