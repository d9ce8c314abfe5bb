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
    """Return hashes of a request's whole opening, of the user's part of that, and of its last reply.

    Results are left out, since they may vary. So may a system prompt, if it holds a date.
    """
    opening = list(takewhile(lambda one: one.role != "assistant", messages))
    said = next((one for one in reversed(messages) if one.role == "assistant"), None)
    whole, asked = [one.content for one in opening], [one.content for one in opening if one.role == "user"]
    last = digest(said.content, [(call.id, call.name) for call in said.calls])[:8] if said else ""
    return digest(whole)[:8], digest(asked)[:8], last


def _place(answer: RecordedAnswer) -> tuple[str, ...]:
    return answer.reply.place if answer.reply else ()


class _Queue:
    def __init__(self) -> None:
        self.unclaimed: list[RecordedAnswer] = []
        self.not_given: list[RecordedAnswer] = []
        self.openings: set[str] = set()
        self.was_parallel = False
        self.moved = asyncio.Condition()


class Playback:
    def __init__(self, answers: Iterable[RecordedAnswer]) -> None:
        # Each role and model has its own queue, since their order may vary.
        self._queues: dict[tuple[Role, str], _Queue] = defaultdict(_Queue)
        for answer in answers:
            queue = self._queues[answer.role, answer.model]
            queue.unclaimed.append(answer)
            queue.not_given.append(answer)
            queue.openings.update(_place(answer)[:2])
            queue.was_parallel |= bool(answer.reply and answer.reply.overlap is not None)

    def claim(self, role: Role, model: str, place: Sequence[str], may_ask: bool) -> RecordedAnswer | None:
        """Take the answer that this request got, if it got one. It never takes that of another conversation."""
        queue = self._queues[role, model]
        waiting = queue.unclaimed
        if not (waiting and place and queue.openings):
            return waiting.pop(0) if waiting else None
        opening = next((one for one in place[:2] if one in queue.openings), None)
        own = [at for at, one in enumerate(waiting) if not opening or opening in _place(one)[:2]]
        same = [at for at in own if _place(waiting[at])[2:] == (place[2],)]
        # A recorded error has no place. Where requests took turns, it comes before their later answers.
        if same and (opening or place[2]) and (queue.was_parallel or _place(waiting[0])):
            return waiting.pop(same[0])
        # An agent that has one request open at a time gets its answers in order, however its history varies.
        is_next = not _place(waiting[0]) or (0 in own and not queue.was_parallel)
        return waiting.pop(0) if is_next or not may_ask else None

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
