"""Writes a commit as an ordinary task folder."""

import base64
import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from rigsplit.config.tasks.python_project import project_name
from rigsplit.core.task import Environment
from rigsplit.studies.make_tasks.from_git.history import EXECUTABLE, REMOVED, Commit
from rigsplit.studies.make_tasks.from_git.measuring import Measured
from rigsplit.util.text import brief, printable

_INSIDE = Path(__file__).with_name("inside")
_NEEDS_BUILD = re.compile(r"\.(c|cc|cpp|h|pyx|pxd|rs)$")
_PACKAGING = {"pyproject.toml", "setup.py", "setup.cfg"}
_CONTEXT = (
    "The workspace is a git repository. The task is the message of a commit that has not been made yet: "
    "change the code so that the message is true. You need not commit. Tests that you cannot see decide, and "
    "tests that pass now must still pass. Run the tests with: {command}"
)


def _package_folders(commit: Commit) -> list[str]:
    """Return the folders from which the repository's Python code is imported. There may be none."""
    paths = [path for path in (*commit.paths_before, *commit.code) if path.endswith(".py")]
    tops = [top for top in ("src", "lib", "python") if any(path.startswith(f"{top}/") for path in paths)]
    return [*(top for top in tops if f"{top}/__init__.py" not in paths), "."] if paths else []


def _solution(patch: bytes) -> str:
    apply = "git apply --whitespace=nowarn"
    with suppress(UnicodeDecodeError):
        if printable(text := patch.decode()) == text:
            return f"{apply} <<'END_OF_PATCH'\n{text}END_OF_PATCH\n"
    # A script is read as text, which would change line ends and other encodings.
    return f"base64 -d <<'END_OF_PATCH' | {apply}\n{base64.encodebytes(patch).decode()}END_OF_PATCH\n"


def _path_to(clone: Path, folder: Path) -> str:
    """A relative path lets the two move together. That makes no sense if they share only the root."""
    return str(clone) if os.path.commonpath([clone, folder]) == os.sep else os.path.relpath(clone, folder)


def write_files(folder: Path, commit: Commit) -> None:
    hidden = folder / "hidden"
    hidden.mkdir(parents=True)
    (folder / "task.md").write_text(commit.text + "\n", encoding="utf-8")
    (folder / "solution.sh").write_text(_solution(commit.patch), encoding="utf-8")
    for name in ("check.py", "install.py", "rigsplit_outcomes.py"):
        shutil.copyfile(_INSIDE / name, hidden / name)
    for name, mode in commit.changes.items():
        if re.search(commit.restored, name) and mode != REMOVED:
            path = hidden / "files" / name
            if ".." in Path(name).parts or not path.is_relative_to(hidden):
                raise OSError(f"the commit names a file outside its repository: {name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(commit.repository.run("cat-file", "blob", f"{commit.id}:{name}"))
            if mode == EXECUTABLE:
                path.chmod(0o755)


def write_settings(
    folder: Path, commit: Commit, environment: Environment, measured: Measured, flags: Mapping[str, str]
) -> None:
    packages, changed = _package_folders(commit), commit.changes.keys()
    rebuild = changed & _PACKAGING or any(map(_NEEDS_BUILD.search, (*commit.paths_before, *changed)))
    plan = {
        "command": commit.test_command,
        "project": project_name(commit.repository, commit.parent, commit.paths_before),
        "rebuild": packages if rebuild else [],
        "restored": commit.restored,
        "removed": [path for path, mode in commit.changes.items() if mode == REMOVED],
        "fail_before": measured.fail_before,
        "pass_before": measured.pass_before,
    }
    (folder / "hidden/plan.json").write_text(json.dumps(plan, indent=0) + "\n")
    settings: dict[str, Any] = {
        "context": _CONTEXT.format(command=commit.test_command or "python -m pytest"),
        "repo": {"path": _path_to(commit.repository.path, folder), "commit": commit.parent},
        "hidden_files": ["hidden"],
        "initial_state": {"setup_script": shlex.join(["hidden/install.py", *packages])} if packages else {},
        "expected_final_state": {"check_script": "hidden/check.py"},
        "environment": environment.model_dump(mode="json", exclude_defaults=True),
        "requires": ["git"],
        "max_turns": 100,
        "timeout_seconds": 1800,
        "script_timeout_seconds": measured.seconds_allowed,
        "tags": list(flags),
    }
    notes = [f"Made from the commit {commit.id}.", *(f"{name}: {detail}" for name, detail in flags.items())]
    with open(folder / "task.yaml", "w", encoding="utf-8") as file:
        file.writelines(f"# {printable(brief(note, 300))}\n" for note in notes)
        yaml = YAML()
        yaml.width = 10_000
        yaml.dump({key: value for key, value in settings.items() if value}, file)
