"""One run as a value."""

from rigsplit.core.experiment import ModelSpec, RunLimits, Scaffold
from rigsplit.core.frozen import Frozen
from rigsplit.core.recording import Recording
from rigsplit.core.task import Action, Task
from rigsplit.core.trace import Untouched


class RunSpec(Frozen):
    """All that one run needs, here or on another machine."""

    task: Task
    model: ModelSpec
    scaffold: Scaffold
    user: ModelSpec | None = None  # plays the user, if the task has instructions for one
    repeat: int = 0
    seed: int = 0
    sandbox: str = "auto"
    limits: RunLimits = RunLimits()
    solution: tuple[Action, ...] = ()  # what a simulated model follows
    wrong_solution: tuple[Action, ...] = ()  # and what it follows when it falls into the trap
    recording: Recording = Recording()  # what is done again before the run goes on
    untouched: Untouched | None = None  # what an earlier try of the task with no agent showed
    perturbation: str = ""  # a harmless line for the system prompt, which tells forks apart

    key_variables: tuple[str, ...] = ()  # those that hold the keys of the experiment's other models

    @property
    def models(self) -> list[ModelSpec]:
        """Every model that the run may call."""
        return [self.model, *self.scaffold.auxiliaries(self.model), *filter(None, [self.user])]

    @property
    def seconds(self) -> float:
        return self.task.timeout_seconds * self.limits.time_multiplier
