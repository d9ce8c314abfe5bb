"""Which runs an experiment needs, and the hash that says whether a stored run is one of them."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from rigsplit.agent import prompts
from rigsplit.core.errors import InputError, Problem, Stop
from rigsplit.core.experiment import Experiment, RunSpec
from rigsplit.core.frozen import digest
from rigsplit.core.task import Action, Task
from rigsplit.experiment.solutions import actions_of, unmanned
from rigsplit.sandbox import choose_backend
from rigsplit.scoring.score import SCORING_KEYS, Rubric
from rigsplit.store import Slot

METADATA_KEYS = (
    "difficulty",
    "category",
    "tags",
    "source",
    "requires",
    "exclusive",
    "solution",
    "wrong_solutions",
)
_HASHED_BYTES = 2**24  # a larger mounted file is known by its size and date


def folder_digest(root: str) -> str:
    hashed = hashlib.sha256()
    for path in sorted(Path(root).rglob("*")) or [Path(root)]:
        if path.is_file() and "__pycache__" not in path.parts:
            status = path.stat()
            large = status.st_size > _HASHED_BYTES
            hashed.update(
                repr((str(path.relative_to(root)), status.st_size, large and status.st_mtime_ns)).encode()
            )
            hashed.update(b"" if large else path.read_bytes())
    return hashed.hexdigest()


def _told_apart(identities: dict[str, str]) -> dict[str, str]:
    """Two entries with the same settings get runs of their own, so that comparing them shows the noise."""
    seen: Counter[str] = Counter()
    for name, identity in identities.items():
        seen[identity] += 1
        identities[name] = f"{identity}/{seen[identity]}"
    return identities


class Plan:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.tasks = {task.id: task for task in experiment.tasks}
        self.models = {model.name: model for model in experiment.models}
        self.scaffolds = {scaffold.name: scaffold for scaffold in experiment.scaffolds}
        self.rubrics = {task.id: Rubric.of(task, experiment) for task in experiment.tasks}
        self.backends: dict[str, str] = {}
        self._solutions: dict[str, asyncio.Task[list[tuple[Action, ...]]]] = {}
        self._folder_digest = cache(folder_digest)

    async def prepare(self) -> None:
        """Refuses every task that cannot run here, all at once, before any model is called."""
        problems: dict[Problem, None] = {}
        for task in self.experiment.tasks:
            try:
                backend = await choose_backend(self.experiment.sandbox, task)
                await backend.prepare(task)
                self.backends[task.id] = backend.name
            except InputError as error:
                problems |= dict.fromkeys(error.problems)
        if problems:
            raise InputError(*problems)

    def _task_identity(self, task: Task) -> str:
        mounts = sorted(
            (inside, self._folder_digest(host)) for host, inside in task.environment.mounts.items()
        )
        # Mounts count by content, so that a project can move. The two namespace backends give the same machine.
        portable = task.but(environment=task.environment.but(mounts={}))
        backend = self.backends[task.id].replace("unshare", "bubblewrap")
        scripts = sorted(script.digest() for script in task.checkpoint_scripts)
        return digest(portable.digest(*SCORING_KEYS, *METADATA_KEYS), scripts, mounts, backend)

    def slots(self) -> Iterator[Slot]:
        """Cells take turns, so that an outage or an early stop hits all alike."""
        experiment = self.experiment
        shared = digest(prompts.VERSION, experiment.seed, experiment.run_limits.digest())
        tasks = {task.id: self._task_identity(task) for task in experiment.tasks}
        solutions = {
            task.id: [one.digest() for one in (task.solution, *task.wrong_solutions) if one]
            for task in experiment.tasks
        }
        models = _told_apart({model.name: model.identity() for model in experiment.models})
        scaffolds = _told_apart({scaffold.name: scaffold.digest("name") for scaffold in experiment.scaffolds})
        for repeat in range(experiment.repeats):
            for task in tasks:
                for scaffold in scaffolds:
                    for model in models:
                        followed = solutions[task] if self.models[model].simulated else None
                        key = digest(
                            shared, tasks[task], models[model], scaffolds[scaffold], followed, repeat
                        )
                        yield Slot(task, model, scaffold, repeat, key, self.rubrics[task].digest)

    async def spec(self, task: str, model: str, scaffold: str, repeat: int = 0) -> RunSpec:
        spec = RunSpec(
            task=self.tasks[task],
            model=self.models[model],
            scaffold=self.scaffolds[scaffold],
            repeat=repeat,
            seed=self.experiment.seed,
            sandbox=self.experiment.sandbox,
            limits=self.experiment.run_limits,
        )
        if not spec.model.simulated:
            return spec
        if task not in self._solutions:
            self._solutions[task] = asyncio.create_task(self._resolve_solutions(spec.task))
        right, wrong = await self._solutions[task]
        return spec.but(solution=right, wrong_solution=wrong)

    async def _resolve_solutions(self, task: Task) -> list[tuple[Action, ...]]:
        spec = unmanned(task, self.experiment.seed, self.experiment.sandbox)
        wanted = task.solution, next(iter(task.wrong_solutions), None)
        try:
            return [await actions_of(solution, spec) if solution else () for solution in wanted]
        except Stop as stop:
            message = f"a simulated model cannot follow the solution of {task.id}: {stop}"
            raise InputError(Problem(message, task.source, fix="run `rigsplit validate` on it")) from None
