"""Answers that a model has already given, so that a run can be played again without asking for them."""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any

from rigsplit.core.errors import Stop, StopReason
from rigsplit.core.frozen import Frozen
from rigsplit.core.messages import Reply
from rigsplit.core.phrase import Phrase
from rigsplit.core.trace import Role

# A server that was starting had the model's thinking time to do so. A replay waits this many seconds of it.
LONGEST_PAUSE = 3


class RecordedAnswer(Frozen):
    role: Role
    model: str  # its name
    reply: Reply | None = None
    response: dict[str, Any] | None = None  # the body that an outside agent got
    api: str = ""  # the API of that body, if it may not be the one that the agent speaks
    step: int = 0  # the step that was under way in the stored run
    stop: tuple[StopReason, Phrase] | None = None  # in place of a reply, such as a context overflow

    def given(self) -> Reply:
        """Return the reply, or raise the Stop that came in its place."""
        if self.stop:
            raise Stop(*self.stop)
        assert self.reply
        return self.reply


class Playback:
    """Hands out recorded answers in order. Each role and model has its own, since their order may vary."""

    def __init__(self, answers: Iterable[RecordedAnswer]) -> None:
        self._queues: dict[tuple[Role, str], deque[RecordedAnswer]] = defaultdict(deque)
        for answer in answers:
            self._queues[answer.role, answer.model].append(answer)

    def take(self, role: Role, model: str) -> RecordedAnswer | None:
        queue = self._queues[role, model]
        return queue.popleft() if queue else None
