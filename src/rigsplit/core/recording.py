"""What a run has already done, so that it can be done again in a new sandbox without asking a model."""

from typing import Literal

from rigsplit.core.errors import Stop, StopReason
from rigsplit.core.frozen import Frozen
from rigsplit.core.messages import Reply
from rigsplit.core.phrase import Phrase
from rigsplit.core.trace import Role, Step

_LONGEST_PAUSE = 3  # seconds


class RecordedAnswer(Frozen):
    role: Role
    model: str  # its name
    reply: Reply | None = None
    api: str = ""  # that of the reply's raw body, which an outside agent gets as it is if it speaks that API
    step: int = 0  # the step that was under way
    stop: tuple[StopReason, Phrase] | None = None  # in place of a reply, such as a context overflow

    def given(self) -> Reply:
        """Return the reply, or raise the Stop that came in its place."""
        if self.stop:
            raise Stop(*self.stop)
        assert self.reply
        return self.reply


class Recording(Frozen):
    """The agent starts again and is given `answers`. What it then does is compared with `steps`."""

    answers: tuple[RecordedAnswer, ...] = ()  # served free of charge, before a model is asked
    steps: tuple[Step, ...] = ()
    # The built-in loop takes this many of the steps as its history, and only makes their calls again.
    # So a fork's scaffold, which might read their replies differently, acts only on what follows.
    history: int = 0
    then: Literal["go_on", "check", "stop"] = "go_on"  # Only `go_on` asks a model.
    stop_reason: StopReason | None = None  # what a check is told, if the run does not go on
    paced: bool = True

    def pause(self, reply: Reply) -> float:
        """Return how long to wait for a reply. A server that was starting had the model's thinking time."""
        return min(reply.seconds, _LONGEST_PAUSE) if self.paced else 0
