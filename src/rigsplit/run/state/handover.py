"""Gives scripts files that the agent cannot change, through a folder that the sandbox mounts read-only."""

import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rigsplit.core.files import File
from rigsplit.core.task import Script, Task
from rigsplit.sandbox.base import CHECK_FILES
from rigsplit.util.scratch import Scratch

TRANSCRIPT_VARIABLE = "RIGSPLIT_TRANSCRIPT"
HIDDEN_FILES_VARIABLE = "RIGSPLIT_HIDDEN_FILES"
REPO_VARIABLE = "RIGSPLIT_REPO_ARCHIVE"


def _later_scripts(task: Task) -> list[Script]:
    return [script for script in (task.check, task.teardown, *task.checkpoint_scripts) if script]


def reads_transcript(task: Task) -> bool:
    """A check may reach it through any code that the task brings."""
    scripts = _later_scripts(task)
    code = [script.text.encode() for script in (task.setup, *scripts) if script]
    code += [file.data for file in (*task.files.values(), *task.hidden_files.values())]
    return bool(scripts and (task.user or any(TRANSCRIPT_VARIABLE.encode() in text for text in code)))


def reads_repo(task: Task, script: Script | None) -> bool:
    return bool(task.repo and script and REPO_VARIABLE in script.text)


def _is_needed(task: Task) -> bool:
    """A plain task gets no folder, so that it starts faster and also runs on a remote Docker engine."""
    scripts = _later_scripts(task)
    return bool(scripts) and bool(
        task.hidden_files
        or any(source.state or source.host for source in task.tool_sources)
        or any(reads_repo(task, script) for script in scripts)
        or task.environment.mounts  # A program there may read the transcript.
        or reads_transcript(task)
    )


class Handover:
    def __init__(self, task: Task, folder: Path | None, isolated: bool) -> None:
        self._folder, self._inside = folder, CHECK_FILES if isolated else str(folder)
        self.is_open = folder is not None
        self.task = task  # as the sandbox must be made
        if folder and isolated:
            mounts = task.environment.mounts | {str(folder): CHECK_FILES}
            self.task = task.but(environment=task.environment.but(mounts=mounts))

    @contextmanager
    def giving(self, files: Mapping[str, File]) -> Iterator[str]:
        """Yield the path at which a script finds the files. They are gone afterwards."""
        if not files:
            yield ""
            return
        assert self._folder
        with tempfile.TemporaryDirectory(dir=self._folder) as name:
            outer, top = Path(name), Path(name, secrets.token_hex(16))
            for relative, file in files.items():
                path = top / relative
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(file.data)
                path.chmod(0o755 if file.executable else 0o644)  # A container's user is not the host's.
            for path in top.glob("**/"):
                path.chmod(0o755)
            # The outer folder cannot be listed, so a process that the agent left does not find the inner one.
            outer.chmod(0o311)
            try:
                yield f"{self._inside}/{outer.name}/{top.name}"
            finally:
                outer.chmod(0o700)


@contextmanager
def open_handover(task: Task, isolated: bool) -> Iterator[Handover]:
    if not _is_needed(task):
        yield Handover(task, None, isolated)
        return
    # The outer folder is closed to the host's other users.
    with Scratch() as outer:
        folder = Path(outer, "files").resolve()
        folder.mkdir()
        folder.chmod(0o755)
        yield Handover(task, folder, isolated)
