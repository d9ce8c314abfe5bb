"""Tells apart Harbor tasks that have one name. Their users cannot rename them: the folders are a dataset's."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from rigsplit.config.node import Loading
from rigsplit.core.task import Task
from rigsplit.core.text import plural


def with_distinct_ids(tasks: Sequence[Task], loading: Loading) -> list[Task]:
    """Put folders in front of each Harbor task's id that another task has too. No other id changes."""
    by_id: dict[str, dict[str, Task]] = defaultdict(dict)
    for task in tasks:
        by_id[task.id][task.source] = task
    renamed: dict[str, str] = {}
    for namesakes in by_id.values():
        if len(namesakes) > 1:
            movable = [task for task in namesakes.values() if task.service]
            renamed |= _longer_ids(movable, {*by_id, *renamed.values()})
    if renamed:
        loading.warnings.append(
            f"Where Harbor tasks share a name, the id starts with the folder: {plural(len(renamed), 'task')}, "
            f"such as {min(renamed.values())}."
        )
    return [task.but(id=renamed.get(task.source, task.id)) for task in tasks]


def _longer_ids(tasks: Sequence[Task], taken: set[str]) -> dict[str, str]:
    """Return new ids by source, with as few folders as make them all differ."""
    folders = {task.source: _folders(task) for task in tasks}
    for depth in range(1, max(map(len, folders.values()), default=0) + 1):
        ids = {task.source: "/".join([*folders[task.source][-depth:], task.id]) for task in tasks}
        if len(set(ids.values()) - taken) == len(tasks):
            return ids
    return {}


def _folders(task: Task) -> tuple[str, ...]:
    path = Path(task.source)
    named_after_folder = path.name == task.id.rpartition("/")[2]
    return (path.parent if named_after_folder else path).parts[1:]
