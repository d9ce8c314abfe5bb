"""A task's `protect`: which paths it names, and who changed one while a check ran.

A check may change protected files too, and Linux does not tell an ordinary user who wrote to a file. So when
one changes, the files are put back and two things are tried: to do nothing for a while, and to run the check
again. A file that changes while nothing runs, or that the check does not change again, is the agent's doing.
"""

import asyncio
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from posixpath import dirname, join, normpath

from rigsplit.sandbox.base import Sandbox
from rigsplit.sandbox.snapshot import ChangeKind, Snapshot, changes_between, is_cache
from rigsplit.util.globs import glob_test

_BATCH = 2000  # paths in one command, which keeps its arguments and its output within their limits
_IDLE_SECONDS = 1, 10  # we do nothing for as long as the check took, within these bounds
_SECONDS = 120
_COPY = 'copy="${TMPDIR:-/tmp}/.$0"; '
_SAVE = _COPY + 'tar -cPf "$copy" --no-recursion -- "$@" || rm -f "$copy"'
_RESTORE = _COPY + 'tar -xpPf "$copy"'
_DISCARD = _COPY + 'rm -f "$copy"'


def _batches(paths: list[str]) -> Iterator[list[str]]:
    return (paths[start : start + _BATCH] for start in range(0, len(paths), _BATCH))


class Protection:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        patterns = [normpath(join(sandbox.workspace, pattern)) for pattern in sandbox.task.protect]
        self._tests = list(map(glob_test, patterns))
        roots = {dirname(re.split(r"[*?[]", one)[0]) if re.search(r"[*?[]", one) else one for one in patterns}
        # These must be walked as well as the workspace.
        self.roots = sorted(root for root in roots if not f"{root}/".startswith(f"{sandbox.workspace}/"))

    def among(self, paths: Iterable[str]) -> list[str]:
        return [path for path in paths if any(test(path) for test in self._tests) and not is_cache(path)]

    async def tampered_during(self, check: Callable[[], Awaitable[object]], files: Snapshot) -> list[str]:
        """Run the check, twice if need be, and return the protected paths that the agent changed meanwhile."""
        copies = {secrets.token_hex(8): batch for batch in _batches(self.among(files))}
        for copy, batch in copies.items():
            await self._bash(_SAVE, copy, batch)
        began, blamed = time.monotonic(), []
        if touched := await self._touched_by(check, files):
            idle = min(max(time.monotonic() - began, _IDLE_SECONDS[0]), _IDLE_SECONDS[1])
            for batch in _batches([path for path, kind in touched.items() if kind == "added"]):
                await self._bash('rm -rf -- "$@"', "rm", batch)
            for copy in copies:
                await self._bash(_RESTORE, copy)
            blamed = [*await self._touched_by(lambda: asyncio.sleep(idle))]
            blamed = blamed or _changed_only_once(touched, await self._touched_by(check))
        for copy in copies:
            await self._bash(_DISCARD, copy)
        return blamed

    async def _bash(self, code: str, name: str, paths: Iterable[str] = ()) -> str:
        return (await self._sandbox.run(["bash", "-c", code, name, *paths], _SECONDS)).text

    async def _change_times(self, files: Snapshot) -> set[tuple[str, str]]:
        """Return each protected path with the time of its last change, which nobody can set back."""
        times = set()
        for batch in _batches(self.among(files)):
            printed = await self._bash('stat -c "%z %i|%n" -- "$@" 2>/dev/null', "stat", batch)
            times |= {(line.partition("|")[2], line.partition("|")[0]) for line in printed.splitlines()}
        return times

    async def _touched_by(
        self, work: Callable[[], Awaitable[object]], before: Snapshot | None = None
    ) -> dict[str, ChangeKind]:
        before = before or await self._sandbox.walk(self.roots)
        times = await self._change_times(before)
        await work()
        after = await self._sandbox.walk(self.roots)
        changed = changes_between(before, after)
        moved = {path for path, _ in times ^ await self._change_times(after)}
        # A folder's time moves when an entry comes or goes. That entry then counts, and the folder does not.
        touched: dict[str, ChangeKind] = dict.fromkeys(sorted(moved - set(map(dirname, changed))), "modified")
        touched |= changed
        return {path: touched[path] for path in self.among(touched)}


def _changed_only_once(first: dict[str, ChangeKind], second: dict[str, ChangeKind]) -> list[str]:
    """A check may give its new files random names, so any new file in the same folder counts as a repeat."""
    folders = tuple(f"{dirname(path)}/" for path, kind in second.items() if kind == "added")
    return [
        path
        for path, kind in first.items()
        if path not in second and not (kind == "added" and path.startswith(folders))
    ]
