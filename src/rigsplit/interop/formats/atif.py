"""Reads the Agent Trajectory Interchange Format."""

from pathlib import Path
from typing import get_args

from pydantic_core import to_json

from rigsplit.core.errors import InputError, Problem
from rigsplit.core.messages import Message, Reply, ToolCall, ToolSpec, Usage
from rigsplit.core.trace import Call, Invalid, Step, ToolResult, UserTurn
from rigsplit.interop.chat_messages import Json, read_tools
from rigsplit.interop.formats.base import Format, Source, logged_trial
from rigsplit.interop.trials import (
    BadField,
    Transcript,
    Trial,
    checked,
    read_json,
    reading_as,
    result_of,
    text_of,
    with_result,
)


class Atif(Format):
    name = "an ATIF trajectory"

    def claims_record(self, record: Json) -> bool:
        return str(record.get("schema_version")).startswith("ATIF") or (
            isinstance(record.get("steps"), list)
            and isinstance(record.get("agent"), dict)
            and "version" in record["agent"]
        )

    def read_record(self, record: Json, line: int) -> list[Trial]:
        return [self.logged(_trial(record, self.source), line)]


def _trial(trajectory: Json, source: Source) -> Trial:
    """Read a trajectory that stands alone. Any outcome is in its `extra`, since ATIF has no field for one."""
    agent, extra, transcript = trajectory["agent"], trajectory.get("extra") or {}, Transcript()
    for step in trajectory["steps"]:
        _read_step(step, transcript, has_user="experiment" not in extra)
    models = [agent.get("model_name"), *(step.get("model_name") for step in trajectory["steps"])]
    fields = {
        "id": trajectory.get("session_id") or trajectory.get("trajectory_id"),
        "model": next(filter(None, models), None),
        "scaffold": agent["name"],
        "settings": agent.get("extra"),
    }
    trial = logged_trial("ATIF", source, fields | extra, transcript.opening, transcript.steps())
    if totals := trajectory.get("final_metrics"):
        usage = _usage({name.removeprefix("total_"): value for name, value in totals.items()})
        trial = trial.but(usage=usage if usage.tokens else trial.usage)
    return trial.but(
        tools=read_tools(agent.get("tool_definitions")),
        opening_turns=tuple(UserTurn(**turn) for turn in extra.get("opening_turns") or []),
    )


def read_files(files: list[Path], has_user: bool = False) -> tuple[tuple[Step, ...], tuple[ToolSpec, ...]]:
    """Return the steps of these trajectories and their continuations, and the first one's tools."""
    tools: tuple[ToolSpec, ...] = ()
    transcript, seen, queue = Transcript(), set(), list(files)
    while queue:
        file = queue.pop(0)
        if file in seen or file.is_symlink() or (trajectory := read_json(file)) is None:
            if file not in files:
                raise InputError(Problem("this part of the trajectory is missing or comes twice", str(file)))
            continue
        seen.add(file)
        with reading_as(Atif.name, file):
            if file == files[0]:
                tools = read_tools((trajectory.get("agent") or {}).get("tool_definitions"))
            for step in trajectory["steps"]:
                _read_step(step, transcript, has_user)
            if following := trajectory.get("continued_trajectory_ref"):
                queue.insert(0, file.with_name(Path(following).name))
    with reading_as(Atif.name, files[0]):
        return transcript.steps(), tools


def _read_step(step: Json, transcript: Transcript, has_user: bool) -> None:
    """If the run `has_user`, a `user` step after a reply with no call is a person's. Otherwise it is a note."""
    extra = step.get("extra") or {}
    # Under the speaker `user`, our own export repeats what the step before it states.
    if step.get("is_copied_context") or extra.get("speaker") == "user":
        return
    text, results = text_of(step["message"]), list((step.get("observation") or {}).get("results") or [])
    asked, calls = step.get("tool_calls") or [], []
    source = _source(step)
    by_model = source == "agent" and step.get("llm_call_count") != 0
    for one in asked if by_model else ():
        call = Call(id=one["tool_call_id"], tool=one["function_name"], args=one["arguments"])
        if (invalid := (one.get("extra") or {}).get("invalid")) in get_args(Invalid):
            call = call.but(invalid=invalid)
        owners = (call.id, None) if len(asked) == 1 else (call.id,)
        if own := [result for result in results if result.get("source_call_id") in owners]:
            results = [result for result in results if result not in own]
            shown = "\n".join(text_of(result.get("content")) for result in own)
            # Harbor marks a failure on the step, which then says nothing of which of several calls it was.
            marks = {"is_error": extra.get("tool_result_is_error")} if len(asked) == 1 else {}
            call = with_result(call, shown, result_of(shown, marks | (own[-1].get("extra") or {})))
        elif any(result.get("source_call_id") is None for result in results):
            # Several calls share one output. It is stored as the step's note.
            call = with_result(call, "", ToolResult(success=True))
        calls.append(call)
    if by_model:
        usage = _usage(step.get("metrics") or {})
        written = tuple(ToolCall(id=c.id, name=c.tool, arguments=to_json(c.args).decode()) for c in calls)
        said = Message(role="assistant", content=text, calls=written)
        transcript.reply(
            Reply(message=said, reasoning=step.get("reasoning_content") or "", usage=usage),
            calls,
            **_stated(extra),
        )
    elif has_user and source == "user" and transcript.awaits_user:
        transcript.user(text)
    else:
        transcript.context(Message(role="system" if source == "system" else "user", content=text))
    for result in results:
        transcript.context(Message(role="user", content=text_of(result.get("content"))))


def _source(step: Json) -> str:
    """A step with a mistyped source must not pass for a note, since its calls would be lost."""
    source: str = step["source"].strip().lower()
    if source not in ("system", "user", "agent"):
        raise BadField("a step's source is not system, user or agent")
    return source


def _usage(metrics: Json) -> Usage:
    usage = Usage(
        input=metrics.get("prompt_tokens") or 0,
        output=metrics.get("completion_tokens") or 0,
        cached=metrics.get("cached_tokens") or 0,
        cost_usd=metrics.get("cost_usd"),
    )
    return checked(usage)


def _stated(extra: Json) -> Json:
    """Return the fields of a step that our own export states."""
    if extra.get("role") != "agent" and "finish" not in extra:
        return {}
    return {name: extra[name] for name in ("user_turns", "unreadable") if name in extra}
