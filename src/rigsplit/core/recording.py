"""What a run has already done, so that it can be done again in a new sandbox without asking a model."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from rigsplit.core.errors import Stop, StopReason
from rigsplit.core.frozen import Frozen
from rigsplit.core.messages import Reply
from rigsplit.core.phrase import Phrase
from rigsplit.core.trace import Role, Step

_LONGEST_PAUSE = 3  # seconds
_WORD = re.compile(r"(?<!\\)\w{3,}")  # The letter of an escape, such as \n, is no part of a word.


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
    interrupted: bool = False  # It is this same run so far, and not the parent of a fork.
    # If an error ended an earlier attempt, this is its starting state. The agent may have led to that error.
    start_before_error: str = ""
    lost: bool = False  # An earlier attempt could not be repeated, so this one is a second draw.

    def pause(self, reply: Reply) -> float:
        """Return how long to wait for a reply. A server that was starting had the model's thinking time."""
        return min(reply.seconds, _LONGEST_PAUSE) if self.paced else 0

    def check_fit(self, now: Sequence[Step], *, at_end: bool) -> None:
        """Raise Stop if an interrupted run must not go on from these steps, since it would be another run.

        That is so if a call that worked now fails, or the reverse; if a recorded reply uses a value that no
        result gives now; or if the run ends sooner.
        """
        if not self.interrupted:
            return
        gone, known = set[str](), set[str]()
        for old, new in zip(self.steps, now, strict=False):
            said = _words([old.reply.message.content, *(call.arguments for call in old.reply.message.calls)])
            pairs = [(was, again) for was, again in zip(old.calls, new.calls, strict=False) if was.result]
            if said & (gone - known):
                raise Stop("sandbox_error", Phrase("reply_uses_old_value", step=old.number))
            if any(again.result and was.succeeded != again.succeeded for was, again in pairs):
                raise Stop("sandbox_error", Phrase("call_went_otherwise", step=old.number))
            gone |= _shown(old)
            known |= said | _shown(new)
        if at_end and len(now) < len(self.steps):
            raise Stop("sandbox_error", Phrase("ended_before_recording", step=len(now)))


def _words(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in _WORD.findall(text)}


def _shown(step: Step) -> set[str]:
    return _words([step.note, *(call.shown for call in step.calls)])
