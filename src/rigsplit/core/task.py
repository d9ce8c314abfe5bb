"""A task, by content: nothing here needs the files that it was read from, except mounts."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, JsonValue, PositiveFloat, PositiveInt
from pydantic_core import to_json

from rigsplit.core.changes import diff
from rigsplit.core.files import Data, File
from rigsplit.core.frozen import Frozen
from rigsplit.core.interpreter import Interpreter, interpreter_of
from rigsplit.core.matching import covers
from rigsplit.core.messages import Message
from rigsplit.core.recorded_tool import RecordedTool
from rigsplit.core.service import Service, Verifier
from rigsplit.core.tool_source import ToolSource

WORKSPACE = "/workspace"
DRAFT_TAG = "unconfirmed"  # on a task whose checkpoints were drafted from a run, until a person removes it


class Limits(Frozen):
    memory_mb: PositiveInt = 2048
    disk_mb: PositiveInt = 1024
    processes: PositiveInt = 256


class Environment(Frozen):
    python: tuple[str, ...] = ()  # lines of a requirements file
    mounts: dict[str, str] = Field(default={})  # absolute host path → path inside, read-only
    env: dict[str, str] = Field(default={})
    secrets: tuple[str, ...] = ()  # names of host variables; values never enter a spec
    forward: tuple[str, ...] = ()  # HOST:PORT, which appears as 127.0.0.1:PORT inside
    network: bool = False
    bridge_only: bool = False  # nobody has allowed the task the host's own network
    limits: Limits = Limits()


class Script(Frozen):
    name: str
    text: str
    args: tuple[str, ...] = ()
    verifier: Verifier | None = None  # It runs among these tests, and their reward file decides.

    @property
    def interpreter(self) -> Interpreter:
        return interpreter_of(self.name, self.text)


class CallPattern(Frozen):
    tool: str
    args: dict[str, str] = Field(default={})  # argument → regex, searched for
    equals: dict[str, JsonValue] = Field(default={})  # argument → its value; null if it must be left out
    exact: bool = False  # in `equals`, the order of a list and further keys of a table count too
    any_exit: bool = (
        False  # a shell line that ran counts as a success: `cat notes; grep x log` did read the notes
    )

    def match(self, tool: str, args: Mapping[str, Any]) -> dict[str, str] | None:
        """The named groups of a matching call, or None."""
        if tool != self.tool or not self._has_values(args):
            return None
        groups: dict[str, str] = {}
        for name, regex in self.args.items():
            if name not in args:
                return None
            found = re.search(
                regex, args[name] if isinstance(args[name], str) else to_json(args[name]).decode()
            )
            if not found:
                return None
            groups |= {key: value for key, value in found.groupdict().items() if value is not None}
        return groups

    def _has_values(self, args: Mapping[str, Any]) -> bool:
        given = {name: args.get(name) for name in self.equals}
        return not diff(given, self.equals) if self.exact else covers(given, self.equals, in_order=False)

    def __str__(self) -> str:
        values = [f"{name} = {to_json(value).decode()}" for name, value in self.equals.items()]
        args = ", ".join([*values, *(f"{name} ~ /{regex}/" for name, regex in self.args.items())])
        return f"{self.tool}({args})" if args else self.tool


class Checkpoint(Frozen):
    step: str  # its label
    weight: float
    required: bool = False  # a run that misses it fails
    rule: str  # called, never, before, sequence, said, never_said, check, judge, or an installed rule
    patterns: tuple[CallPattern, ...] = ()
    script: Script | None = None  # for `check`
    value: JsonValue = None  # a regex, the judge's sentence, or what an installed rule was given
    code: str = ""  # a hash of an installed rule's code


class Fault(Frozen):
    """The first `times` matching calls, past the first `after`, are not made: they get `error` or `result`."""

    call: CallPattern
    times: PositiveInt = 1
    after: int = Field(default=0, ge=0)
    error: str | None = None
    result: JsonValue = None


class Action(Frozen):
    """One step of a solution: a call, or else words for the user."""

    tool: str = ""
    args: dict[str, JsonValue] = Field(default={})
    say: str = ""


class Solution(Frozen):
    """At most one of the three. With none, the right thing is to change nothing."""

    script: Script | None = None
    actions: tuple[Action, ...] = ()
    plan: Script | None = None  # runs after setup in a sandbox of its own, and prints one action a line


class User(Frozen):
    """The person whom the agent talks to. It has instructions or else a script, and the agent sees neither."""

    instructions: str = ""  # for the model that plays the user
    script: tuple[str, ...] = ()  # the user's answers, in order
    spare: int = 0  # This many of the last answers are given only while the work is open.


class Repo(Frozen):
    """A commit of a git repository, by content."""

    commit: str
    packs: tuple[Data, ...] = ()  # git's packs, oldest first; each may refer to objects of earlier ones
    shallow: tuple[str, ...] = ()  # the commits at which the history is cut off
    project: str = ""  # the name of its Python package on an index
    modules: tuple[str, ...] = ()  # the names by which that package is imported


class Task(Frozen):
    id: str
    description: str  # in a conversation, the user's first message
    context: str = ""  # standing rules, added to every scaffold's system prompt
    messages: tuple[Message, ...] = ()  # an earlier conversation, from which the run starts
    user: User | None = None
    tools: tuple[str, ...] = ("bash",)
    tool_sources: tuple[
        ToolSource, ...
    ] = ()  # from the config, never a task's file: they may run on the host
    recorded_tools: tuple[RecordedTool, ...] = ()  # their names are in `tools` too
    files: dict[str, File] = Field(default={})  # a relative path starts at the workspace
    repo: Repo | None = None  # checked out into the workspace, before `files` are put there
    hidden_files: dict[str, File] = Field(default={})  # only checks get them
    setup: Script | None = None
    setup_calls: tuple[Action, ...] = ()  # made after setup, to bring the state up to `messages`
    teardown: Script | None = None
    check: Script | None = None
    same_as_solution: bool = False  # files and tool state must end as they do after the solution
    passes_untouched: bool = False  # doing nothing is a right answer
    imported_from: str | None = None  # its runs were made elsewhere, so it cannot be run
    checkpoints: tuple[Checkpoint, ...] = ()
    max_turns: PositiveInt = 20
    timeout_seconds: PositiveFloat = 900
    script_timeout_seconds: PositiveFloat = 120  # for each of setup, check and teardown
    loop_limit: int = Field(default=3, ge=0)
    loop_match: Literal["calls", "calls_and_results"] = "calls_and_results"
    expected_turns: PositiveInt | None = None
    expected_tokens: PositiveInt | None = None
    protect: tuple[str, ...] = ()
    editable: tuple[str, ...] = ()  # globs of files that the check names and the agent may change
    undeclared_inputs: tuple[str, ...] = ()  # files that only the check names; the solution must change each
    faults: tuple[Fault, ...] = ()
    error_detail: Literal["explicit", "realistic", "vague"] = "realistic"
    normalize: tuple[str, ...] = ()  # "timestamps", "ids" and regexes
    solution: Solution | None = None
    wrong_solutions: tuple[Solution, ...] = ()
    other_solutions: tuple[Solution, ...] = ()  # They are right too, so the check must accept them.
    environment: Environment = Environment()  # the config's entries are already merged in
    image: str | None = None
    service: Service | None = None  # the agent's container, if the task says more of it than its image
    requires: tuple[str, ...] = ()
    exclusive: bool = False
    difficulty: int | None = Field(default=None, ge=1, le=5)
    category: str | None = None
    tags: tuple[str, ...] = ()
    source: str = ""  # the path that it was read from, or "builtin"

    @property
    def runnable(self) -> bool:
        """Whether rigsplit can decide a run of this task. It cannot for a task from an import or a table."""
        decided = self.check or self.same_as_solution or any(one.required for one in self.checkpoints)
        return bool(decided) and not self.imported_from

    @property
    def implies_idle_is_right(self) -> bool:
        """Whether its solution does no work, or it has only rules that forbid."""
        rules = {one.rule for one in self.checkpoints if one.required}
        if not (self.check or self.same_as_solution) and rules <= {"never", "never_said"}:
            return True
        if not self.solution or self.solution.script or self.solution.plan:
            return False
        # The calls of a tool with state say what the end state is, and they may leave it as it was.
        sources = [one for one in self.tool_sources if one.state and self.same_as_solution and not self.check]
        harmless = {"", "list_files", "read_file", *(spec.name for one in sources for spec in one.specs)}
        harmless |= {name for one in self.tool_sources for name in (*one.read_only, *one.ends_run)}
        return all((action.tool or "") in harmless for action in self.solution.actions)

    @property
    def idle_is_right(self) -> bool:
        return self.passes_untouched or self.implies_idle_is_right

    @property
    def verifier(self) -> Verifier | None:
        return self.check.verifier if self.check else None

    @property
    def reaches_outside(self) -> bool:
        """Whether playing the task again may repeat calls to services outside the sandbox."""
        own_tools = any(source.host or source.url for source in self.tool_sources)
        return bool(self.environment.network or self.environment.forward or own_tools)

    @property
    def has_url(self) -> bool:
        """Whether its runs depend on a server that can change unseen."""
        return any(source.url for source in self.tool_sources)

    @property
    def played_back(self) -> dict[str, RecordedTool]:
        """The recorded tools by name, without those that the config has for real."""
        real = {spec.name for source in self.tool_sources for spec in source.specs}
        return {one.spec.name: one for one in self.recorded_tools if one.spec.name not in real}

    @property
    def real_setup_calls(self) -> list[Action]:
        """A recording has no state, so only the calls of real tools need to be made."""
        return [one for one in self.setup_calls if one.tool not in self.played_back]

    @property
    def checkpoint_scripts(self) -> list[Script]:
        return [checkpoint.script for checkpoint in self.checkpoints if checkpoint.script]

    def without_packs(self) -> "Task":
        """The commit's id says what the packs hold. Their bytes differ from one clone to the next."""
        return self.but(repo=self.repo.but(packs=())) if self.repo else self

    @property
    def secret_variables(self) -> list[str]:
        """The host variables whose values must not be stored with a run of this task."""
        names = [*self.environment.secrets, *(self.service.host_variables if self.service else ())]
        return names + [name for source in self.tool_sources for name in source.secret_variables]
