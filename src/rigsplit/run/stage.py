"""A sandbox with a task in it: its setup, its check, its teardown, and the evidence that they give."""

import asyncio
from contextlib import suppress
from posixpath import join, normpath
from typing import Any

from pydantic_core import to_json

from rigsplit.agent.meter import Meter
from rigsplit.core.changes import Change as Difference
from rigsplit.core.changes import bounded
from rigsplit.core.conversation import transcript
from rigsplit.core.errors import UNSCORED, Stop, StopReason
from rigsplit.core.files import File
from rigsplit.core.frozen import digest
from rigsplit.core.redaction import Redactor
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.task import Script
from rigsplit.core.text import brief, brief_end
from rigsplit.core.trace import BROKEN_CHECK, Call, Ending, Output, Trace, check_passed
from rigsplit.run.changes import Change, Files, State, changes_between, without_caches
from rigsplit.run.checkout import checkout
from rigsplit.run.comparison import Masker, as_check, differences, differing_paths
from rigsplit.run.end_state import Expected, States
from rigsplit.run.file_log import FileLog
from rigsplit.run.handover import (
    HIDDEN_FILES_VARIABLE,
    REPO_VARIABLE,
    TRANSCRIPT_VARIABLE,
    Handover,
    reads_repo,
)
from rigsplit.run.pytest_files import PytestFiles
from rigsplit.run.tampering import Watch
from rigsplit.sandbox.base import Sandbox
from rigsplit.scoring.rules import RULES
from rigsplit.tools.server import STATE_VARIABLE
from rigsplit.tools.toolbox import Toolbox

_NO_CHECK = Output(exit_code=0, text="The task has no check, so its required checkpoints decide.")


