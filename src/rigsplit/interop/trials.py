"""One shape for a run by another harness, whatever its format."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import Field

from rigsplit.core.errors import StopReason
from rigsplit.core.frozen import Frozen
from rigsplit.core.messages import Message, ToolSpec, Usage
from rigsplit.core.phrase import NOTHING, Phrase
from rigsplit.core.trace import Step, UserTurn
from rigsplit.util.spool import Spool

Warn = Callable[[str], None]
UNKNOWN = "unknown"  # the name of a model or agent that a log does not name


class Variant(Frozen):
    name: str
    settings: dict[str, Any] = Field(default={})  # may hold API keys, so it is never stored


class _Bulk(Frozen):
    opening: tuple[Message, ...] = ()
    steps: tuple[Step, ...] = ()
    tools: tuple[ToolSpec, ...] = ()
    grader_output: str = ""


class Trial(Frozen):
    """One run by another harness. If several have the same `identity`, only the latest is imported."""

    harness: str
    id: str
    file: str
    line: int | None = None  # in a log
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
    bulk: Any = None  # the bytes of its `_Bulk`, while that is put aside

    @property
    def identity(self) -> tuple[str, ...]:
        return self.id, self.task, self.model.name, self.agent.name

    def put_aside(self, spool: Spool) -> "Trial":
        """Return the trial without its bulky fields, so that a whole log's trials fit in memory."""
        bulk = _Bulk.model_construct(**{name: getattr(self, name) for name in _Bulk.model_fields})
        return self.but(
            **dict(_Bulk()), bulk=spool.keep(bulk.model_dump_json(exclude_defaults=True).encode())
        )

    def whole(self) -> "Trial":
        return self.but(**dict(_Bulk.model_validate_json(bytes(self.bulk))), bulk=None)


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
