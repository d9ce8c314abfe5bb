"""The harness's limits on a run, which no scaffold can switch off: turns, time, money and loops."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

from rigsplit.core.changes import FileChange, bounded_files
from rigsplit.core.errors import ModelUnusable, Stop
from rigsplit.core.messages import Message, Reply, ToolSpec, Usage
from rigsplit.core.recording import Playback, RecordedAnswer
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.trace import AGENT_ROLES, Call, Event, ModelCall, Role, Step
from rigsplit.models.base import Model
from rigsplit.models.conversation import Json

_SHORTEST_REQUEST = 30  # seconds
_SLOW_CALL = 1  # seconds


# Returns what has changed in files since it was last asked. It is given the calls since then, if they are known.
FileLook = Callable[[Sequence[Call] | None], Awaitable[tuple[FileChange, ...] | None]]


async def _no_look(calls: Sequence[Call] | None) -> None:
    return None


class Meter:
    def __init__(
        self,
        spec: RunSpec,
        emit: Callable[[Event], None],
        look_at_files: FileLook = _no_look,
        lost_seconds: Callable[[], float] = lambda: 0,
    ) -> None:
        self._spec, self._emit = spec, emit
        self.steps: list[Step] = []
        self.usage = Usage()
        self.seconds = 0.0  # The agent's replies and calls count. Waiting for a provider does not.
        self.lost_seconds = lost_seconds  # how long the sandbox has waited for a core
        self.look_at_files = look_at_files
        self.playback = Playback(spec.recorded)
        self.new_answers: list[RecordedAnswer] = []  # those that did not come from `playback`

    @property
    def seconds_left(self) -> float:
        return self._spec.seconds - self.seconds

    @property
    def request_seconds(self) -> float:
        # This is more than the time left, or a silent provider would be scored as a slow agent.
        return max(self._spec.seconds, _SHORTEST_REQUEST)

    async def ask(
        self, role: Role, model: Model, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()
    ) -> Reply:
        """Call the model, and record the call."""
        if recorded := self.playback.take(role, model.spec.name):
            self.count(role, recorded.given())
            return recorded.given()
        try:
            reply = await model.complete(messages, tools, self.request_seconds)
        except (Stop, ModelUnusable) as error:
            self.record_failure(role, model.spec.name, messages, error)
            raise
        self.record_reply(role, model.spec.name, messages, reply)
        return reply

    def count(self, role: Role, reply: Reply) -> None:
        """Count a reply toward the run's limits."""
        if role in AGENT_ROLES:
            self.usage += reply.usage
            self.seconds += reply.seconds

    def record_reply(
        self, role: Role, model: str, messages: Sequence[Message], reply: Reply, response: Json | None = None
    ) -> None:
        self.count(role, reply)
        self.new_answers.append(RecordedAnswer(role=role, model=model, reply=reply, response=response))
        call = ModelCall(role=role, model=model, step=self._step_of(role), usage=reply.usage)
        self._emit(call if call.is_turn else call.but(messages=tuple(messages), reply=reply))

    def record_failure(self, role: Role, model: str, messages: Sequence[Message], error: Exception) -> None:
        if isinstance(error, Stop):
            self.new_answers.append(RecordedAnswer(role=role, model=model, stop=(error.reason, error.detail)))
        step = self._step_of(role)
        self._emit(ModelCall(role=role, model=model, step=step, messages=tuple(messages), error=str(error)))

    def _step_of(self, role: Role) -> int:
        """An outside agent's step is already recorded when the user answers it, and the loop's is not."""
        if role == "user" and self._spec.scaffold.kind != "loop":
            return max(1, len(self.steps))
        return len(self.steps) + 1

    def record(self, step: Step) -> None:
        self.steps.append(step)
        self._emit(step)

    @contextmanager
    def waiting_in(self, step: Step) -> Iterator[None]:
        """If the wait is long, report the unfinished step, so that a viewer can show what the run waits for."""
        timer = asyncio.get_running_loop().call_later(_SLOW_CALL, self._emit, step)
        try:
            yield
        finally:
            timer.cancel()

    async def record_with_files(self, step: Step) -> None:
        """Record a step whose calls have just been made."""
        self.record(step.but(file_changes=await self.look_at_files(step.calls)))

    async def note_file_changes(self) -> None:
        """Add what has changed since the last look to the latest step."""
        changes = await self.look_at_files(None)
        if changes is None or not self.steps:
            return
        step = self.steps[-1]
        if changes or step.file_changes is None:
            self.steps.pop()
            self.record(step.but(file_changes=bounded_files([*(step.file_changes or ()), *changes])))

    def check_time(self) -> None:
        if self.seconds_left <= 1e-6:
            raise Stop("timeout", f"the run's {self._spec.seconds:g} s were used up")

    def stop_at_last_goodbye(self) -> None:
        """A polite goodbye must not turn a finished conversation into one that was cut off."""
        out_of_turns = len(self.steps) >= self._spec.task.max_turns
        if out_of_turns and any(turn.ended for turn in self.steps[-1].user_turns):
            raise Stop("done", "the user left, and the agent had no turn left to answer")

    def before_turn(self) -> None:
        self.check_time()
        if len(self.steps) >= self._spec.task.max_turns:
            raise Stop("max_turns", f"all {self._spec.task.max_turns} turns were used")
        self.check_budget()

    def check_budget(self) -> None:
        limits = self._spec.limits
        if limits.tokens is not None and self.usage.tokens >= limits.tokens:
            raise Stop("budget", f"the run's {limits.tokens:,} tokens were used up")
        if limits.cost_usd is not None and self.usage.known_cost_usd >= limits.cost_usd:
            raise Stop("budget", f"the run's ${limits.cost_usd:g} were used up")

    def break_loops(self) -> None:
        task = self._spec.task
        length = max(2, task.loop_limit)
        recent = self.steps[-length:]
        if not task.loop_limit or len(recent) < length:
            return
        if not all(step.calls or step.user_turns for step in recent):
            return
        with_results = task.loop_match == "calls_and_results"
        shapes = {
            (
                tuple((call.signature, call.fingerprint if with_results else "") for call in step.calls),
                # The same words are no loop while the user says something new each time.
                step.user_turns,
            )
            for step in recent
        }
        if len(shapes) == 1:
            raise Stop("loop_detected", f"{task.loop_limit} identical steps in a row")
