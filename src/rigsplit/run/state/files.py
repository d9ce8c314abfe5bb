"""Follows one run's files from its start to its check: the workspace, and protected paths outside it."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from rigsplit.core.changes import FileChange
from rigsplit.core.errors import Stop
from rigsplit.core.frozen import digest
from rigsplit.core.phrase import Phrase
from rigsplit.core.trace import Call
from rigsplit.run.state.diffs import Differ
from rigsplit.run.state.protection import Protection
from rigsplit.run.state.pytest_files import PytestFiles
from rigsplit.sandbox.base import Sandbox
from rigsplit.sandbox.snapshot import ChangeKind, Entry, Snapshot, changes_between, without_caches
from rigsplit.tools.calls import only_looks
from rigsplit.util.redaction import Redactor

MAX_WATCHED_PATHS = 10_000  # With more, a walk after each step would cost too much.
_MAX_CHANGED, _MAX_VIOLATED = 1000, 100  # paths that an ending lists
_MAY_RUN_MORE = re.compile(r"[$<]\(|`|>&[^\d]|\s-(?:exec|ok|fprint|fls)")
Result = TypeVar("Result")


def _surely_looks(call: Call) -> bool:
    if call.command is None:  # Even a GET may make a server write.
        return call.tool in ("list_files", "read_file")
    return only_looks(call) and not _MAY_RUN_MORE.search(call.command)


class Files:
    """A step's changes come from a quick walk. A verdict always rests on a full one."""

    def __init__(self, sandbox: Sandbox, redactor: Redactor, add_notice: Callable[[Phrase], None]) -> None:
        self._sandbox, self._redactor, self._add_notice = sandbox, redactor, add_notice
        self._protection, self._pytest = Protection(sandbox), PytestFiles(sandbox)
        self._differ = Differ(sandbox.workspace, self._protection, redactor)
        # Of a whole image, a backend lists only the paths that differ, so nothing can be compared.
        self._has_diffs = self._watching = sandbox.workspace != "/"
        self.start: Snapshot = {}
        self._latest: Snapshot = {}  # what the next step is compared with
        self._checked: Snapshot = {}  # what the latest check found, with caches
        self._agent_running = False  # whether a process of the agent's may change files during that check
        # For each path that a check changed in mid-run: what the agent had left, and what the check left.
        self._by_checks: dict[str, tuple[Entry | None, Entry | None]] = {}
        self._tampered: list[str] = []
        self.end: Snapshot = {}  # the files at the latest check, without the work of earlier checks

    async def note_start(self) -> str:
        """Call this when setup is over. Return a hash that is equal for equal starts."""
        found = await self._sandbox.walk(self._protection.roots)
        await self._pytest.note_start(found)
        self.start = self.end = self._latest = without_caches(found)
        self._stop_watching_if_large()
        # Two clones may pack the same history differently, and that is no difference between two starts.
        packs = f"{self._sandbox.workspace}/.git/objects/pack/" if self._sandbox.task.repo else ()
        paths = [path for path in self.start if not path.startswith(packs)]
        return digest({self._redactor.text(path): self.start[path].digest for path in paths})[:12]

    async def step_changes(self, calls: Sequence[Call] | None) -> tuple[FileChange, ...] | None:
        """Return what has changed since the last step, or None if steps are not watched."""
        if self._watching and calls is not None and all(map(_surely_looks, calls)):
            return ()
        before = self._latest
        await self._walk_quickly()
        return await self._differ.between(before, self._latest) if self._watching else None

    async def _walk_quickly(self) -> None:
        try:
            if self._watching:
                self._latest = await self._sandbox.walk(self._protection.roots, self._latest)
        except Stop:  # The sandbox is gone, which the next call or the check will report.
            self._watching = False
        self._stop_watching_if_large()

    def _stop_watching_if_large(self) -> None:
        if self._watching and len(self._latest) > MAX_WATCHED_PATHS:
            self._watching = False
            self._add_notice(Phrase("too_many_files_to_watch", count=MAX_WATCHED_PATHS))

    @property
    def _decide_the_verdict(self) -> bool:
        task = self._sandbox.task
        return bool(task.protect) or task.same_as_solution or self._pytest.in_use

    async def before_check(self, *, final: bool) -> None:
        """Note what the agent has left, and prepare the sandbox. Take the last step's changes first."""
        if final or self._decide_the_verdict:
            matters = bool(self._sandbox.task.protect) or self._pytest.in_use
            self._agent_running = matters and await self._sandbox.has_background_processes()
            self._checked = await self._sandbox.walk(self._protection.roots)
            self._sandbox.check_variables = await self._pytest.variables(self._checked, self._agent_running)
        else:
            self._checked = self._latest
        self.end = without_caches(self._checked)
        for path, (by_agent, by_check) in self._by_checks.items():
            if _digest(self.end.get(path)) == _digest(by_check):
                self.end.pop(path, None)
                if by_agent:
                    self.end[path] = by_agent

    async def during_check(self, check: Callable[[], Awaitable[Result]]) -> Result:
        """Run the check, and note the protected files that the agent changes meanwhile."""
        if not (self._agent_running and self._sandbox.task.protect) or self.violated:
            return await check()
        results: list[Result] = []

        async def once() -> None:
            results.append(await check())

        self._tampered += await self._protection.tampered_during(once, self._checked)
        return results[0]

    async def after_check(self) -> None:
        """Keep what a check did in mid-run from counting as the agent's work."""
        if self._decide_the_verdict:
            self._latest = without_caches(await self._sandbox.walk(self._protection.roots))
        else:
            await self._walk_quickly()
        for path in changes_between(without_caches(self._checked), self._latest):
            self._by_checks[path] = self.end.get(path), self._latest.get(path)

    @property
    def violated(self) -> tuple[str, ...]:
        """The protected paths that the agent had changed at the latest check, or changed during one."""
        paths = [*self._protection.among(changes_between(self.start, self.end)), *self._tampered]
        return tuple(dict.fromkeys(map(self._redactor.text, paths)))[:_MAX_VIOLATED]

    @property
    def changed(self) -> dict[str, ChangeKind]:
        kinds = {
            self._redactor.text(path): how for path, how in changes_between(self.start, self.end).items()
        }
        return {path: kinds.get(path, "modified") for path in [*self.violated, *list(kinds)[:_MAX_CHANGED]]}

    async def run_changes(self) -> tuple[FileChange, ...] | None:
        """Return what the agent had changed at the latest check."""
        return await self._differ.between(self.start, self.end) if self._has_diffs else None


def _digest(entry: Entry | None) -> str | None:
    return entry.digest if entry else None
