from typing import Annotated

from typer import Exit, Option

from rigsplit.cli import shared

Outside = Annotated[
    bool, Option("--outside", help="Replay even tasks that reach outside services, or mount outside paths.")
]


def command(
    db: shared.Db = shared.DEFAULT_DB,
    experiment: shared.ExperimentName = None,
    config: shared.Config = None,
    tasks: shared.Tasks = None,
    replay: Annotated[
        bool, Option("--replay", help="Apply edited check scripts too, by replaying each run.")
    ] = False,
    outside: Outside = False,
    allow_mount: shared.AllowMounts = None,
) -> None:
    """Score stored runs again under edited checkpoints."""
    import asyncio

    from rigsplit.report.text.progress import Progress
    from rigsplit.studies.rescore import rescore

    job = rescore(
        db,
        experiment,
        config=config,
        tasks=tasks or (),
        replay_runs=replay,
        outside=outside,
        allow_mounts=allow_mount or (),
        watcher=Progress(),
    )
    if any(run.passed is None for run in asyncio.run(job).runs):
        raise Exit(shared.INCOMPLETE)
