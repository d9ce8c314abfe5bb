"""Goes through a history, the newest commit first, and keeps each commit that makes a sound task."""

import fcntl
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydantic import Field, ValidationError

from rigsplit.config.experiment import load_experiment
from rigsplit.config.node import Loading
from rigsplit.config.tasks.repo import PARTIAL_CLONE_FIX
from rigsplit.core.errors import InputError, Problem
from rigsplit.core.frozen import Frozen, digest
from rigsplit.core.task import Environment, Task
from rigsplit.run.solutions import spec_without_model
from rigsplit.sandbox import choose_backend, isolates
from rigsplit.studies.make_tasks.from_git.flags import flags_of
from rigsplit.studies.make_tasks.from_git.folder import write_files, write_settings
from rigsplit.studies.make_tasks.from_git.history import Commit, LeftOut, commits
from rigsplit.studies.make_tasks.from_git.measuring import LONGEST_TESTS, Measured, Measurement
from rigsplit.studies.make_tasks.from_git.packages import Packages
from rigsplit.util.concurrency import together
from rigsplit.util.git import GitError, Repository
from rigsplit.util.text import brief, path_text, plural

_DRAFT = ".draft-"  # The search for tasks passes over a name that starts with a dot.
FILE_NAME = "commits.jsonl"


class Entry(Frozen):
    commit: str
    subject: str
    task: str = ""  # the name of its folder
    flags: dict[str, str] = Field(default={})
    left_out: str = ""  # the reason
    detail: str = ""
    may_change: bool = False  # The next command tries it again.
    change: str = ""  # a hash of what a task's commit did to the code
    options: str = ""  # a hash of the test command and the config's environment


