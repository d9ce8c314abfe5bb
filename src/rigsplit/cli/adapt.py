from pathlib import Path
from typing import Annotated

from typer import Context, Exit, Option

from rigsplit.cli import shared
from rigsplit.cli.replay import Format
from rigsplit.cli.report import points
from rigsplit.cli.run import Cluster, DryRun, Fresh


def command(
    context: Context,
    config: shared.Config = None,
    tasks: shared.Tasks = None,
    db: shared.Db = shared.DEFAULT_DB,
    max_tasks: Annotated[int, Option(min=1, help="Tasks to run in each system, at most.")] = 30,
    precision: Annotated[
        float | None,
        Option(metavar="POINTS", parser=points, help="Stop once the interval is within this of the score."),
    ] = None,
    calibration: Annotated[
        Path | None,
        Option(metavar="TABLE", help="Earlier outcomes, as for analyze. Default: the database's."),
    ] = None,
    name: shared.Name = None,
    model: shared.Models = None,
    scaffold: shared.Scaffolds = None,
    repeats: shared.Repeats = None,
    concurrency: shared.Concurrency = None,
    sandbox: shared.SandboxName = None,
    network: shared.Network = False,
    allow_mount: shared.AllowMounts = None,
    allow_sampling: shared.AllowSampling = False,
    format: Format = "md",
    fresh: Fresh = False,
    dry_run: DryRun = False,
    cluster: Cluster = None,
) -> None:
    """Predict a model's score, and find its limit, from a few well-chosen tasks."""
    import asyncio

    from rigsplit.report.text import adapt as report
    from rigsplit.report.text.progress import Progress
    from rigsplit.run.skips import with_images
    from rigsplit.studies.adapt.adaptation import Adaptation

    experiment = shared.experiment_from(context)
    if cluster is None:
        experiment = asyncio.run(with_images(experiment, shared.say))
    adaptation = Adaptation(
        experiment, db, calibration=calibration, max_tasks=max_tasks, precision=precision or 0, fresh=fresh
    )
    (shared.emit if dry_run else shared.say)(adaptation.describe())
    if dry_run:
        return
    with shared.resumable("the same command, without --fresh,"):
        found = asyncio.run(adaptation.run(Progress(), cluster))
    shared.emit_as(format, found, report.as_data, report.as_text)
    if not all(one.complete for one in found):
        raise Exit(shared.INCOMPLETE)
