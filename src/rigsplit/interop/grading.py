"""What each imported run was graded on: the reward that decides it, and the version of its task."""

from collections import defaultdict
from collections.abc import Sequence
from math import isfinite

from rigsplit.core.errors import UNSCORED, InputError, Problem
from rigsplit.core.frozen import digest
from rigsplit.core.phrase import Phrase
from rigsplit.core.task import Task
from rigsplit.core.trace import Ending, Output
from rigsplit.interop.trials import Trial, Warn, list_names
from rigsplit.util.text import brief, path_text, plural


def deciding_rewards(trials: Sequence[Trial], wanted: Sequence[str]) -> dict[str, list[str]]:
    """Return, for each group of tasks, the names of the rewards that may decide a run, best first."""
    by_group: dict[str, set[str]] = defaultdict(set)
    for trial in trials:
        by_group[trial.group] |= trial.rewards.keys()
    known = set().union(*by_group.values())
    if unknown := set(wanted) - known:
        fix = (
            f"use one of {list_names(known)}"
            if known
            else "name a field that the records have, or drop --reward"
        )
        raise InputError(Problem(f"no run has the reward {min(unknown)}", fix=fix))
    chosen = {}
    for trial in trials:
        found = by_group[trial.group]
        chosen[trial.group] = _choose(found, wanted)
        if found and not chosen[trial.group]:
            message = f"{trial.group} has several rewards: {list_names(found)}"
            raise InputError(Problem(message, trial.file, fix="say which decides a run, with --reward NAME"))
    return chosen


def _choose(found: set[str], wanted: Sequence[str]) -> list[str]:
    if named := [name for name in wanted if name in found]:
        return named
    if "reward" in found and not wanted:
        return ["reward"]
    return list(found) if len(found) == 1 else []


def ending_of(trial: Trial, names: Sequence[str], pass_at: float | None) -> Ending:
    """Return how a trial ended. The first reward in `names` that it has decides whether it passed."""
    assert trial.stop_reason
    ending = Ending(
        stop_reason=trial.stop_reason,
        detail=trial.detail,
        usage=trial.usage,
        seconds=trial.seconds,
        notices=trial.notices,
        opening_turns=trial.opening_turns,
    )
    if trial.stop_reason in UNSCORED:
        return ending
    name = next((name for name in names if name in trial.rewards), None)
    try:
        value = float("nan" if name is None else trial.rewards[name])
    except (TypeError, ValueError, OverflowError):
        message = (
            f"the reward {name} of {trial.task} is {brief(repr(trial.rewards[name or '']), 40)}, not a number"
        )
        raise InputError(Problem(message, trial.file, fix="choose another with --reward NAME")) from None
    if not isfinite(value):
        return ending.but(
            stop_reason="checker_error", detail=Phrase("no_usable_reward", harness=trial.harness)
        )
    if pass_at is None and value not in (0, 1):
        message = f"the reward {name} of {trial.task} is {value}, which is neither a pass (1) nor a fail (0)"
        raise InputError(Problem(message, trial.file, fix="give the least that passes, such as --pass-at 1"))
    least = 1 if pass_at is None else pass_at
    ruling = Phrase("ruling_imported", harness=trial.harness, name=brief(str(name)), value=value, least=least)
    return ending.but(check=Output(exit_code=int(value < least), text=trial.grader_output, ruling=(ruling,)))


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
