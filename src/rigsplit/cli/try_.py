from typing import Annotated

from typer import Argument, Context, Exit

from rigsplit.cli import shared
from rigsplit.cli.validate import Seed


def command(
    context: Context,
    task: Annotated[str, Argument(metavar="TASK", help="A task's file or folder, or builtin:ID.")],
    config: shared.Config = None,
    seed: Seed = None,
    sandbox: shared.SandboxName = None,
    network: shared.Network = False,
    allow_mount: shared.AllowMounts = None,
) -> None:
    """Work in a task's sandbox by hand, then see its check."""
    import asyncio

    from rigsplit.report.text.trace import ending_as_text
    from rigsplit.studies.by_hand import by_hand

    loaded = shared.experiment_from(context, tasks=[task], need_models=False)
    ending = asyncio.run(by_hand(loaded if seed is None else loaded.but(seed=seed), shared.say))
    shared.emit(ending_as_text(ending))
    raise Exit({True: 0, False: shared.FAILED, None: shared.INCOMPLETE}[ending.passed])
