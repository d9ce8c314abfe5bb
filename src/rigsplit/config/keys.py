"""Keeps the keys of models out of sandboxes."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from rigsplit.config.node import Loading, Node
from rigsplit.core.files import File
from rigsplit.core.phrase import Phrase
from rigsplit.core.task import Task
from rigsplit.models.providers import PROVIDERS, is_placeholder
from rigsplit.util.git import GitError, lines
from rigsplit.util.redaction import MARK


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
            loading.notes.append(Phrase("file_holds_key", name=name, task=task.id, mark=MARK))
    return cleaned


def refuse_keys_in_repo(task: Task, keys: Collection[str], loading: Loading) -> None:
    """A key in a commit cannot be replaced, as one in a task's own files is."""
    if not (task.repo and keys):
        return
    for repository in loading.repositories.values():
        try:
            found = repository.run("grep", "-lzF", "-f", "-", task.repo.commit, stdin=lines(keys))
        except GitError:  # Nothing matches, or the commit is another repository's.
            continue
        name = re.split("[:\0]", found.decode(errors="replace"))[1]
        loading.node(None, Path(task.source)).problem(
            f"{name} in the commit {task.repo.commit[:12]} holds a model's key, which must not reach a sandbox",
            "give the model a new key",
        )
        return


def keys_in(variables: set[str]) -> set[str]:
    """Return the keys that these variables hold. A short value is a dummy, which could match any text."""
    return {key for variable in variables if len(key := os.environ.get(variable, "")) >= 16}


def refuse_keys_in_settings(node: Node, variables: set[str]) -> None:
    """Refuse a model's key in `secrets`, `env` or a command.

    A tool on the host may be given a key by its variable's name, since the tool's results are redacted.
    """
    keys = keys_in(variables)
    for secret in node["secrets"].items() if node.name == "environment" else ():
        if (name := str(secret.value)) in variables or os.getenv(name.replace("\0", "")) in keys:
            secret.problem(
                f"{name} holds a model's key, which must not reach a sandbox", f"remove it from {secret.name}"
            )
    for name, item in {**node["env"].table(), "command": node["command"], "mcp": node["mcp"]}.items():
        if any(key in str(item.plain()) for key in keys):
            item.problem(f"{name} holds a model's key, which must not reach a sandbox", "remove it")