class Stage:
    """A sandbox in which the task has been set up."""

    def __init__(
        self, spec: RunSpec, sandbox: Sandbox, meter: Meter, redactor: Redactor, handover: Handover
    ) -> None:
        self.spec, self.task, self.sandbox, self.meter = spec, spec.task, sandbox, meter
        self.redactor = redactor
        self.toolbox = Toolbox(spec.task, sandbox, redactor)
        self.files, self._pytest_files = Files(sandbox, redactor), PytestFiles(sandbox)
        self.states, self._handover = States(sandbox, self.files, self.toolbox), handover
        self._file_log = FileLog(sandbox, self.files, redactor, self.add_notice)
        meter.look_at_files = self._file_log.since_last_look
        self._expected: tuple[Expected, Masker] | None = None
        self.stop_reason: StopReason | None = None  # how the agent stopped; a replay sets the stored one
        self._baseline: State = {}  # the files as they would be if the agent had changed nothing
        self._tampered: list[str] = []  # protected paths that the agent changed while a check ran
        self.start_state_with_caches = ""  # the hash that runs stored by earlier releases hold
        # These become fields of the run's Ending.
        self.evidence: dict[str, Any] = {"tools": self.toolbox.specs, "sandbox": sandbox.name}

    def add_notice(self, notice: str) -> None:
        self.evidence["notices"] = (*self.evidence.get("notices", ()), notice)

    async def script(self, script: Script, seconds: float | None = None, *, is_check: bool = False) -> Output:
        env, files, paths = {"RIGSPLIT_SEED": str(self.spec.seed)}, {}, {}
        if self._handover.is_open and (state := self.toolbox.state_files()):
            files = {f"state/{name}": data for name, data in state.items()}
            paths[STATE_VARIABLE] = "state"
        if "start_state" in self.evidence:
            env["RIGSPLIT_STOP_REASON"] = self.stop_reason or "done"
            if self._handover.is_open:
                files["transcript.json"] = to_json(self.redactor.value(transcript(self.task, self._trace())))
                paths[TRANSCRIPT_VARIABLE] = "transcript.json"
        given = {path: File(content=data) for path, data in files.items()}
        if is_check and self.task.hidden_files:
            given |= {f"hidden/{path}": file for path, file in self.task.hidden_files.items()}
            paths[HIDDEN_FILES_VARIABLE] = "hidden"
        if is_check and self.task.repo and reads_repo(self.task, script):
            archive = await asyncio.to_thread(checkout, self.task.repo, with_history=False)
            given["repo.tar"], paths[REPO_VARIABLE] = File(content=archive), "repo.tar"
        with self._handover.giving(given) as folder:
            env |= {variable: f"{folder}/{path}" for variable, path in paths.items()}
            output = await self.sandbox.script(script, env, seconds or self.task.script_timeout_seconds)
        return output.but(text=self.redactor.text(output.text))

    def _trace(self) -> Trace:
        ending = Ending(stop_reason=self.stop_reason or "done", **self.evidence)
        return Trace(steps=tuple(self.meter.steps), ending=ending)

    async def expect(self, expected: Expected) -> None:
        """Give the solution's end state. Call this before the agent acts."""
        start = await self.states.start_text()
        self._expected = expected, Masker(self.task.normalize, expected.start_text, start)
        if expected.blind:
            self.add_notice(
                "same_as_solution saw the solution change nothing, and its tools declare no state"
            )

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

    async def set_up(self) -> None:
        try:
            await self._install_repo()
            await self.sandbox.put(self.task.files)
            if self.task.setup:
                output = self.evidence["setup"] = await self.script(self.task.setup)
                if output.exit_code != 0:
                    status = "timed out" if output.timed_out else f"exited {output.exit_code}"
                    raise Stop(
                        "setup_error", f"{self.task.setup.name} {status}: {brief_end(output.text, 400)}"
                    )
            await self._install_scaffold_files()
            await self.toolbox.open()
            await self._make_setup_calls()
            at_start = await self.files.with_caches()
            await self._pytest_files.note_start(at_start)
            await self._file_log.disregard()
        except Stop as stop:  # no agent has acted yet, so it cannot be to blame
            raise stop if stop.reason in UNSCORED else Stop("setup_error", f"during setup: {stop}") from None
        self._baseline = without_caches(at_start)
        self.evidence["start_state"] = digest(self._without_packs(self._baseline))[:12]
        self.start_state_with_caches = digest(at_start)[:12]

    async def _install_repo(self) -> None:
        if self.task.repo:
            archive = await asyncio.to_thread(checkout, self.task.repo, with_history=True)
            output = await self.sandbox.unpack(archive)
            if output.exit_code != 0:
                said = brief_end(output.text, 400)
                raise Stop("setup_error", f"cannot write the repository's files: {said}")

    def _without_packs(self, state: State) -> State:
        """Two clones may pack the same history differently, and that is no difference between two starts."""
        if not self.task.repo:
            return state
        packs = f"{self.sandbox.workspace}/.git/objects/pack/"
        return {path: content for path, content in state.items() if not path.startswith(packs)}

    async def _make_setup_calls(self) -> None:
        """A call may fail, as it may have done in the run that it was taken from."""
        for action in self.task.real_setup_calls:
            call = Call(tool=action.tool, args=action.args)
            call = await self.toolbox.perform(call, self.task.script_timeout_seconds, faults=False)
            assert call.result
            if call.invalid or call.result.timed_out:
                raise Stop("setup_error", f"initial_state.calls: {brief(str(call))}: {call.result.error}")
            self.toolbox.view(call)  # This hands out the stand-ins that the earlier messages hold.

    async def _install_scaffold_files(self) -> None:
        """They go in before the starting state is taken, so they do not count as the agent's changes."""
        if self.spec.scaffold.files:
            await self.sandbox.put(self.spec.scaffold.files)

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
            outputs = [await self.script(scripts[0], is_check=True)]
            if not (self.task.check and outputs[0].exit_code == BROKEN_CHECK):
                outputs += [await self.script(script, is_check=True) for script in scripts[1:]]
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
        self.evidence["changed"] = {path: changed.get(path, "modified") for path in kept}
        self.evidence["violated"] = violated[:100]

    async def examine(self) -> None:
        await self.meter.note_file_changes()
        self.evidence["file_changes"] = await self._file_log.since_start()
        state, running = await self._look()  # first, since a check may change files itself
        scripts = {script.digest(): script for script in self.task.checkpoint_scripts}
        try:
            found = self.evidence["state_differences"] = await self._differences(state)
            outputs = await self._run_checks(
                [*filter(None, [self.task.check]), *scripts.values()], state, running
            )
        finally:
            self._record_changes(state)
        check = outputs.pop(0) if self.task.check else None
        self.evidence["check"] = as_check(found, check) if self._expected else check or _NO_CHECK
        if self.task.check and check and check.exit_code == BROKEN_CHECK:
            how = "gave no verdict" if self.task.harbor else "exited 99"
            raise Stop("checker_error", f"{self.task.check.name} {how}: {brief_end(check.text, 400)}")
        self.evidence["checkpoint_checks"] = dict(zip(scripts, outputs, strict=True))

    async def tear_down(self, seconds: float | None = None) -> None:
        if self.task.teardown:
            with suppress(Stop):  # the verdict stands, whatever happens now
                self.evidence["teardown"] = await self.script(self.task.teardown, seconds)
