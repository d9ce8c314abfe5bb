"""The slots of the loop, and what a module may know of its run."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from rigsplit.core.experiment import Scaffold
from rigsplit.core.frozen import Frozen
from rigsplit.core.messages import Message, Reply, ToolSpec
from rigsplit.core.phrase import Phrase
from rigsplit.core.trace import Call, Intervention, Step
from rigsplit.parsing.exact import Reading


@dataclass
class RunState:
    """What modules know. It has no check, checkpoint or solution, so that no module can leak them."""

    goal: str  # in a conversation, all that the user has said so far
    max_turns: int
    scaffold: Scaffold
    tools: tuple[ToolSpec, ...]
    ask: Callable[[Sequence[Message]], Awaitable[Reply]]  # a model call that costs tokens but is no turn
    steps: list[Step] = field(default_factory=list)
    interventions: list[Intervention] = field(default_factory=list)  # of the step under way
    conversation: bool = False  # whether a user answers the replies that have no call


@dataclass(frozen=True)
class Window:
    """Which steps a request leaves out, and what stands for them."""

    dropped: int = 0
    summary: str | None = None


class Module:
    """A module derives its state from `run.steps`, so that a fork can switch it on in the middle of a run."""

    class Settings(Frozen):
        pass

    def __init__(self, name: str, settings: dict[str, Any], run: RunState) -> None:
        self.name, self.run = name, run
        self.settings: Any = self.Settings.model_validate(settings)

    def intervene(self, detail: Phrase | str) -> None:
        """Record in the trace that the module changed something."""
        self.run.interventions.append(Intervention(module=self.name, detail=Phrase.of(detail)))

    async def choose_window(self, window: Window, overflowed: bool) -> Window:
        """Choose which steps to send. This is asked before each request, and again if it was too long."""
        return window

    def read(self, reply: Reply, reading: Reading) -> Reading:
        return reading

    def refuse(self, call: Call) -> str | None:
        """Return the reason why the call may not be made, or None to allow it."""
        return None

    def limit(self, seconds: float) -> float:
        """Return how many seconds the next call may take."""
        return seconds

    def show(self, call: Call, view: dict[str, Any]) -> dict[str, Any]:
        """Change a result (`data`, `error` and any further keys) before the model sees it."""
        return view

    def remind(self, step: Step) -> str | None:
        """Return what to tell the model after the step's results, if anything."""
        return None
