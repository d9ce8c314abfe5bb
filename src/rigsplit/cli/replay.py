from typing import Annotated, Literal

from typer import Exit, Option

from rigsplit.cli import shared
from rigsplit.cli.rescore import Outside
from rigsplit.cli.show import RunId

Format = Annotated[Literal["md", "json"], Option(help="The output's format.")]


def command(
    run_id: RunId, db: shared.Db = shared.DEFAULT_DB, outside: Outside = False, format: Format = "md"
) -> None:
    """Make a run's calls again with no model, and find the first result that differs.

    Exits with 1 if a result, the starting state or the verdict differs.
    """
    import asyncio

    from rigsplit.report.text.progress import Progress
    from rigsplit.report.text.why import replay_data, replay_text
    from rigsplit.studies.replay import replay_run

    replay = asyncio.run(replay_run(db, run_id, outside=outside, watcher=Progress()))
    shared.emit_as(format, replay, replay_data, replay_text)
    if replay.now.stop_reason not in ("done", replay.was.stop_reason):
        raise Exit(shared.INCOMPLETE)
    if replay.drift or (replay.was.check and replay.now.passed != replay.was.passed):
        raise Exit(shared.FAILED)
