"""The one rule for drift: a recorded step must come again, with the same results and the same words."""

from collections.abc import Iterator, Sequence

from rigsplit.core.task import Task
from rigsplit.core.trace import Call, Step
from rigsplit.tools.normalise import Normaliser


def call_pairs(old: Step, new: Step) -> Iterator[tuple[Call, Call]]:
    """Pair each call whose result was recorded with the same call as it went now."""
    return ((was, now) for was, now in zip(old.calls, new.calls, strict=False) if was.result)


def first_drift(task: Task, recorded: Sequence[Step], now: Sequence[Step]) -> int | None:
    """Return the first recorded step that went another way, or after which the agent asked for no more."""
    if not recorded:
        return None
    mask = Normaliser((*task.normalize, "timestamps", "ids")).mask

    def differs(old: Step, new: Step) -> bool:
        def same(was: Sequence[str], again: Sequence[str]) -> bool:
            if old is recorded[-1]:  # It may have been interrupted, and so hold less.
                again = again[: len(was)]
            return list(map(mask, was)) == list(map(mask, again))

        # Where no result was recognised, what the agent wrote back is the only sign of what happened.
        notes_tell = not any(call.result for call in old.calls)
        return (
            any(was.fingerprint != again.fingerprint for was, again in call_pairs(old, new))
            or not same([call.tool for call in old.calls], [call.tool for call in new.calls])
            or not same([turn.told for turn in old.user_turns], [turn.told for turn in new.user_turns])
            or (notes_tell and not same(old.note.split(), new.note.split()))
        )

    for old, new in zip(recorded, now, strict=False):
        if differs(old, new):
            return old.number
    return max(1, len(now)) if len(now) < len(recorded) else None
