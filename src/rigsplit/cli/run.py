import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Exit, Option

from rigsplit.cli import shared
from rigsplit.cli.shared import DEFAULT_DB, INCOMPLETE, emit, say

if TYPE_CHECKING:
    from rigsplit.core.experiment import Experiment
    from rigsplit.core.score import Results

Fresh = Annotated[bool, Option("--fresh", help="Reuse no stored run.")]
Cluster = Annotated[
    str | None, Option("--cluster", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Show the plan and its likely cost, and call no model.")]


def execute(experiment: "Experiment", db: Path, *, fresh: bool, cluster: str | None = None) -> "Results":
    """Runs with a progress display, and prints the verdict."""
    import asyncio

    from rigsplit.report.text.progress import Progress
    from rigsplit.run.experiment import run_experiment

    with shared.resumable("the same command, without --fresh,"), Progress(experiment) as progress:
        results = asyncio.run(run_experiment(experiment, db, fresh=fresh, watcher=progress, cluster=cluster))
    from rigsplit.analysis.summary import summarize
    from rigsplit.report.text import terminal
    from rigsplit.store import Store

    with Store(db) as store:
        report = summarize(results, store=store)
    emit(f"\n{terminal.first_screen(report)}\n")
    if report.causes:
        emit(f"{terminal.failures(report.causes)}\n")
    for warning in terminal.warnings(report):
        say(f"warning: {warning}")
    return results


def _show_plan(experiment: "Experiment", db: Path, *, fresh: bool) -> None:
    import asyncio

    from rigsplit.analysis.forecast import forecast
    from rigsplit.report.text.forecast import as_text
    from rigsplit.run.experiment import preview
    from rigsplit.store import Store
    from rigsplit.store.browse import past_runs

    plan = asyncio.run(preview(experiment, db, fresh=fresh))
    emit(plan.text)
    if not plan.missing:
        emit("Every run is stored, so no agent's model would be called.")
        return
    past = []
    if db.exists():
        with Store(db) as store:
            past = past_runs(store)
    emit(as_text(forecast(experiment, plan.missing, past), experiment.max_cost_usd))


def run_or_preview(
    experiment: "Experiment", db: Path, *, fresh: bool, dry_run: bool, cluster: str | None
) -> None:
    if dry_run:
        _show_plan(experiment, db, fresh=fresh)
        return
    results = execute(experiment, db, fresh=fresh, cluster=cluster)
    where = "" if db == DEFAULT_DB else f" --db {shlex.quote(str(db))}"
    say(f"The report: rigsplit report{where} --output report.html\nThe traces: rigsplit view{where}")
    if any(run.passed is None for run in results.runs) or any(
        one.broken for one in results.experiment.skipped
    ):
        raise Exit(INCOMPLETE)


def command(
    context: Context,
    config: shared.Config = None,
    tasks: shared.Tasks = None,
    db: shared.Db = DEFAULT_DB,
    name: shared.Name = None,
    model: shared.Models = None,
    scaffold: shared.Scaffolds = None,
    repeats: shared.Repeats = None,
    concurrency: shared.Concurrency = None,
    sandbox: shared.SandboxName = None,
    network: shared.Network = False,
    allow_mount: shared.AllowMounts = None,
    allow_sampling: shared.AllowSampling = False,
    fresh: Fresh = False,
    dry_run: DryRun = False,
    cluster: Cluster = None,
) -> None:
    """Run an experiment, or resume it."""

    experiment = shared.experiment_from(context)
    run_or_preview(experiment, db, fresh=fresh, dry_run=dry_run, cluster=cluster)
