"""Runs an outside agent again on the replies of a stored run, with no model."""

from collections.abc import Sequence

from rigsplit.agent.outside.drift import call_pairs
from rigsplit.agent.user import SimulatedUser
from rigsplit.core.conversation import turns_so_far
from rigsplit.core.errors import UNSCORED, Stop
from rigsplit.core.messages import Message, Reply, ToolSpec
from rigsplit.core.trace import Call, Ending, UserTurn
from rigsplit.models.base import Model
from rigsplit.run.attempt import Attempt
from rigsplit.run.outside import work_outside


class _NoModel(Model):
    """It gives the proxy a name by which to find the recorded replies, and needs no key."""

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seconds: float | None = None
    ) -> Reply:
        raise Stop("done", "a replay asks no model")


class _RecordedUser(SimulatedUser):
    def __init__(self, attempt: Attempt, turns: Sequence[UserTurn]) -> None:
        super().__init__(attempt.task, None, attempt.meter)
        self._turns = turns

    async def answer(self, told: str, earlier: Sequence[UserTurn]) -> UserTurn:
        if len(earlier) >= len(self._turns):
            raise Stop("done", "the user's recorded turns ran out")
        return self._turns[len(earlier)].but(told=told)


async def replay_outside(attempt: Attempt, was: Ending, pairs: list[tuple[int, Call, Call]]) -> None:
    """Add each call to `pairs`, with its step's number, as stored and as it went now."""
    spec = attempt.spec
    turns = [*was.opening_turns, *turns_so_far(spec.replayed)]
    user = _RecordedUser(attempt, turns) if spec.task.user else None
    auxiliaries = [_NoModel(one) for one in spec.scaffold.auxiliaries(spec.model)]
    try:
        await work_outside(attempt, _NoModel(spec.model), auxiliaries, user)
    except Stop as stop:
        # To meet the same limit as the stored run is to have been replayed to the end.
        if stop.reason in UNSCORED or was.stop_reason not in (stop.reason, "checker_error"):
            raise
    finally:
        for old, new in zip(spec.replayed, attempt.meter.steps, strict=False):
            pairs.extend((old.number, *pair) for pair in call_pairs(old, new))
