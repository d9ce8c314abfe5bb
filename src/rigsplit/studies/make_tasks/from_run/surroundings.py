"""What a run's task took from outside its own folder: a repository, and the config's environment."""

import os
from collections.abc import Iterator
from pathlib import Path

from rigsplit.config.document import read_document
from rigsplit.config.environment import is_index_package
from rigsplit.config.layouts import own_files
from rigsplit.config.node import Loading
from rigsplit.core.task import Environment, Task

_UNKNOWN_CLONE = "PATH/OF/YOUR/CLONE"


def clone_path(task: Task, folder: Path) -> str:
    """Return the way from the new folder to the repository. Only the first task's file says where that is."""
    file: Path | None = Path(task.source)
    if file and file.is_dir():
        own = own_files(file)
        file = own.get("task.yaml") or own.get("task.yml")
    node = read_document(file, Loading()) if file else None
    written = node and node["repo"]["path"].value
    if not (node and isinstance(written, str)):
        return _UNKNOWN_CLONE
    return os.path.relpath((node.folder / os.path.expanduser(written)).resolve(), folder.resolve())


def own_part(environment: Environment) -> Environment:
    """Leave out what only a config may set."""
    python = tuple(filter(is_index_package, environment.python))
    return environment.but(python=python, secrets=(), forward=(), bridge_only=False)


def environment_warnings(environment: Environment) -> Iterator[str]:
    local = [
        line for line in environment.python if not (is_index_package(line) or line.startswith(("-", "#")))
    ]
    if environment.secrets or environment.forward or local:
        yield "The task needs the first config's `environment`, for its secrets, services or own packages."
    if environment.env or environment.mounts:
        yield "The task's `environment` holds the run's variables and mounts, with this machine's paths."
