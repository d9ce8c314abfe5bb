"""Turns a run's trace into a recording, from which another attempt goes on."""

from collections.abc import Iterator

from rigsplit.core.errors import UNSCORED
from rigsplit.core.phrase import Phrase
from rigsplit.core.recording import RecordedAnswer, Recording
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.trace import AGENT_ROLES, Trace
from rigsplit.parsing.speech import turns_so_far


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
