"""Turns a run's trace into a recording from which another attempt goes on, and notices where that one drifts."""

from collections.abc import Iterator, Sequence

from rigsplit.core.errors import UNSCORED
from rigsplit.core.phrase import Phrase
from rigsplit.core.recording import RecordedAnswer, Recording
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.task import Task
from rigsplit.core.trace import AGENT_ROLES, Call, Step, Trace
from rigsplit.parsing.speech import turns_so_far
from rigsplit.tools.normalise import Normaliser


def _answers(spec: RunSpec, trace: Trace) -> Iterator[RecordedAnswer]:
    """Yield every answer that the agent and its user got, in order. An outage is no answer."""
    yield from spec.recording.answers  # The run's own calls came after these.
    apis = {one.name: one.api for one in (spec.model, *spec.scaffold.auxiliaries(spec.model))}
    for call in trace.model_calls:
        if call.role not in (*AGENT_ROLES, "user"):
            continue
        answer = RecordedAnswer(role=call.role, model=call.model, step=call.step or 0)
        if reply := trace.reply_to(call):
            yield answer.but(reply=reply, api=apis.get(call.model, ""))
        elif call.stop_reason and call.stop_reason not in UNSCORED:
            yield answer.but(stop=(call.stop_reason, Phrase.literal(call.error)))


def continued(spec: RunSpec, trace: Trace) -> RunSpec:
    """Return `spec`, set to go on from where this attempt at it was interrupted."""
    before = spec.recording
    new = list(trace.steps[len(before.steps) :])
    if new:  # A last call that ran out of time may have been given too little, so it need not do so again.
        calls = (
            one.but(result=None) if one.result and one.result.timed_out else one for one in new[-1].calls
        )
        new[-1] = new[-1].but(calls=tuple(calls), note="")
    steps = (*before.steps, *new)
    return spec.but(recording=before.but(answers=tuple(_answers(spec, trace)), steps=steps))


def rewound(
    spec: RunSpec, made_with: RunSpec, trace: Trace, step: int, *, new_user_turn: bool = False
) -> RunSpec:
    """Return `spec`, set to repeat the stored run and go on from `step`.

    With `new_user_turn`, the user answers the step before that one anew.
    """
    steps = trace.steps[: step - 1]
    kept = steps[:-1] if new_user_turn else steps
    if spec.scaffold.kind == "loop":
        last = steps[len(kept) :]
        again = tuple(RecordedAnswer(role="agent", model=spec.model.name, reply=one.reply) for one in last)
        return spec.but(recording=Recording(answers=again, steps=kept, history=len(kept)))
    if trace.steps and not steps:
        return spec.but(recording=Recording())
    # An outside agent's memory cannot be rebuilt, so it needs every answer that came before the step.
    answers = list(_answers(made_with, trace))
    is_whole = len(steps) == len(trace.steps)
    turns = len(trace.ending.opening_turns if trace.ending else ()) + len(turns_so_far(kept))
    given = (
        *(
            one.but(model=spec.model.name)
            for one in answers
            if one.role == "agent" and (is_whole or one.step < step)
        ),
        *(one for one in answers if one.role == "auxiliary" and one.step <= step - int(new_user_turn)),
        *[one for one in answers if one.role == "user"][:turns],
    )
    return spec.but(recording=Recording(answers=given, steps=kept))


def whole_run(spec: RunSpec, trace: Trace) -> RunSpec:
    return rewound(spec, spec, trace, len(trace.steps) + 1)


def call_pairs(old: Step, new: Step) -> Iterator[tuple[Call, Call]]:
    """Pair each call whose result was recorded with the same call as it went now."""
    return ((was, now) for was, now in zip(old.calls, new.calls, strict=False) if was.result)


def first_drift(task: Task, recorded: Sequence[Step], now: Sequence[Step]) -> int | None:
    """Return the first recorded step that went another way, or after which the agent asked for no more.

    This is the one rule for drift: a recorded step must come again, with the same results and the same words.
    """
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
