"""Writes a run in the Agent Trajectory Interchange Format."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

from pydantic_core import to_json

from rigsplit.core.frozen import Frozen
from rigsplit.core.messages import Message, Usage
from rigsplit.core.phrase import Phrase
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.score import RunResult
from rigsplit.core.trace import Trace, UserTurn

SCHEMA_VERSION = "ATIF-v1.8"
_OUTCOME = (
    "passed",
    "score",
    "stop_reason",
    "detail",
    "checkpoints",
    "false_success",
    "diagnosis",
    "seconds",
)
Json = dict[str, Any]


def _plain(value: Any) -> Any:
    """Return a record's fields with each phrase in English, since other tools have no catalogue."""
    if isinstance(value, Frozen):
        return {name: _plain(item) for name, item in value}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return str(value) if isinstance(value, Phrase) else value


def _without_empty(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def _metrics(usage: Usage, prefix: str = "") -> Json:
    """Return ATIF's usage fields. If no tokens were reported, zeros are left out: the usage is unknown."""
    known = _without_empty(
        prompt_tokens=usage.input,
        completion_tokens=usage.output,
        cached_tokens=usage.cached,
        cost_usd=usage.cost_usd,
    )
    return {prefix + name: value for name, value in known.items() if usage.tokens or value}


def _answers(turns: Sequence[UserTurn]) -> Iterator[Json]:
    for turn in turns:
        if turn.answer:
            yield {"source": "user", "message": turn.answer, "extra": {"speaker": "user"}}


def _model_calls(trace: Trace) -> list[Json]:
    return [
        {"role": call.role, "model": call.model}
        | _without_empty(step=call.step, error=call.error, **_metrics(call.usage))
        for call in trace.model_calls
    ]


def _written_steps(spec: RunSpec, trace: Trace) -> Iterator[Json]:
    assert trace.ending
    opening = trace.sent(1) if trace.steps else []
    for message in opening or [Message(role="user", content=spec.task.description)]:
        source = {"system": "system", "assistant": "agent"}.get(message.role, "user")
        copied = {"is_copied_context": True} if source == "agent" else {}
        yield {"source": source, "message": message.content, **copied}
    sent = "\n".join(message.content for message in opening)
    yield from _answers([turn for turn in trace.ending.opening_turns if turn.answer not in sent])
    for step in trace.steps:
        calls, results = [], []
        for index, call in enumerate(step.calls):
            # Some servers give every call of a reply the same id, or none.
            unique = call.id and [other.id for other in step.calls].count(call.id) == 1
            call_id = call.id if unique else f"call_{step.number}_{index}"
            calls.append(
                {"tool_call_id": call_id, "function_name": call.tool, "arguments": call.args}
                | _without_empty(extra=_without_empty(invalid=call.invalid))
            )
            if call.result:
                status = call.result.model_dump(exclude={"data"}, exclude_defaults=True)
                extra = status | _without_empty(seconds=call.seconds or None)
                results.append({"source_call_id": call_id, "content": call.shown, "extra": extra})
            elif call.shown:
                results.append({"source_call_id": call_id, "content": call.shown})
        reply = step.reply
        yield {"source": "agent", "message": reply.message.content} | _without_empty(
            reasoning_content=reply.reasoning,
            tool_calls=calls,
            observation=_without_empty(results=results),
            metrics=_metrics(reply.usage),
            extra=_without_empty(
                step=step.number,
                role="agent",
                user_turns=[turn.model_dump() for turn in step.user_turns],
                finish=reply.finish,
                seconds=reply.seconds or None,
                unreadable=_plain(step.unreadable),
                calls_as_written=step.unreadable and [call.model_dump() for call in reply.message.calls],
                interventions=_plain(step.interventions),
                dropped_steps=step.dropped or None,
                summary=step.summary,
            ),
        )
        yield from _answers(step.user_turns)
        if step.note:
            yield {"source": "system", "message": step.note, "extra": {"speaker": "scaffold"}}


def as_atif(experiment: str, run: RunResult, spec: RunSpec, trace: Trace) -> bytes:
    assert run.score and trace.ending
    steps = [{"step_id": number, **step} for number, step in enumerate(_written_steps(spec, trace), 1)]
    tools = [{"type": "function", "function": tool.model_dump()} for tool in trace.ending.tools]
    trajectory = {
        "schema_version": SCHEMA_VERSION,
        "session_id": run.id,
        "agent": {
            "name": run.scaffold,
            "version": version("rigsplit") if spec.scaffold.kind == "loop" else "unknown",
            "model_name": spec.model.model,
            **_without_empty(tool_definitions=tools),
        },
        "steps": steps,
        "final_metrics": _metrics(trace.ending.usage, "total_") | {"total_steps": len(steps)},
        "extra": {
            "experiment": experiment,
            "task": run.task,
            "model": run.model,
            "repeat": run.repeat,
            "simulated": spec.model.simulated,
            "imported": not spec.task.runnable,
            **{name: _plain(getattr(run.score, name)) for name in _OUTCOME},
            **_without_empty(
                model_calls=_model_calls(trace),
                opening_turns=[turn.model_dump() for turn in trace.ending.opening_turns],
            ),
        },
    }
    return to_json(trajectory, indent=2, inf_nan_mode="null") + b"\n"
