"""Finds the exact versions that a commit's task installs, so that its tests end the same way next year."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from packaging.version import InvalidVersion, Version

from rigsplit.config.environment import merge
from rigsplit.core.errors import InputError
from rigsplit.core.task import Environment, Task
from rigsplit.run.attempt import Attempt, run_attempt
from rigsplit.run.solutions import spec_without_model
from rigsplit.sandbox.cache import once
from rigsplit.sandbox.environment import KIT
from rigsplit.studies.make_tasks.from_git.history import Commit, LeftOut
from rigsplit.studies.make_tasks.from_git.requirements import name_of, read_requirements
from rigsplit.util.git import Repository
from rigsplit.util.text import brief_end

_MOST_TRIES = 5
_LIST_VERSIONS = """
from importlib.metadata import distributions
for one in distributions():
    if not one.read_text("direct_url.json"):  # The config's own, from a path, cannot be named by version.
        print(f"{one.name}=={one.version}")
"""
# These build tools read the version from git's tags, which a sandbox does not get.
_VERSION_VARIABLES = {
    "setuptools-scm": "SETUPTOOLS_SCM_PRETEND_VERSION",
    "pdm-backend": "PDM_BUILD_SCM_VERSION",
    "poetry-dynamic-versioning": "POETRY_DYNAMIC_VERSIONING_BYPASS",
    "uv-dynamic-versioning": "UV_DYNAMIC_VERSIONING_BYPASS",
    "pbr": "PBR_VERSION",
}
Lines = tuple[str, ...]


class Packages:
    def __init__(
        self, repository: Repository, head: str, base: Environment, sandbox: str, say: Callable[[str], None]
    ) -> None:
        """`base` is the config's environment."""
        self._repository, self._head, self._base = repository, head, base
        self._sandbox, self._say = sandbox, say

    @cached_property
    def _newest(self) -> set[str]:
        return read_requirements(self._repository, self._head)

    @cached_property
    def _tags(self) -> dict[str, str]:
        return self._repository.tags()

    async def environment(self, commit: Commit) -> Environment:
        """The agent starts at the parent and must reach the commit, so it gets what either needs."""
        wanted = read_requirements(self._repository, commit.id)
        names = set(map(name_of, wanted))
        wanted |= {
            one for one in read_requirements(self._repository, commit.parent) if name_of(one) not in names
        }
        if wanted and wanted <= self._newest:  # Each different list costs an installation.
            wanted = set(self._newest)
        if "pytest" in (commit.test_command or "pytest") and "pytest" not in map(name_of, wanted):
            wanted.add("pytest")
        lines = tuple(sorted(wanted))
        pins = await once((self, lines), lambda: self._resolve(lines)) if lines else ()
        if isinstance(pins, str):
            raise LeftOut("its packages cannot be installed as wheels", pins, may_change=True)
        variables = [_VERSION_VARIABLES[name] for name in map(name_of, pins) if name in _VERSION_VARIABLES]
        return Environment(python=pins, env={name: self._version_at(commit.parent) for name in variables})

    async def _resolve(self, lines: Lines) -> Lines | str:
        """Return the versions, or else pip's error. What has no wheel loses its bounds, and is then dropped."""
        first_error = ""
        for _ in range(_MOST_TRIES):
            self._say(f"Installing {', '.join(lines)}")
            try:
                return await self._installed_versions(lines)
            except InputError as error:
                printed = str(error)
            first_error = first_error or brief_end(printed, 300)
            missing = re.search(r"No matching distribution found for (\S+)", printed)
            culprits = [line for line in lines if missing and name_of(line) == name_of(missing[1])] or lines
            looser = {re.sub(r"^([^<=!~;]+)[^;]*", r"\1", line) for line in culprits}
            if looser == set(culprits):
                if culprits is lines or "pytest" in looser or looser == set(lines):
                    break
                looser = set()
            lines = tuple(sorted({*lines} - {*culprits} | looser))
        return first_error

    async def _installed_versions(self, lines: Lines) -> Lines:
        found: list[str] = []

        async def look(attempt: Attempt) -> None:
            output = await attempt.sandbox.run([f"{KIT}/bin/python", "-I", "-c", _LIST_VERSIONS], 120)
            found.extend(output.text.split() if output.exit_code == 0 else ())

        task = Task(id="packages", description="", environment=merge(self._base, Environment(python=lines)))
        ending = await run_attempt(spec_without_model(task, 0, self._sandbox), [look], check=False)
        if not found:
            raise InputError(str(ending.detail) or "the installed packages could not be listed")
        return tuple(sorted(f"{name_of(pin)}=={pin.partition('==')[2]}" for pin in found))

    def _version_at(self, commit: str) -> str:
        """Return the highest version that was tagged by then. A later one would be a hint."""
        past, versions = set(self._repository.text("rev-list", commit).split()), [Version("0.1")]
        for name, target in self._tags.items():
            if target in past:
                with suppress(InvalidVersion):
                    versions.append(Version(re.sub(r"^\D+", "", name)))
        return str(max(versions))
