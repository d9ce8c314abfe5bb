"""Decides whether the work in a sandbox is done, and keeps the evidence."""

from collections.abc import Awaitable, Callable
from posixpath import join, normpath

from rigsplit.agent.meter import Meter
from rigsplit.core.changes import Change as Difference
from rigsplit.core.changes import FileChange, bounded
from rigsplit.core.errors import Stop
from rigsplit.core.frozen import digest
from rigsplit.core.phrase import Phrase
from rigsplit.core.redaction import Redactor
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.task import Script
from rigsplit.core.text import brief_end
from rigsplit.core.trace import BROKEN_CHECK, Output, Trace, check_passed
from rigsplit.run.changes import Change, Files, State, changes_between, without_caches
from rigsplit.run.comparison import Masker, as_check, differences, differing_paths
from rigsplit.run.end_state import Expected, States
from rigsplit.run.file_log import FileLog
from rigsplit.run.pytest_files import PytestFiles
from rigsplit.run.tampering import Watch
from rigsplit.sandbox.base import Sandbox
from rigsplit.scoring.rules import RULES
from rigsplit.tools.toolbox import Toolbox

_NO_CHECK = Output(exit_code=0, text="The task has no check, so its required checkpoints decide.")


class Check:
    def __init__(
        self,
        spec: RunSpec,
        sandbox: Sandbox,
        toolbox: Toolbox,
        meter: Meter,
        redactor: Redactor,
        files: Files,
        file_log: FileLog,
        run_script: Callable[[Script], Awaitable[Output]],
        trace: Callable[[], Trace],
    ) -> None:
        self.spec, self.task, self.sandbox, self.meter = spec, spec.task, sandbox, meter
        self.redactor, self.files, self._file_log = redactor, files, file_log
        self._run_script, self._trace = run_script, trace
        self._pytest_files, self.states = PytestFiles(sandbox), States(sandbox, files, toolbox)
        self._expected: tuple[Expected, Masker] | None = None
        self._baseline: State = {}  # the files as they would be if the agent had changed nothing
        self._tampered: list[str] = []  # protected paths that the agent changed while a check ran
        # `run` sets these, for the fields of `Ending`.
        self.output: Output | None = None
        self.checkpoint_outputs: dict[str, Output] = {}
        self.state_differences: tuple[Difference, ...] = ()
        self.file_changes: tuple[FileChange, ...] | None = None
        self.changed: dict[str, Change] = {}
        self.violated: tuple[str, ...] = ()

    async def note_start(self) -> str:
        """Take the files as they are now for the starting state, and return its hash."""
        at_start = await self.files.with_caches()
        await self._pytest_files.note_start(at_start)
        await self._file_log.disregard()
        self._baseline = without_caches(at_start)
        return digest(self._without_packs(self._baseline))[:12]

    def _without_packs(self, state: State) -> State:
        """Two clones may pack the same history differently, and that is no difference between two starts."""
        if not self.task.repo:
            return state
        packs = f"{self.sandbox.workspace}/.git/objects/pack/"
        return {path: content for path, content in state.items() if not path.startswith(packs)}

    async def expect(self, expected: Expected) -> None:
        """Give the solution's end state. Call this before the agent acts."""
        start = await self.states.start_text()
        self._expected = expected, Masker(self.task.normalize, expected.start_text, start)

    async def _differences(self, files: State) -> tuple[Difference, ...]:
        if not self._expected:
            return ()
        expected, mask = self._expected
        scaffold_files = {normpath(join(self.sandbox.workspace, path)) for path in self.spec.scaffold.files}
        actual = await self.states.look(files)
        paths = differing_paths(expected.end, actual, scaffold_files)
        found = differences(expected.end, await self.states.with_entries(actual, paths), paths, mask)
        redact = self.redactor.value  # before cutting, since a secret that was cut in two would not be found
        return bounded([one.but(before=redact(one.before), after=redact(one.after)) for one in found])

    def _changes(self, state: State) -> tuple[dict[str, Change], tuple[str, ...]]:
        """Return what the agent has changed, and the protected paths among that."""
        changed = changes_between(self._baseline, without_caches(state))
        return changed, tuple(dict.fromkeys([*self.files.protected(changed), *self._tampered]))

    async def _look(self) -> tuple[State, bool]:
        """Return the files, and whether a process may change them later. Prepare the sandbox for a check."""
        matters = bool(self.task.protect) or self._pytest_files.in_use
        running = matters and await self.sandbox.has_background_processes()
        state = await self.files.with_caches()
        self.sandbox.check_variables = await self._pytest_files.variables(state, running)
        return state, running

    async def _run_checks(self, scripts: list[Script], state: State, running: bool) -> list[Output]:
        """Run the check and then the other scripts, and note protected files that the agent changes meanwhile."""
        if not scripts:
            return []
        rounds: list[list[Output]] = []

        async def run_all() -> None:
            outputs = [await self._run_script(scripts[0])]
            if not (self.task.check and outputs[0].exit_code == BROKEN_CHECK):
                outputs += [await self._run_script(script) for script in scripts[1:]]
            rounds.append(outputs)

        if running and self.task.protect and not self._changes(state)[1]:
            self._tampered += await Watch(self.sandbox, self.files).during(run_all, state)
        else:
            await run_all()
        return rounds[0]

    async def solved(self) -> bool:
        """Return whether the run would pass if it ended now. Having done no harm yet is not enough."""
        if self.task.hidden_files:  # The check could leave copies of them, and the agent would go on.
            return False
        required = [one for one in self.task.checkpoints if one.required]
        needs_work = any(one.rule not in ("never", "never_said") for one in required)
        if not (self.task.check or needs_work or (self._expected and self._expected[0].end.has_changed)):
            return False
        for one in required:
            if one.rule == "judge" or not (one.script or RULES[one.rule](one, self._trace()).held):
                return False
        looks = self.task.protect or self._pytest_files.in_use or self._expected
        state, running = await self._look() if looks else ({}, False)
        if await self._differences(state):
            return False
        scripts = [script for script in (self.task.check, *(one.script for one in required)) if script]
        await self.meter.note_file_changes()
        passed = all(map(check_passed, await self._run_checks(scripts, state, running)))
        await self._file_log.disregard()
        if not (self.task.protect or self._expected):
            return passed
        # What this check did to protected files must not count against the agent later.
        violated, now = self._changes(state)[1], await self.files.state()
        if scripts:
            self.states.disregard(without_caches(state), now)
        for path in self.files.protected(changes_between(state, now)):
            if path not in violated:
                self._baseline.pop(path, None)
                if path in now:
                    self._baseline[path] = now[path]
        return passed and not violated

    def _record_changes(self, state: State) -> None:
        changed, violated = self._changes(state)
        kept = dict.fromkeys([*violated[:100], *list(changed)[:1000]])
        self.changed = {path: changed.get(path, "modified") for path in kept}
        self.violated = violated[:100]

    async def run(self) -> None:
        """Check the work once the agent has stopped."""
        await self.meter.note_file_changes()
        self.file_changes = await self._file_log.since_start()
        state, running = await self._look()  # first, since a check may change files itself
        scripts = {script.digest(): script for script in self.task.checkpoint_scripts}
        try:
            found = self.state_differences = await self._differences(state)
            outputs = await self._run_checks(
                [*filter(None, [self.task.check]), *scripts.values()], state, running
            )
        finally:
            self._record_changes(state)
        check = outputs.pop(0) if self.task.check else None
        self.output = as_check(found, check) if self._expected else check or _NO_CHECK
        if self.task.check and check and check.exit_code == BROKEN_CHECK:
            name, said = self.task.check.name, brief_end(check.text, 400)
            if self.task.harbor:
                raise Stop("checker_error", Phrase("check_gave_no_verdict", name=name, said=said))
            raise Stop("checker_error", Phrase("script_exited", name=name, code=BROKEN_CHECK, said=said))
        self.checkpoint_outputs = dict(zip(scripts, outputs, strict=True))
