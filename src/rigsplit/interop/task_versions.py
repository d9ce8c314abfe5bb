"""Makes the tasks of imported trials, and keeps the versions of one task apart."""

from collections import defaultdict
from collections.abc import Sequence

from rigsplit.core.frozen import digest
from rigsplit.core.task import Task
from rigsplit.core.text import path_text, plural
from rigsplit.interop.trials import Trial, Warn, list_names


def tasks_of(
    trials: Sequence[Trial], deciding: dict[str, list[str]], ignore_versions: bool, warn: Warn
) -> list[Task]:
    """Return each trial's task. Each version of a task gets its own id, so two versions are never paired."""

    def version(trial: Trial) -> str:
        if ignore_versions:
            return "any"
        scorers = {name.partition(".")[0] for name in deciding[trial.group]}
        graders = {name: options for name, options in trial.graders.items() if name in scorers}
        if graders:
            return digest(trial.version, graders)[:8]
        return digest(trial.version)[:8]

    versioned = {trial.task for trial in trials if trial.version}
    versions: dict[str, dict[str, Trial]] = defaultdict(dict)
    for trial in trials:
        if trial.version or not (versions[trial.task] or trial.task in versioned):
            versions[trial.task].setdefault(version(trial), trial)
    if changed := {task for task, found in versions.items() if len(found) > 1}:
        warn(
            f"{plural(len(changed), 'task')} came in several versions, which are kept apart as NAME@VERSION: "
            f"{list_names(changed)}. If the change does not matter, add --ignore task_version"
        )
    tasks = {
        (task, version_id): Task(
            id=f"{task}@{version_id}" if task in changed else task,
            # `compare` sees a new version through this text.
            description=f"{first.description}\n\n(Imported from {first.harness}; version {version_id}.)".lstrip(),
            tools=(),
            category=first.group if first.group != task else None,
            source=path_text(first.file),
            imported_from=first.harness,
            **first.reference,
        )
        for task, found in versions.items()
        for version_id, first in found.items()
    }

    def task_of(trial: Trial) -> Task:
        # A trial that never ran may not know its version. It then joins the task's first version.
        first_version = next(iter(versions[trial.task]))
        return tasks.get((trial.task, version(trial))) or tasks[trial.task, first_version]

    return [task_of(trial) for trial in trials]


def as_in_run(task: Task, trial: Trial) -> Task:
    """Return the task with this run's own first messages, since each conversation starts in its own words."""
    if not trial.opening:
        return task
    return task.but(description=_said_by("user", trial), context=_said_by("system", trial))


def _said_by(role: str, trial: Trial) -> str:
    return "\n\n".join(message.content for message in trial.opening if message.role == role)
