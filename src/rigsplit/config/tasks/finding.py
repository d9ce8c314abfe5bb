"""Finds tasks in files, folders and the bundled suite."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rigsplit.config.consent import folder_of
from rigsplit.config.document import parse, read_document, read_text
from rigsplit.config.harbor.task import is_harbor_folder, local_image, read_harbor_folder
from rigsplit.config.node import Loading, Node, suggest
from rigsplit.config.tasks.bundled import select_bundled
from rigsplit.config.tasks.layouts import own_files, read_task_file, read_task_folder
from rigsplit.core.errors import Problem
from rigsplit.core.phrase import Phrase
from rigsplit.core.task import Task

SUITE = Path(__file__).parents[2] / "suite"
_TASK_KEY = re.compile(r"(?i)task[_ -]?id|initial_state|expected_final_state|checkpoints|check_script")
_CONFIG_KEYS = ("models", "model", "scaffolds", "tasks", "repeats")
_SKIPPED_FOLDERS = ("__pycache__", "__MACOSX", "node_modules")


def load_tasks(paths: Sequence[str | Path]) -> tuple[Task, ...]:
    """The tasks of files, folders and `builtin[:SELECTION]`. Raises one InputError for all problems."""
    loading = Loading()
    tasks = read_tasks([loading.node(str(path), name="tasks") for path in paths], loading)
    loading.finish()
    return tasks


def read_tasks(entries: Sequence[Node], loading: Loading, max_turns: int | None = None) -> tuple[Task, ...]:
    """`max_turns` is for tasks that set none."""
    finder = _Finder(loading, max_turns)
    tasks: dict[str, Task] = {}
    found = [(entry, task) for entry in entries for task in finder.find(entry)]
    distinct = _with_distinct_ids([task for _, task in found], loading)
    for (entry, _), task in zip(found, distinct, strict=True):
        if task.image and not task.service:
            task = task.but(image=local_image(task.image, loading.images))
        first = tasks.setdefault(task.id, task)
        if first.source != task.source:
            finder.ids.get(task.source, entry).problem(
                f"duplicate task id {task.id!r}, also used by {first.source}",
                "give one of them another task_id",
            )
    for check in finder.lone_checks:
        if check.resolve() not in loading.scripts:
            loading.node(None, check.parent).problem(f"has {check.name} but no task.md", "add task.md")
    if not tasks:
        loading.problems += [Problem(str(skip.warning)) for skip in loading.skipped]
    return tuple(tasks.values())


@dataclass
class _Finder:
    loading: Loading
    max_turns: int | None
    loaded: dict[Path, Task | None] = field(default_factory=dict)  # by real path, so none is read twice
    ids: dict[str, Node] = field(default_factory=dict)  # where each source gives its id
    lone_checks: list[Path] = field(default_factory=list)

    def find(self, entry: Node) -> list[Task]:
        if entry.is_table:
            entry.table(["builtin"])
            return self._builtin(entry["builtin"]) if "builtin" in entry else []
        written = str(entry.value) if entry.file is None else entry.text()  # an option may not be UTF-8
        if written.partition(":")[0] == "builtin":
            return self._builtin(entry.holding(written.partition(":")[2] or None))
        path = entry.folder / os.path.expanduser(written)
        if not os.path.exists(path):
            near = [each.name for each in path.parent.glob("*")] if os.path.isdir(path.parent) else []
            fix = suggest(path.name, ["builtin", *near], "paths in a config start at the config's folder")
            entry.problem(f"no such task file or folder: {path}", fix)
            return []
        self.loading.named = folder_of(path)
        problems = len(self.loading.problems), len(self.lone_checks)
        found = list(self._search(path) if path.is_dir() else self._named_file(path)) if written else []
        if not found and problems == (len(self.loading.problems), len(self.lone_checks)):
            entry.problem(
                f"no tasks in {path}",
                "a task is a folder with task.md and check.sh or with task.toml, or a YAML file with task_id",
            )
        return [task for task in found if task]

    def _search(self, top: Path) -> Iterator[Task | None]:
        """Each task beneath `top`, in the order of their names; None for one with a problem."""
        waiting, seen = [top], set()
        while waiting:
            path = waiting.pop()
            try:
                if path.is_dir():
                    if path.resolve() in seen:
                        continue
                    seen.add(path.resolve())
                    if _is_task_folder(path) or is_harbor_folder(path):
                        yield self._folder(path)
                        continue
                    self.lone_checks += filter(None, [own_files(path).get("check.sh")])
                    inside = [each for each in path.iterdir() if not each.name.startswith(".")]
                    waiting += sorted(
                        (each for each in inside if each.name not in _SKIPPED_FOLDERS), reverse=True
                    )
                elif path.suffix.lower() in (".yaml", ".yml"):
                    text = read_text(path, self.loading)
                    if text == "":
                        self.loading.node(None, path).problem("is empty", "write its task, or remove it")
                    elif text and (_TASK_KEY.search(text) or "description" in text):
                        node = parse(text, path, self.loading)
                        if node and _is_task(node):
                            yield self._file(node, path)
            except OSError as error:
                self.loading.node(None, Path(error.filename or path)).problem(
                    f"cannot be read: {error.strerror}"
                )

    def _named_file(self, path: Path) -> Iterator[Task | None]:
        if path.name.lower() in ("task.md", "task.yaml", "task.yml") and _is_task_folder(path.parent):
            yield from self._search(path.parent)
        elif path.name in ("task.toml", "instruction.md", "task.yaml") and is_harbor_folder(path.parent):
            yield self._folder(path.parent)
        elif path.suffix.lower() in (".yaml", ".yml", ".json") and (
            node := read_document(path, self.loading)
        ):
            if not _is_task(node) and any(key in node for key in _CONFIG_KEYS):
                node.problem("is a config, not a task", "give it with --config")
            else:
                yield self._file(node, path)

    def _file(self, node: Node, path: Path) -> Task | None:
        if path.resolve() not in self.loaded:
            self.ids[os.path.abspath(path)] = node["task_id"]
            self.loaded[path.resolve()] = read_task_file(node, path, self.max_turns)
        return self.loaded[path.resolve()]

    def _folder(self, path: Path) -> Task | None:
        if path.resolve() not in self.loaded:
            self.ids[os.path.abspath(path)] = self.loading.node(None, path)
            read = read_task_folder if _is_task_folder(path) else read_harbor_folder
            self.loaded[path.resolve()] = read(path, self.loading, self.max_turns)
        return self.loaded[path.resolve()]

    def _builtin(self, selection: Node) -> list[Task]:
        self.loading.named = SUITE.resolve()
        return select_bundled(SUITE, selection, self._bundled_task)

    def _bundled_task(self, path: Path) -> Task | None:
        return self._folder(path) if path.is_dir() else next(self._named_file(path), None)


def _is_task_folder(folder: Path) -> bool:
    own = own_files(folder).keys()
    return "task.md" in own or ("check.sh" in own and bool(own & {"task.yaml", "task.yml"}))


def _is_task(node: Node) -> bool:
    """Tells a task, even a faulty one, from a config or a data file."""
    if isinstance(node.value, str):
        return bool(_TASK_KEY.match(node.value))  # its colons are not YAML's
    described = "description" in node and any(key in node for key in ("tools", "max_turns", "solution"))
    listed = (node["tasks"].items() + node["task"].items()) if node.is_table else node.items()
    wrapped = any("task_id" in item and "description" in item for item in listed)
    return described or wrapped or (node.is_table and any(map(_TASK_KEY.fullmatch, node.value)))


def _with_distinct_ids(tasks: Sequence[Task], loading: Loading) -> list[Task]:
    """Put folders in front of each Harbor task's id that another has too, since a dataset's cannot be renamed."""
    by_id: dict[str, dict[str, Task]] = defaultdict(dict)
    for task in tasks:
        by_id[task.id][task.source] = task
    renamed: dict[str, str] = {}
    for namesakes in by_id.values():
        if len(namesakes) > 1:
            movable = [task for task in namesakes.values() if task.service]
            renamed |= _longer_ids(movable, {*by_id, *renamed.values()})
    if renamed:
        loading.notes.append(
            Phrase("ids_start_with_folder", count=len(renamed), example=min(renamed.values()))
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
