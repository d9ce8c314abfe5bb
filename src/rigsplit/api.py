"""The functions behind `import rigsplit`."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from rigsplit.config.experiment import load_experiment as load_experiment
from rigsplit.core.errors import InputError as InputError
from rigsplit.core.experiment import Experiment
from rigsplit.core.score import Results as Results
from rigsplit.core.trace import Trace
from rigsplit.report import render
from rigsplit.report.rows import run_rows as run_rows
from rigsplit.report.rows import step_rows as step_rows
from rigsplit.run import experiment as running
from rigsplit.store import Store
from rigsplit.studies.validate import Proofs, validate


async def run_experiment_async(
    experiment: Experiment, db: str | Path = "eval.db", *, fresh: bool = False
) -> Results:
    """Run the experiment from code that already has an event loop, such as a notebook."""
    return await running.run_experiment(experiment, db, fresh=fresh)


def run_experiment(experiment: Experiment, db: str | Path = "eval.db", *, fresh: bool = False) -> Results:
    """Make the runs that the database lacks, and return all of the experiment's."""
    return asyncio.run(run_experiment_async(experiment, db, fresh=fresh))


def load_results(db: str | Path = "eval.db", experiment: str | None = None) -> Results:
    """`experiment` is NAME or NAME@REVISION. The default is the newest."""
    with Store(db) as store:
        return store.results(experiment)


def load_trace(run_id: str, db: str | Path = "eval.db") -> Trace:
    with Store(db) as store:
        return store.trace(store.attempt(run_id).id)


def render_report(
    db: str | Path = "eval.db", experiment: str | None = None, *, format: str = "md", lang: str = "en"
) -> str:
    with Store(db) as store:
        return render(store.results(experiment), format, store, language=lang)


def validate_tasks(
    *paths: str | Path, seed: int = 0, network: bool = False, allow_mounts: Sequence[str | Path] = ()
) -> list[Proofs]:
    loaded = load_experiment(tasks=paths, network=network, allow_mounts=allow_mounts, need_models=False)
    return asyncio.run(validate(loaded.but(seed=seed)))
