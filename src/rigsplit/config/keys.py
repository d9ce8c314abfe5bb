"""Keeps the keys of models out of the files that tasks bring."""

import os
from collections.abc import Iterable

from rigsplit.config.node import Loading
from rigsplit.core.files import File
from rigsplit.core.redaction import MARK
from rigsplit.core.task import Task
from rigsplit.models.providers import PROVIDERS, is_placeholder


def model_keys(variables: Iterable[str]) -> set[str]:
    """Return the keys in these variables, and in those of every known provider."""
    names = {*variables, *(provider.api_key_env for provider in PROVIDERS.values())}
    keys = {os.environ.get(name, "").strip() for name in names}
    return {key for key in keys if not is_placeholder(key)}


def without_keys(task: Task, keys: set[str], loading: Loading) -> Task:
    """A task's files go into the sandbox and the database, so a key in one of them is replaced first."""
    if not keys:
        return task
    return task.but(
        files=_cleaned(task.files, task, keys, loading),
        hidden_files=_cleaned(task.hidden_files, task, keys, loading),
    )


def _cleaned(files: dict[str, File], task: Task, keys: set[str], loading: Loading) -> dict[str, File]:
    cleaned = dict(files)
    for name, file in files.items():
        data = original = file.data
        for key in sorted(keys, key=len, reverse=True):
            data = data.replace(os.fsencode(key), MARK.encode())
        if data != original:
            cleaned[name] = File(content=loading.spool.keep(data), executable=file.executable)
            loading.warnings.append(
                f"{name} of the task {task.id} holds a model's key. Runs get {MARK} in its place."
            )
    return cleaned
