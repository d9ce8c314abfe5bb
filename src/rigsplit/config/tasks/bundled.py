"""Chooses among the bundled tasks.

The main suite is the tasks at the top of `suite/`. Every other folder there that holds tasks is a named set.
A task's id is the name of its folder or the stem of its YAML file, so it can be found without being read.
A set may declare tools in `tools.json`, as a config does under `tools`. No other folder of tasks may.
"""

import re
from collections.abc import Callable
from itertools import groupby
from pathlib import Path

from rigsplit.config.document import read_document
from rigsplit.config.node import Loading, Node
from rigsplit.config.tools.sources import equip, read_tool_sources
from rigsplit.core.task import Task


def select_bundled(suite: Path, selection: Node, load: Callable[[Path], Task | None]) -> list[Task]:
    """Return the tasks that meet every condition. `load` reads one task, or reports why it cannot."""
    conditions = _conditions(selection)
    problems = len(selection.loading.problems)
    sets, ids = conditions.pop("set", []), conditions.pop("id", [])
    paths = _candidates(suite, sets, ids)
    if not paths:
        return []  # The unknown set or id has been reported.
    everything: list[Task] = []
    for folder, inside in groupby(paths, key=lambda path: path.parent):
        everything += _load_with_tools(folder, list(inside), load, selection.loading)
    tasks = everything = [task.but(source="builtin") for task in everything]
    for key, items in conditions.items():
        known = sorted({value for task in everything for value in _values(task, key)})
        chosen: set[str | None] = set()
        for item in items:
            chosen |= _difficulties(item) if key == "difficulty" else {item.choice(key, known)}
        tasks = [task for task in tasks if chosen & _values(task, key)]
    if not tasks and problems == len(selection.loading.problems):
        selection.problem("no bundled task matches the whole selection", "drop or widen a condition")
    return tasks


def _load_with_tools(
    folder: Path, paths: list[Path], load: Callable[[Path], Task | None], loading: Loading
) -> list[Task]:
    """Read tasks of one set. They see the set's tools and not the config's, so the names cannot clash."""
    config_tools, loading.own_tools = loading.own_tools, []
    try:
        declared = read_document(folder / "tools.json", loading) if (folder / "tools.json").exists() else None
        sources = read_tool_sources(declared) if declared else []
        return [equip(task, sources, loading) for task in map(load, paths) if task]
    finally:
        loading.own_tools = config_tools


def _candidates(suite: Path, sets: list[Node], ids: list[Node]) -> list[Path]:
    """Return the paths of the tasks that the named sets and ids allow."""
    paths, known_sets = _tasks_in(suite), _sets(suite)
    if sets:
        names = [item.choice("bundled set", list(known_sets)) for item in sets]
        paths = {id: path for name in names if name for id, path in known_sets[name].items()}
    elif ids:
        paths |= {id: path for tasks in known_sets.values() for id, path in tasks.items()}
    if not ids or not paths:
        return list(paths.values())
    wanted = [item.choice("bundled task", list(paths)) for item in ids]
    return [path for id, path in paths.items() if id in wanted]


def _sets(suite: Path) -> dict[str, dict[str, Path]]:
    folders = [path for path in sorted(suite.iterdir()) if path.is_dir() and not (path / "task.md").exists()]
    return {folder.name: tasks for folder in folders if (tasks := _tasks_in(folder))}


def _tasks_in(folder: Path) -> dict[str, Path]:
    found = {path.parent.name: path.parent for path in folder.glob("*/task.md")}
    found |= {path.stem: path for path in folder.glob("*.yaml")}
    return dict(sorted(found.items()))


def _conditions(node: Node) -> dict[str, list[Node]]:
    """Read `ID,tag=zh,difficulty=1-3`, or a table, as the values wanted for each key."""
    if not node.is_table:
        terms: dict[str, list[str]] = {}
        for term in (term for item in node.items() for term in re.split("[,，]", item.text())):
            key, _, value = term.rpartition("=")
            terms.setdefault(key.strip() or "id", []).append(value)
        node = node.holding(terms)
    given = node.table(["set", "id", "category", "tag", "difficulty"])
    return {key: item.items() for key, item in given.items()}


def _values(task: Task, key: str) -> set[str]:
    return set(task.tags) if key == "tag" else {str(getattr(task, key))}


def _difficulties(node: Node) -> set[str]:
    found = re.fullmatch(r"([1-5])(?:-([1-5]))?", node.text())
    if not found:
        node.expected("from 1 to 5, or a range such as 1-3")
        return set()
    return {str(level) for level in range(int(found[1]), int(found[2] or found[1]) + 1)}
