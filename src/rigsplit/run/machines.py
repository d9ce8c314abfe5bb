"""Where runs are made: on this machine, or on the workers of a Dask cluster."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from importlib.util import find_spec
from typing import Protocol

from rigsplit.core.errors import InputError, Problem
from rigsplit.core.experiment import Experiment
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.trace import Ending, Event
from rigsplit.run.watcher import Watcher
from rigsplit.run.worker import Worker


class Machines(Protocol):
    async def prepare(self, experiment: Experiment) -> dict[str, str]:
        """Return the kind of machine that each task gets. Raise one InputError for all tasks that cannot run."""

    async def run(self, spec: RunSpec, emit: Callable[[Event], None]) -> Ending:
        """Raise ModelUnusable if no run of this model can work, or WorkerLost if the run must start again."""


@asynccontextmanager
async def open_machines(cluster: str | None, watcher: Watcher) -> AsyncIterator[Machines]:
    """`cluster` is the address of a Dask scheduler, or None for this machine."""
    if cluster is None:
        async with aclosing(Worker()) as machine:
            yield machine
        return
    if not find_spec("distributed"):
        raise InputError(Problem("--cluster needs Dask", fix="in rigsplit's clone, pip install '.[dask]'"))
    from rigsplit.run.cluster.driver import Cluster

    async with Cluster(cluster, watcher) as workers:
        yield workers
