"""Reads from a commit's files which packages its build and its tests need. None of its code is run."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from rigsplit.config.tasks.python_project import ini_table, lookup, project_name, setup_arguments, toml_table
from rigsplit.util.git import Repository

_FOR_RUNNING = re.compile(r"requirements(/(base|main|common|default))?\.txt")
_FOR_TESTS = re.compile(
    r"requirements[-_./]test(s|ing)?\.txt|tests?[-_/]requirements\.txt|tests?/requirements[-_]test\.txt"
)
_FOR_DEVELOPMENT = re.compile(r"requirements[-_./]dev\.txt|dev[-_]requirements\.txt")
_TEST_GROUPS, _DEVELOPMENT_GROUPS = ("test", "tests", "testing"), ("dev", "develop", "development")
# Lists for developers name these large tools, which tests hardly ever import.
_TOOLS = re.compile(
    r"(ruff|mypy|pyright|black|isort|flake8|pylint|pre-commit|tox|nox|twine|build|sphinx|furo|mkdocs|mkdocstrings"
    r"|types|codecov|coveralls|ipython|ipdb|jupyter|bump2?version|check-manifest|pip|uv|hatch)(-.*)?"
)


def _texts(value: Any) -> Iterator[str]:
    """Yield the lines in a text, or in lists of texts."""
    if isinstance(value, str):
        for line in value.replace("\\\n", " ").splitlines():
            if line := re.sub(r"(^|\s)(#|--hash).*", "", line).strip():
                yield line
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _from_poetry(table: Any) -> list[str]:
    """Poetry's ^1.2 and ~1.2 become upper bounds. Its other forms count as any version."""
    lines = []
    for name, entry in _table(table).items():
        details = entry if isinstance(entry, dict) else {"version": entry}
        if name == "python" or details.keys() & {"optional", "path", "git", "url"}:
            continue
        version, bound = str(details.get("version")), ""
        if found := re.fullmatch(r"([~^])(\d+)(?:\.(\d+))?[\w.]*", version):
            keeps_minor = found[3] and (found[1] == "~" or found[2] == "0")
            bound = f"<{found[2]}.{int(found[3]) + 1}" if keeps_minor else f"<{int(found[2]) + 1}"
        lines.append(f"{name}[{','.join(_texts(details.get('extras')))}]{bound}")
    return lines


class _Files:
    def __init__(self, repository: Repository, commit: str) -> None:
        self._repository, self._commit, self.paths = repository, commit, set(repository.paths(commit))
        self.project = project_name(repository, commit, self.paths)
        self.pyproject = toml_table(self._read("pyproject.toml"))
        self.setup_cfg, self.setup = (
            ini_table(self._read("setup.cfg")),
            setup_arguments(self._read("setup.py")),
        )
        self.poetry = lookup(self.pyproject, "tool", "poetry")
        self.extras = {
            **_table(self.setup.get("extras_require")),
            **self.setup_cfg.get("options.extras_require", {}),
            **_table(lookup(self.pyproject, "tool", "flit", "metadata", "requires-extra")),
            **_table(lookup(self.pyproject, "project", "optional-dependencies")),
        }

    def _read(self, path: str) -> str:
        return self._repository.read_text(self._commit, path) if path in self.paths else ""

    def _named(self, pattern: re.Pattern[str]) -> list[str]:
        return [f"-r {path}" for path in sorted(self.paths) if pattern.fullmatch(path)]

    def _setup(self, key: str) -> list[Any]:
        return [self.setup.get(key), lookup(self.setup_cfg, "options", key)]

    def _group(self, name: str, depth: int = 0) -> list[Any]:
        items = lookup(self.pyproject, "dependency-groups", name)
        return [
            self._group(str(item.get("include-group")), depth + 1) if isinstance(item, dict) else item
            for item in (items if isinstance(items, list) and depth < 5 else [])
        ]

    def _groups(self, names: tuple[str, ...]) -> list[Any]:
        poetry = [_from_poetry(lookup(self.poetry, "group", name, "dependencies")) for name in names]
        return [poetry, *([self.extras.get(name), self._group(name)] for name in names)]

    def for_building(self) -> list[Any]:
        if not self.paths & {"pyproject.toml", "setup.py"}:
            return []
        backend = str(lookup(self.pyproject, "build-system", "build-backend"))
        declared = lookup(self.pyproject, "build-system", "requires")
        # hatchling asks for `editables` only once it runs.
        editables = "editables" if backend.startswith("hatchling") else None
        return ["setuptools" if declared is None else declared, editables, self._setup("setup_requires")]

    def for_running(self) -> list[Any]:
        declared = [
            lookup(self.pyproject, "project", "dependencies"),
            lookup(self.pyproject, "tool", "flit", "metadata", "requires"),
            _from_poetry(lookup(self.poetry, "dependencies")),
            self._setup("install_requires"),
        ]
        return declared if any(_texts(declared)) else self._named(_FOR_RUNNING)

    def for_tests(self) -> list[Any]:
        tox = ini_table(self._read("tox.ini")).get("testenv", {})
        declared = [
            self._groups(_TEST_GROUPS),
            self._setup("tests_require"),
            self._named(_FOR_TESTS),
            tox.get("deps", "").replace("{toxinidir}/", ""),
            [self.extras.get(name) for name in re.findall(r"[\w-]+", tox.get("extras", ""))],
        ]
        if any(_texts(declared)):
            return declared
        return [
            self._groups(_DEVELOPMENT_GROUPS),
            _from_poetry(lookup(self.poetry, "dev-dependencies")),
            lookup(self.pyproject, "tool", "uv", "dev-dependencies"),
            self._named(_FOR_DEVELOPMENT),
        ]

    def parse(self, value: Any, seen: set[str], folder: str = "") -> Iterator[Requirement]:
        """Follow included files and the project's own extras. Paths, URLs and pip's options are dropped."""
        for line in _texts(value):
            if included := re.fullmatch(r"(?:-r ?|--requirement[ =])(.+)", line):
                path = posixpath.normpath(posixpath.join(folder, included[1]))
                if path not in seen:
                    seen.add(path)
                    yield from self.parse(self._read(path), seen, posixpath.dirname(path))
                continue
            try:
                requirement = Requirement(re.sub(r"^(-e ?)?\.(?=\[)", self.project, line))
            except InvalidRequirement:
                continue
            if canonicalize_name(requirement.name) == self.project:
                for extra in sorted(requirement.extras - seen):
                    seen.add(extra)
                    yield from self.parse(self.extras.get(extra), seen)
            elif not (requirement.url or re.search(r"(?i)\.(zip|whl|tar|t[gbxl]z)\b", requirement.name)):
                yield requirement


def _normal(requirement: Requirement) -> str:
    """pip takes the newest version anyway. Without lower bounds, many commits need the same packages."""
    bounds = [str(one) for one in requirement.specifier if one.operator not in (">", ">=")]
    requirement.name, requirement.specifier = name_of(str(requirement)), SpecifierSet(",".join(bounds))
    return str(requirement)


def name_of(line: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", line)[0])


def read_requirements(repository: Repository, commit: str) -> set[str]:
    files = _Files(repository, commit)
    needed = list(files.parse([files.for_building(), files.for_running()], set()))
    for_tests = [
        one for one in files.parse(files.for_tests(), set()) if not _TOOLS.fullmatch(name_of(one.name))
    ]
    return set(map(_normal, [*needed, *for_tests]))
