"""Leaves out the tasks whose images cannot be had, so that the rest can run."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from rigsplit.core.errors import InputError
from rigsplit.core.experiment import Experiment, Skip
from rigsplit.core.task import Task
from rigsplit.sandbox import choose_backend
from rigsplit.sandbox.containers.images import ImageError
from rigsplit.util.concurrency import together
from rigsplit.util.text import plural

_AT_ONCE = 4


async def with_images(experiment: Experiment, say: Callable[[str], None]) -> Experiment:
    """Return the experiment without those tasks, and say which were skipped. Other faults are refused later."""
    failed: dict[str, Skip] = {}
    places = asyncio.Semaphore(min(_AT_ONCE, experiment.concurrency))

    async def prepare(task: Task) -> None:
        async with places:
            with suppress(InputError):
                try:
                    await (await choose_backend(experiment.sandbox, task)).prepare(task)
                except ImageError as error:
                    failed[task.id] = Skip(task=task.id, reason=error.why, broken=True)
                    say(f"warning: {failed[task.id].warning}")

    for warning in experiment.task_warnings:
        say(f"warning: {warning}")
    if needy := [task for task in experiment.tasks if task.image]:
        say(f"Getting the images of {plural(len(needy), 'task')}.")
    await together(map(prepare, needy))
    if failed and len(failed) == len(experiment.tasks):
        raise InputError("no task can run: " + "\n".join(str(skip.warning) for skip in failed.values()))
    return experiment.but(
        tasks=tuple(task for task in experiment.tasks if task.id not in failed),
        skipped=(*experiment.skipped, *(failed[name] for name in sorted(failed))),
    )
