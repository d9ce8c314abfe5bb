"""Reads commits, and tells their tests from their code."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from rigsplit.core.frozen import digest
from rigsplit.util.git import Repository

MAX_FILES = 100
MAX_CODE_LINES = 1000
MAX_PATCH_BYTES = 500_000
TESTS = (
    r"(^|/)([Tt]ests?|unit_?tests|__tests__|testdata|__snapshots__)/|^(testing|specs?)/"
    r"|(^|/)(test_[^/]*|[^/]*_(test|spec)\.\w+|[^/]*_tests\.py|[^/]*\.(test|spec)\.\w+|conftest\.py|tests?\.(py|sh))$"
)
SETTINGS = r"(^|/)(\.?pytest\.(ini|toml)|pyproject\.toml|tox\.ini|setup\.cfg)$"
_NOT_CODE = re.compile(
    r"^(docs?|examples?|benchmarks?|changelog\.d|news)/|(^|/)\.|\.(md|rst|adoc|lock)$|requirements[^/]*\.(txt|in)$"
    r"|(^|/)(README|CHANGE|HISTORY|NEWS|AUTHORS|CONTRIBUT|LICEN|MANIFEST|TODO)[A-Z]*(\.txt|\.in)?$"
)
_TRAILER = re.compile(r"(?im)^([\w-]+-by|change-id|git-svn-id|cc):.*\n?|^\(cherry picked from .*\n?")
_RUNNER_FILES = {"make": "Makefile", "npm": "package.json", "yarn": "package.json", "pnpm": "package.json"}
REMOVED, EXECUTABLE = "000000", "100755"  # git's modes
_FILE_MODES = ("100644", EXECUTABLE, REMOVED)


class LeftOut(Exception):
    """A commit makes no task. `may_change` says that the cause lies with the machine, so it is tried again."""

    def __init__(self, reason: str, detail: str = "", *, may_change: bool = False) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail, self.may_change = reason, detail, may_change


def runner_files(command: str | None) -> str:
    """Return a regex for the files that a test command names. An agent must not change what they do."""
    words = [word.removeprefix("./") for word in re.findall(r"[\w./-]+", command or "")]
    names = sorted({_RUNNER_FILES.get(word, word) for word in words})
    return f"^({'|'.join(map(re.escape, names))})$"


@dataclass
class Commit:
    repository: Repository
    id: str
    parents: list[str]
    message: str
    test_command: str | None

    @property
    def parent(self) -> str:
        return self.parents[0]

    @property
    def text(self) -> str:
        """The message, without the lines that name people."""
        return _TRAILER.sub("", self.message.replace("\r\n", "\n")).strip()

    @property
    def restored(self) -> str:
        """A regex for the files that the check takes from the commit, whatever the agent did to them."""
        return "|".join([TESTS, SETTINGS, runner_files(self.test_command)])

    @cached_property
    def changes(self) -> dict[str, str]:
        """The mode of each changed path after the commit."""
        fields = self.repository.run("diff-tree", "-r", "-z", self.parent, self.id).split(b"\0")[:-1]
        pairs = zip(fields[::2], fields[1::2], strict=True)
        return {os.fsdecode(path): modes.split()[1].decode() for modes, path in pairs}

    @cached_property
    def paths_before(self) -> list[str]:
        return self.repository.paths(self.parent)

    @property
    def tests(self) -> list[str]:
        return [path for path in self.changes if re.search(TESTS, path)]

    @property
    def code(self) -> list[str]:
        return [
            path for path in self.changes if not (re.search(self.restored, path) or _NOT_CODE.search(path))
        ]

    def _diff(self, paths: list[str], *options: str) -> bytes:
        command = ["--literal-pathspecs", "diff-tree", "-r", "-p", *options, self.parent, self.id]
        return self.repository.run(*command, "--", *paths) if paths else b""

    @cached_property
    def patch(self) -> bytes:
        """The true change: all that the commit did, except to tests."""
        return self._diff([path for path in self.changes if not re.search(TESTS, path)], "--binary")

    def changed_lines(self, paths: list[str]) -> tuple[list[str], list[str]]:
        """Return the lines that were added to these files, and those that were removed."""
        marks = "--output-indicator-new=>", "--output-indicator-old=<"
        lines = self._diff(paths, "-U0", *marks).decode(errors="replace").split("\n")
        return [one[1:] for one in lines if one[:1] == ">"], [one[1:] for one in lines if one[:1] == "<"]

    @cached_property
    def code_lines(self) -> tuple[list[str], list[str]]:
        return self.changed_lines(self.code)

    @property
    def change_digest(self) -> str:
        """It is the same for a commit and for its copy on another branch."""
        return digest(self.code, self.code_lines)[:16]

    def require_suitable(self) -> None:
        """Raise LeftOut for all that can be seen without running a test."""
        if len(self.parents) != 1:
            raise LeftOut("it is a merge" if self.parents else "it has no parent in this clone")
        if not self.tests:
            raise LeftOut("it changes no test")
        if not self.code:
            raise LeftOut("it changes no code")
        if not self.text:
            raise LeftOut("it has no message")
        if len(self.changes) > MAX_FILES:
            raise LeftOut("it is too large", f"over {MAX_FILES} files")
        for path, mode in self.changes.items():
            odd_test = re.search(self.restored, path) and mode not in _FILE_MODES
            if odd_test or mode == "160000" or re.search("[\ud800-\udfff]", path):
                raise LeftOut(
                    "it changes a submodule, a link among the tests, or a name that is not UTF-8", path
                )
        if sum(map(len, self.code_lines)) > MAX_CODE_LINES or len(self.patch) > MAX_PATCH_BYTES:
            raise LeftOut(
                "it is too large", f"over {MAX_CODE_LINES:,} lines of code, or {MAX_PATCH_BYTES:,} bytes"
            )


def commits(repository: Repository, head: str, test_command: str | None) -> Iterator[Commit]:
    """Yield `head` and all commits before it, the newest first."""
    for entry in repository.text("log", "-z", "--format=%H %P%n%B", head).split("\0")[:-1]:
        ids, _, message = entry.partition("\n")
        own, *parents = ids.split()
        yield Commit(repository, own, parents, message, test_command)
