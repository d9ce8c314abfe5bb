"""A task's `repo`: one commit and its history, in packs that other tasks of that repository share."""

from collections.abc import Iterator
from itertools import pairwise

from rigsplit.config.node import Node
from rigsplit.config.tasks.python_project import import_names, project_name
from rigsplit.config.tasks.scripts import Scripts
from rigsplit.core.errors import InputError
from rigsplit.core.files import Content
from rigsplit.core.task import Repo, Task
from rigsplit.sandbox.inside.build_kit import WITHOUT
from rigsplit.util.git import GitError, Repository, lines

MAX_PACK_BYTES = 512 << 20
_LEAST_HISTORY = 256  # commits of the main line, where the repository has that many
# Packs end at multiples of these numbers of commits, so that commits near each other share most packs.
_STRIDES = (1024, 256, 64, 16, 4, 1)
PARTIAL_CLONE_FIX = "use a clone that has all its files: one made without --filter"


def read_repo(node: Node, scripts: Scripts) -> Repo | None:
    if not node:
        return None
    if not node.is_table:
        node.expected("a table, such as {path: ../project, commit: 3f2a9c1}")
        return None
    node.table(["path", "commit"])
    written, name = node["path"].text().replace("\0", ""), node["commit"].text()
    if not (written and name):
        return None
    path = node.host_path(written)
    opened = node.loading.repositories
    try:
        repository = opened[path] = opened.get(path) or Repository(path)
    except InputError as error:
        node["path"].problem(error.problems[0].message, error.problems[0].fix)
        return None
    if path == scripts.root.resolve() == scripts.folder.resolve():
        fix = "move the task into a folder of its own"
        node["path"].problem("is the task's own folder, whose files would show later commits", fix)
        return None
    for place in (repository.path, repository.git_dir):
        scripts.hide(node, place)
    if not (commit := repository.commit_id(name)):
        fix = "run `git fetch --unshallow` in it" if repository.shallow else "give a commit's id, or a tag"
        node["commit"].problem(f"{written} has no commit {node['commit']}", fix)
        return None
    try:
        return _repo(repository, commit, node)
    except GitError as error:
        node.problem(f"the commit {commit[:12]} cannot be read: {error}", PARTIAL_CLONE_FIX)
        return None


def _repo(repository: Repository, commit: str, node: Node) -> Repo | None:
    main_line = repository.text("rev-list", "--first-parent", "--reverse", commit).split()
    ends = [main_line[index] for index in _pack_ends(len(main_line) - 1)]
    shallow = _oldest_commits(repository, ends[0], commit)
    packs = []
    for previous, end in pairwise(["", *ends]):
        key = repository.path, ends[0], end
        if key not in node.loading.packs:
            wanted = [*(f"--shallow {one}" for one in shallow), end, *([f"^{previous}"] if previous else [])]
            pack = repository.run(
                "pack-objects", "--revs", "--thin", "--delta-base-offset", "--threads=1", "--stdout", "-q",
                stdin=lines(wanted),
            )  # fmt: skip
            if len(pack) > MAX_PACK_BYTES:
                fix = "use a shallow clone, or move bulky data under environment.mounts"
                node.problem(f"the repository has over {MAX_PACK_BYTES >> 20} MB to copy into each run", fix)
                return None
            node.loading.packs[key] = Content.of(node.loading.spool.keep(pack))
        packs.append(node.loading.packs[key])
    paths = repository.paths(commit)
    return Repo(
        commit=commit,
        packs=tuple(packs),
        shallow=tuple(shallow),
        project=project_name(repository, commit, paths),
        modules=import_names(paths),
    )


def _pack_ends(last: int) -> Iterator[int]:
    """Yield the places on the main line at which packs end. The first pack holds a single commit."""
    place = max(0, last - _LEAST_HISTORY) // _STRIDES[0] * _STRIDES[0]
    yield place
    for stride in _STRIDES:
        while place + stride <= last:
            place += stride
            yield place


def _oldest_commits(repository: Repository, first: str, last: str) -> list[str]:
    """Return the commits from `first` to `last` that have a parent which is left out."""
    listed = repository.text("rev-list", "--parents", last, "--not", f"{first}^@").splitlines()
    parents = {commit: others for commit, *others in map(str.split, listed)}
    return sorted(
        commit
        for commit, others in parents.items()
        if commit in repository.shallow or any(parent not in parents for parent in others)
    )


def without_own_release(task: Task) -> Task:
    """Keep the repository's own package out of the sandbox, even if another package depends on it."""
    if not (task.repo and task.repo.project and task.environment.python):
        return task
    python = (*task.environment.python, WITHOUT + task.repo.project)
    return task.but(environment=task.environment.but(python=python))
