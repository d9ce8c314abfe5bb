"""Small helpers for work that runs at the same time."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any


async def together(jobs: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Run the jobs at once. The first error ends the others, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                group.create_task(job)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def cancel_and_wait(task: "asyncio.Task[Any] | None") -> None:
    if task:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
