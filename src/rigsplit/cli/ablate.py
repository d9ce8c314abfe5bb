from typing import Annotated

from typer import Context, Option

from rigsplit.cli import shared
from rigsplit.cli.run import Cluster, DryRun, Fresh, run_or_preview


def command(
    context: Context,
    config: shared.Config = None,
    tasks: shared.Tasks = None,
    db: shared.Db = shared.DEFAULT_DB,
    name: shared.Name = None,
    model: shared.Models = None,
    scaffold: Annotated[
        str | None, Option(help="Default: the config's scaffold with the most modules.")
    ] = None,
    module: Annotated[list[str] | None, Option(help="Switch off only this one; may be repeated.")] = None,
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
    """Measure what each scaffold module is worth."""
    from rigsplit.studies.ablate import ablation

    experiment = shared.experiment_from(context)
    experiment = ablation(experiment, module or ()).but(name=name or f"{experiment.name}-ablation")
    run_or_preview(experiment, db, fresh=fresh, dry_run=dry_run, cluster=cluster)
