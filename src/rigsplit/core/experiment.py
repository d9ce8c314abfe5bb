"""An experiment as resolved from its config."""

from typing import Literal

from pydantic import Field, JsonValue, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from rigsplit.core.files import File
from rigsplit.core.frozen import Frozen
from rigsplit.core.phrase import Phrase
from rigsplit.core.task import Task


class Price(Frozen):
    """Dollars per million tokens. Cache prices default to `input`."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None
    cache_write_1h: NonNegativeFloat | None = None  # It has no default, since it is dearer than any of these.


class ModelSpec(Frozen):
    name: str  # the label
    model: str  # the id that is sent
    api: str = "openai"
    base_url: str | None = None
    api_key_env: str | None = None
    headers: dict[str, str] = Field(default={})  # as written: a ${VARIABLE} is read only for sending
    temperature: float | None = 0.0
    temperature_is_set: bool = False  # The user wrote a 0, so it is not dropped if the model refuses it.
    stream: bool | None = None  # None: the API's default
    max_tokens: PositiveInt | None = None
    extra_body: dict[str, JsonValue] = Field(default={})
    price: Price | None = None
    concurrency: PositiveInt | None = None
    request_timeout_seconds: PositiveFloat = 600
    retries: NonNegativeInt = 8

    @property
    def simulated(self) -> bool:
        return self.api == "simulated"

    def identity(self) -> str:
        """A hash of what shapes replies."""
        transport = ("api_key_env", "concurrency", "request_timeout_seconds", "retries")
        return self.digest("name", "price", "temperature_is_set", *transport)


class Scaffold(Frozen):
    name: str
    protocol: Literal["native", "text"] = "native"
    system_prompt: str | None = None
    stop_when_solved: bool = False
    modules: dict[str, dict[str, JsonValue]] = Field(default={})  # those that are on, with all their settings
    texts: dict[str, str] = Field(default={})  # pieces of the built-in wording that it replaces, by name
    # These three apply to an outside agent too.
    instructions: str = ""  # added to the end of the system prompt
    tool_descriptions: dict[str, str] = Field(default={})  # by the tool's name
    files: dict[str, File] = Field(default={})  # by path in the workspace; put there after setup
    # An outside agent has these instead of a protocol, a prompt and modules.
    command: str | None = None
    mounts: dict[str, str] = Field(default={})  # absolute host path → path inside, read-only
    env: dict[str, str] = Field(default={})
    auxiliary_models: tuple[ModelSpec | str, ...] = ()  # an id alone is served by the cell's endpoint
    failure_pattern: str | None = None  # a regex that is found in the results of its tools when they fail
    agent: str | None = None  # the coding agent for which the command, mounts and variables were made
    agent_version: str = ""  # that of the installed copy, where its files say

    imported_from: str | None = None  # the harness or format that its runs came from

    @property
    def kind(self) -> Literal["loop", "outside", "imported"]:
        """Who acts: the built-in loop, a program in the sandbox, or an agent that ran somewhere else."""
        if self.imported_from:
            return "imported"
        return "outside" if self.command or self.agent else "loop"

    def auxiliaries(self, model: ModelSpec) -> list[ModelSpec]:
        """Its auxiliary models in a cell with that model."""
        unshaped = model.but(price=None, extra_body={}, max_tokens=None)
        return [
            unshaped.but(name=one, model=one) if isinstance(one, str) else one
            for one in self.auxiliary_models
        ]


class RunLimits(Frozen):
    tokens: NonNegativeInt | None = None
    cost_usd: NonNegativeFloat | None = None
    time_multiplier: PositiveFloat = 1


class Skip(Frozen):
    """A task that was asked for and is left out."""

    task: str
    reason: Phrase
    broken: bool = False  # its files or its image are at fault; otherwise it needs what we do not support

    @property
    def warning(self) -> Phrase:
        return Phrase("task_skipped", task=self.task, reason=self.reason)


class Experiment(Frozen):
    name: str
    tasks: tuple[Task, ...]
    models: tuple[ModelSpec, ...]
    scaffolds: tuple[Scaffold, ...]
    repeats: PositiveInt = 1
    concurrency: PositiveInt = 8
    sandbox: str = "auto"
    seed: int = 0
    max_cost_usd: NonNegativeFloat | None = None
    run_limits: RunLimits = RunLimits()
    false_success_below: float = Field(default=0.5, ge=0, le=1)
    judge: ModelSpec | None = None
    user: ModelSpec | None = None  # plays the user in conversation tasks
    advisor: ModelSpec | None = None  # reads traces and proposes edits, for `explain` and `improve`
    allow_sampling: bool = False
    allow_outside: bool = False  # a solution or a replay may call host tools, URLs and forwarded services
    ablation_of: str | None = None  # the whole scaffold, of which the others each lack one module
    source: str = ""  # the config file
    check_inputs: dict[str, str] = Field(
        default={}
    )  # by task: a hash of the mounted files that its scripts name
    skipped: tuple[Skip, ...] = ()
    notes: tuple[Phrase, ...] = ()  # on what was ignored in the tasks' files

    @property
    def every_model(self) -> list[ModelSpec]:
        """The models of the cells, and all others that making and scoring their runs may call."""
        auxiliaries = [
            one for scaffold in self.scaffolds for model in self.models for one in scaffold.auxiliaries(model)
        ]
        return [*self.models, *auxiliaries, *filter(None, [self.judge, self.user])]

    @property
    def task_warnings(self) -> list[Phrase]:
        return [*(skip.warning for skip in self.skipped), *self.notes]
