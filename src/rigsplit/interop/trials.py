"""What the readers of other harnesses' results share: one shape for a trial, and careful reading."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from rigsplit.core.conversation import spoken, user_turn
from rigsplit.core.errors import InputError, Problem, StopReason
from rigsplit.core.frozen import Frozen, digest
from rigsplit.core.messages import Message, Reply, ToolSpec, Usage
from rigsplit.core.phrase import NOTHING, Phrase
from rigsplit.core.text import brief
from rigsplit.core.trace import Call, MessageLog, Step, ToolResult, UserTurn
from rigsplit.tools.foreign import looks_failed

Warn = Callable[[str], None]
MAX_BYTES = 1 << 30  # of one JSON document
_ERROR_MARKS = ("is_error", "isError", "tool_result_is_error")
UNKNOWN = "unknown"  # the name of a model or agent that a log does not name


class Variant(Frozen):
    name: str
    settings: dict[str, Any] = Field(default={})  # may hold API keys, so it is never stored


class Trial(Frozen):
    """One run by another harness. If several have the same `identity`, only the latest is imported."""

    harness: str
    id: str
    file: str
    line: int | None = None  # in a file of records
    time: str = ""
    order: int = 0  # among the repeats of its task
    task: str
    group: str  # the tasks of one group have the same reward names
    version: str = ""  # a hash of the task; empty if unknown
    graders: dict[str, str] = Field(default={})  # a hash of each scorer's options
    description: str = ""
    opening: tuple[Message, ...] = ()  # in a log: the messages before the first reply
    reference: dict[str, Any] = Field(default={})  # more fields of its Task, such as the solution
    model: Variant
    agent: Variant
    conditions: dict[str, Any] = Field(default={})  # budgets and the like, which may depend on the task
    config: Any = None  # searched for keys to redact
    stop_reason: StopReason | None = None  # None: it did not run to its end
    detail: Phrase = NOTHING
    rewards: dict[str, Any] = Field(default={})
    grader_output: str = ""
    usage: Usage = Usage(cost_usd=None)
    seconds: float = 0
    steps: tuple[Step, ...] = ()
    tools: tuple[ToolSpec, ...] = ()
    opening_turns: tuple[UserTurn, ...] = ()
    notices: tuple[Phrase, ...] = ()
    simulated: bool = False
    has_content: bool = True  # False for spans that were written without messages and arguments

    @property
    def identity(self) -> tuple[str, ...]:
        return self.id, self.task, self.model.name, self.agent.name


class BadField(ValueError):
    """Its message says what is wrong with a field of a record, and quotes no value."""


@contextmanager
def reading_as(what: str, file: Path) -> Iterator[None]:
    """Turn an error while reading another program's file into an InputError.

    The message quotes no value, because a value may be an API key.
    """
    try:
        yield
    except json.JSONDecodeError as error:
        problem = Problem(f"not valid JSON: {error.msg}", str(file), error.lineno, "copy it again, whole")
        raise InputError(problem) from None
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError) as error:
        cause = "a field has an unexpected type or value"
        if isinstance(error, BadField):
            cause = str(error)
        elif isinstance(error, KeyError):
            cause = f"it lacks {brief(str(error), 40)}"
        elif isinstance(error, UnicodeError):
            cause = "it is not UTF-8 text"
        elif isinstance(error, RecursionError):
            cause = "it is nested too deeply"
        elif isinstance(error, ValidationError):
            cause = brief(" ".join(map(str, [*error.errors()[0]["loc"], error.errors()[0]["msg"]])))
        raise InputError(Problem(f"cannot be read as {what}: {cause}", str(file))) from None


def check_size(size: int, file: Path) -> None:
    if size > MAX_BYTES:
        raise InputError(Problem(f"holds {size:,} bytes of JSON in one piece; the limit is 1 GB", str(file)))


def checked(usage: Usage) -> Usage:
    """Return the usage, or raise ValueError if it has a count that no model call can have."""
    if not all(0 <= count < 10**12 for count in (usage.input, usage.output, usage.cached, usage.cache_write)):
        raise ValueError
    return usage


def parse_json(data: bytes) -> Any:
    value = json.loads(data)
    if re.search(rb"\\u[dD][89a-fA-F]", data):  # cut output may end in half an emoji, which cannot be stored
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value


def read_json(file: Path) -> Any:
    """Return the file's JSON value, or None if the file is missing or empty."""
    if not file.is_file():
        return None
    check_size(file.stat().st_size, file)
    with reading_as("JSON", file):
        return parse_json(data) if (data := file.read_bytes()).strip() else None