class Record:
    """The file that notes what became of each commit, and from which a later command resumes."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.entries: dict[str, Entry] = {}  # A later line replaces an earlier one.
        file.seek(0)
        content = file.read()
        for line in content.splitlines():
            # A line that was cut off only means that its commit is tried again.
            with suppress(ValidationError):
                entry = Entry.model_validate_json(line.decode("utf-8-sig", "replace"))
                self.entries[entry.commit] = entry
        if content and not content.endswith(b"\n"):
            file.write(b"\n")

    def add(self, entry: Entry) -> None:
        if self.entries.get(entry.commit) != entry:
            self.entries[entry.commit] = entry
            self._file.write(entry.model_dump_json(exclude_defaults=True).encode() + b"\n")
            self._file.flush()


@contextmanager
def open_record(output: Path) -> Iterator[Record]:
    try:
        output.mkdir(parents=True, exist_ok=True)
        file = open(output / FILE_NAME, "a+b")  # noqa: SIM115
    except OSError as error:
        raise InputError(
            Problem(f"cannot write in {output}: {error.strerror}", fix="give another --output")
        ) from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                Problem(f"another command is making tasks in {output}", fix="wait for it")
            ) from None
        yield Record(file)


@dataclass(frozen=True)
class Request:
    clone: Path
    output: Path
    limit: int | None = None
    test_command: str | None = None
    config: Path | None = None
    sandbox: str | None = None
    concurrency: int = 1


class _Maker:
    def __init__(self, request: Request, say: Callable[[str], None]) -> None:
        self._request, self._say = request, say
        self._repository = Repository(request.clone.expanduser())
        self.output = request.output.expanduser().resolve()
        if self.output.is_relative_to(self._repository.git_dir) or self.output == self._repository.path:
            raise InputError(
                Problem("--output is the repository itself", fix="give a folder for the tasks alone")
            )
        if not (head := self._repository.commit_id("HEAD")):
            raise InputError(f"{path_text(request.clone)} has no commit on its current branch")
        self._head, self._shared = head, Loading()
        self.sandbox, environment = _read_config(request)
        self._options = digest(request.test_command, environment.digest())[:8]
        self._packages = Packages(self._repository, head, environment, self.sandbox, say)
        name = re.sub(r"[^\w.-]+", "-", path_text(self._repository.path.name).removesuffix(".git"))
        self._name = name.strip(".-")[:40] or "commit"
        self.entries: list[Entry] = []
        self._in_work = self._tasks = 0
        self._changes: dict[str, str] = {}  # the commit that made, or is making, a task of each change

    async def make(self, record: Record) -> None:
        for draft in self.output.glob(f"{_DRAFT}*"):
            shutil.rmtree(draft)
        history = list(commits(self._repository, self._head, self._request.test_command))
        self._say(f"Looking through {plural(len(history), 'commit')}, the newest first.")
        waiting = iter(history)
        await together(self._work(waiting, len(history), record) for _ in range(self._request.concurrency))

    async def _work(self, waiting: Iterator[Commit], total: int, record: Record) -> None:
        """Commits in work count towards the limit, so the tasks made do not depend on which worker is faster."""
        limit = self._request.limit or total
        while self._tasks + self._in_work < limit and (commit := next(waiting, None)):
            self._in_work += 1
            entry = self._known(commit, record)
            is_news = False
            if not entry:
                entry, is_news = await self._try(commit)
                record.add(entry)
            self._in_work -= 1
            self._tasks += bool(entry.task)
            self.entries.append(entry)
            if is_news:
                self._show(entry, f"[{len(self.entries):,}/{total:,} commits, {plural(self._tasks, 'task')}]")

    def _known(self, commit: Commit, record: Record) -> Entry | None:
        """A task is never written twice, since the user may have edited or deleted it."""
        entry = record.entries.get(commit.id)
        if entry and entry.task:
            self._changes[entry.change] = commit.id
            if (self.output / entry.task).exists():
                return entry
            return entry.but(task="", flags={}, left_out="its task was deleted or moved")
        if (self.output / self._task_name(commit)).exists():
            return self._entry(commit).but(task=self._task_name(commit))
        return entry if entry and entry.options == self._options and not entry.may_change else None

    def _task_name(self, commit: Commit) -> str:
        return f"{self._name}-{commit.id[:10]}"

    def _entry(self, commit: Commit) -> Entry:
        return Entry(
            commit=commit.id, subject=brief(commit.text.partition("\n")[0], 72), options=self._options
        )

    async def _try(self, commit: Commit) -> tuple[Entry, bool]:
        """Return what became of the commit, and whether it was suitable enough to be tested."""
        entry, tested = self._entry(commit), False
        try:
            commit.require_suitable()
            if (first := self._changes.setdefault(commit.change_digest, commit.id)) != commit.id:
                raise LeftOut("a newer commit makes the same change", first[:10], may_change=True)
            tested = True
            flags = await self._make_task(commit)
            return entry.but(task=self._task_name(commit), flags=flags, change=commit.change_digest), True
        except GitError as error:
            why = LeftOut(
                "the clone lacks some of its files", f"{error}; {PARTIAL_CLONE_FIX}", may_change=True
            )
        except InputError as error:
            why = LeftOut("its task cannot be set up", brief(error.problems[0].message, 300), may_change=True)
        except LeftOut as error:
            why = error
        if tested:
            del self._changes[commit.change_digest]
        return entry.but(left_out=why.reason, detail=path_text(why.detail), may_change=why.may_change), tested

    async def _make_task(self, commit: Commit) -> dict[str, str]:
        """Return the task's flags. Its folder appears whole or not at all."""
        environment = await self._packages.environment(commit)
        draft = self.output / f"{_DRAFT}{commit.id}"
        try:
            write_files(draft, commit)
            write_settings(draft, commit, environment, Measured([], [], LONGEST_TESTS), {})
            measured = await Measurement(spec_without_model(self._load(draft), 0, self.sandbox)).result()
            flags = flags_of(commit, measured.fail_before)
            write_settings(draft, commit, environment, measured, flags)
            draft.rename(self.output / self._task_name(commit))
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return flags

    def _load(self, draft: Path) -> Task:
        """Read the draft as `run` will read the task. The repository's packs are made only once."""
        shared = self._shared
        loading = Loading(spool=shared.spool, repositories=shared.repositories, packs=shared.packs)
        return load_experiment(self._request.config, tasks=[draft], need_models=False, loading=loading).tasks[
            0
        ]

    def _show(self, entry: Entry, progress: str) -> None:
        self._say(f"{progress} {entry.commit[:10]} {entry.subject}")
        if entry.left_out:
            self._say(f"  left out: {entry.left_out}" + (f": {entry.detail}" if entry.detail else ""))
        for name, detail in entry.flags.items():
            self._say(f"  {name}: {detail}")


def _read_config(request: Request) -> tuple[str, Environment]:
    """Return the sandbox's name and the config's environment."""
    loading = Loading()
    sandbox = load_experiment(
        request.config, sandbox=request.sandbox, need_tasks=False, need_models=False, loading=loading
    ).sandbox
    if not isolates(sandbox):
        message = f"the sandbox {sandbox} would run the repository's code on this machine, with no isolation"
        raise InputError(Problem(message, fix="use --sandbox auto"))
    return sandbox, loading.environment


async def make_tasks(request: Request, say: Callable[[str], None]) -> list[Entry]:
    """Return what became of each commit that was looked at, in this command or an earlier one."""
    maker = _Maker(request, say)
    await choose_backend(maker.sandbox, Task(id="from a commit", description=""))
    with open_record(maker.output) as record:
        await maker.make(record)
    return maker.entries
