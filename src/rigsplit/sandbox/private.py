"""Finds what a sandbox must not show, even in a folder such as /usr: the user's project, and answers."""

import contextlib
import os
import re
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from rigsplit.core.task import Repo
from rigsplit.sandbox.kit import PYTHON

# Folders that the system shares among programs. A project may lie in one, and is never the whole of one.
_SHARED = re.compile(r"usr|local|src|share|opt|s?bin|lib\w*|include|etc|games|python[\d.]*|\w+-packages")
_PROJECT_FILE = re.compile(r"\.env.*|.*\.(env|ya?ml|db|sqlite3?)(-wal|-shm)?")
_SYSTEM_PACKAGES = ("usr/lib*/python3*/*-packages", "usr/local/lib*/python3*/*-packages")
_known: set[Path] = set()
_databases: set[Path] = set()


def keep_private(path: str | Path) -> None:
    """Hide this task, script or config, and the project around it, from the sandboxes of this process."""
    # A task's source is text, which the locale may be unable to spell as a path.
    _known.add(Path(os.fsdecode(str(path).encode(errors="surrogateescape"))).resolve())


def is_projects_own(folder: str, name: str) -> bool:
    """Return whether this entry is the project's config or its git folder, which no mount shows."""
    if name == ".git":
        return Path(folder, name) in _git_folders()
    return name.endswith((".yaml", ".yml", ".json")) and Path(folder, name) in _known


def _git_folders() -> set[Path]:
    """The project's history holds its tasks' checks and solutions."""
    places = {path.parent for path in _known if not path.is_relative_to(Path(__file__).resolve().parents[1])}
    return {folder / ".git" for place in places for folder in (place, *place.parents)}


def keep_database_private(path: Path) -> None:
    """Hide this SQLite file and its logs, wherever they are mounted."""
    _databases.add(path)


def _database_files() -> Iterator[Path]:
    _databases.intersection_update([path for path in _databases if path.exists()])
    return (Path(f"{path}{end}") for path in _databases for end in ("", "-wal", "-shm"))


def _project_files(folder: Path) -> list[Path]:
    with contextlib.suppress(FileNotFoundError, PermissionError):
        return [path for path in folder.iterdir() if _PROJECT_FILE.fullmatch(path.name) and path.is_file()]
    return []


def _all_but_python(path: Path) -> Iterator[Path]:
    """Yield the path. If the sandbox's Python is installed in it, yield what lies beside that instead."""
    prefix = Path(PYTHON).parent.parent
    if path in prefix.parents:
        for child in path.iterdir():
            if not child.is_symlink():
                yield from _all_but_python(child)
    elif path != prefix:
        yield path


def _project_around(path: Path, system: Path) -> Iterator[Path]:
    """Yield the topmost folder on the way from `system` to `path` that is not shared, and files beside it."""
    place = system
    for name in path.relative_to(system).parts:
        place /= name
        if not _SHARED.fullmatch(name) and place not in Path(PYTHON).parents:
            break
        if place in Path(PYTHON).parents and not _SHARED.fullmatch(name):
            yield from _all_but_python(place)
    else:
        yield from _project_files(place)
        return
    yield place
    yield from _project_files(place.parent)


def private_paths(system_folders: Iterable[Path], with_mounts: bool) -> set[Path]:
    """Return what to hide. Whole projects are hidden only in system folders: a mount is meant to be seen."""
    found, places = set(_database_files()), set(_known)
    with contextlib.suppress(FileNotFoundError):  # the current folder may have been deleted
        found.add((Path.cwd() / ".env").resolve())
        if _project_files(Path.cwd()):
            places.add(Path.cwd())
    for system in system_folders:
        inside = f"{system}/"
        for place in places:
            if f"{place}/".startswith(inside):
                found.update(_project_around(place, system))
    if with_mounts:
        found |= _known | _git_folders()
    return {path for path in found if path.exists()}


def hidden_in(source: str, hidden: Iterable[Path]) -> Iterator[tuple[str, bool]]:
    """Yield the rest of each topmost hidden path in a mounted folder, and whether it is a folder."""
    covered: tuple[str, ...] = ()
    for path in sorted(map(str, hidden)):
        if path.startswith(f"{source}/") and not path.startswith(covered):
            covered += (f"{path}/",)
            yield path.removeprefix(source), os.path.isdir(path)


@cache
def own_package() -> set[Path]:
    """Return every copy of this package, since it holds the checks and solutions of the bundled tasks."""
    package = Path(__file__).resolve().parent.parent
    found = {package, *(folder / "rigsplit" for folder in _package_folders())}
    if package.parent.name == "src":  # a checkout
        found |= {package.parent.with_name(name) for name in (".git", "tests", "build", "dist")}
    if not PYTHON.startswith("/usr/"):
        found.add(Path(sysconfig.get_path("stdlib"), "site-packages"))
    return {path.resolve() for path in found if path.is_dir()}


@cache
def _package_folders() -> list[Path]:
    return [folder for pattern in _SYSTEM_PACKAGES for folder in Path("/").glob(pattern)]


def installed_copies(repo: Repo | None) -> set[Path]:
    """Find the host's copies of a repository's package. A release may hold the change that a task asks for."""
    if not repo:
        return set()
    return _copies(frozenset(_plain(name) for name in (repo.project, *repo.modules) if name))


def _plain(name: str) -> str:
    return name.lower().replace("-", "_")


@cache
def _copies(names: frozenset[str]) -> set[Path]:
    """A copy may be a package, a module, its bytecode, or metadata such as NAME-1.0.dist-info."""
    return {
        path.resolve()
        for folder in _package_folders()
        for path in (*folder.glob("*"), *folder.glob("__pycache__/*"))
        if _plain(re.split(r"[-.]", path.name)[0]) in names and path.exists()
    }