def split_settings(
    settings: Mapping[str, Any], names: tuple[str, ...]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the entries that have one of these names, and then all the other entries."""
    named = {key: value for key, value in settings.items() if key in names}
    return named, {key: value for key, value in settings.items() if key not in names}


def list_names(names: set[str]) -> str:
    """Join the first few names for a message."""
    shown = ", ".join(sorted(names)[:8])
    return f"{shown}, …" if len(names) > 8 else shown


def text_of(content: str | list[dict[str, Any]] | None) -> str:
    """A message's text, with a mark for each image or the like."""
    if not isinstance(content, list):
        return content or ""
    parts = [part for part in content if part["type"] != "reasoning"]
    return "\n".join(part["text"] if part["type"] == "text" else f"[{part['type']}]" for part in parts)


def result_of(shown: str, marks: Mapping[str, Any]) -> ToolResult:
    """Return a call's result. Its text says whether it failed only where the log has no mark for that."""
    code = marks.get("exit_code") if isinstance(marks.get("exit_code"), int) else None
    failures = [marks[name] for name in _ERROR_MARKS if isinstance(marks.get(name), bool)]
    if isinstance(marks.get("success"), bool):
        failures.append(not marks["success"])
    elif code is not None:
        failures.append(code != 0)
    if marks.get("status") in ("error", "success"):
        failures.append(marks["status"] == "error")
    return ToolResult(
        success=not (any(failures) if failures else looks_failed(shown)),
        exit_code=code,
        timed_out=marks.get("timed_out") is True,
        blocked=marks.get("blocked") is True,
    )


def with_result(call: Call, shown: str, result: ToolResult) -> Call:
    return call.but(result=result, shown=shown, fingerprint=digest(shown)[:12])


class Transcript:
    """Builds steps from a list of messages.

    Such a list does not show what each request held, so only the first request is recorded.
    """

    def __init__(self) -> None:
        self.opening: list[Message] = []
        self._steps: list[Step] = []
        self._user_spoke = False

    def context(self, message: Message) -> None:
        """Add a message that the model received. Results of calls are not added here."""
        if not self._steps:
            self.opening.append(message)
        elif message.content:
            last = self._steps[-1]
            self._steps[-1] = last.but(note="\n\n".join(filter(None, [last.note, message.content])))

    def user(self, text: str) -> None:
        """Add what a person said."""
        if not self._steps:
            self.opening.append(Message(role="user", content=text))
            return
        last = self._steps[-1]
        self._user_spoke = True
        if last.user_turns:  # The person wrote twice in a row.
            turn = user_turn(last.user_turns[-1].told, f"{last.user_turns[-1].answer}\n\n{text}")
        else:
            turn = user_turn("" if last.calls else spoken(last.reply.message.content), text)
        self._steps[-1] = last.but(user_turns=(turn,))

    @property
    def awaits_user(self) -> bool:
        return not (self._steps and self._steps[-1].calls)

    def reply(self, reply: Reply, calls: list[Call], **fields: Any) -> None:
        """Add a step, with any more `fields` of it that the log states."""
        request = MessageLog().record([] if self._steps else self.opening)
        self._steps.append(
            Step(number=len(self._steps) + 1, request=request, reply=reply, calls=tuple(calls), **fields)
        )

    def steps(self) -> tuple[Step, ...]:
        steps = map(_told_user, self._steps) if self._user_spoke else self._steps
        # The round trip refuses now what the database could not give back later, such as very deep nesting.
        return tuple(Step.model_validate_json(step.model_dump_json()) for step in steps)


def _told_user(step: Step) -> Step:
    """In a conversation, a reply with no call went to the user even if no answer came."""
    told = spoken(step.reply.message.content)
    return step if step.calls or step.user_turns or not told else step.but(user_turns=(UserTurn(told=told),))
