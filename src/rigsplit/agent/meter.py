"""The harness's limits on a run, which no scaffold can switch off: turns, time, money and loops."""

from collections.abc import Callable

from rigsplit.core.errors import Stop
from rigsplit.core.experiment import RunSpec
from rigsplit.core.messages import Usage
from rigsplit.core.trace import Event, Step

_SHORTEST_REQUEST = 30  # seconds


class Meter:
    def __init__(self, spec: RunSpec, emit: Callable[[Event], None]) -> None:
        self._spec, self._emit = spec, emit
        self.steps: list[Step] = []
        self.usage = Usage()
        self.seconds = 0.0  # only the agent's own: replies and calls, but no waiting for a provider

    @property
    def seconds_left(self) -> float:
        return self._spec.seconds - self.seconds

    @property
    def request_seconds(self) -> float:
        # Not the time that is left: cutting a request short would score a silent provider as a slow agent.
        return max(self._spec.seconds, _SHORTEST_REQUEST)

    def spend(self, usage: Usage, seconds: float = 0) -> None:
        self.usage += usage
        self.seconds += seconds
        self._emit(usage)

    def record(self, step: Step) -> None:
        self.steps.append(step)
        self._emit(step)

    def check_time(self) -> None:
        if self.seconds_left <= 1e-6:
            raise Stop("timeout", f"the run's {self._spec.seconds:g} s were used up")

    def before_turn(self) -> None:
        limits = self._spec.limits
        self.check_time()
        if len(self.steps) >= self._spec.task.max_turns:
            raise Stop("max_turns", f"all {self._spec.task.max_turns} turns were used")
        if limits.tokens is not None and self.usage.tokens >= limits.tokens:
            raise Stop("budget", f"the run's {limits.tokens:,} tokens were used up")
        if limits.cost_usd is not None and (self.usage.cost_usd or 0) >= limits.cost_usd:
            raise Stop("budget", f"the run's ${limits.cost_usd:g} were used up")

    def break_loops(self) -> None:
        task = self._spec.task
        recent = self.steps[-max(2, task.loop_limit) :]
        if (
            not task.loop_limit
            or len(recent) < max(2, task.loop_limit)
            or not all(step.calls for step in recent)
        ):
            return
        with_results = task.loop_match == "calls_and_results"
        shapes = {
            tuple((call.signature, with_results and call.fingerprint) for call in step.calls)
            for step in recent
        }
        if len(shapes) == 1:
            raise Stop("loop_detected", f"{task.loop_limit} identical steps in a row")
