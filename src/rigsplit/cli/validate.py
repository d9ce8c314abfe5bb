from typing import Annotated

from typer import Argument, Context, Exit, Option

from rigsplit.cli import shared
from rigsplit.cli.shared import emit
from rigsplit.util.text import plural

Seed = Annotated[int | None, Option("--seed", help="Default: the config's, or 0.")]


def command(
    context: Context,
    paths: Annotated[
        list[str] | None, Argument(metavar="PATH...", help="Task files, folders or `builtin`.")
    ] = None,
    config: shared.Config = None,
    seed: Seed = None,
    concurrency: shared.Concurrency = None,
    sandbox: shared.SandboxName = None,
    network: shared.Network = False,
    allow_mount: shared.AllowMounts = None,
) -> None:
    """Prove tasks sound before paying for runs."""
    import asyncio

    from rigsplit.studies.validate import validate

    loaded = shared.experiment_from(context, tasks=paths or (), need_models=False)
    loaded = loaded if seed is None else loaded.but(seed=seed)
    results = asyncio.run(validate(loaded, each=lambda proofs: emit(str(proofs)), warn=shared.say))
    unsound, partial = (
        sum(not one.sound for one in results),
        sum(one.sound and bool(one.lacking) for one in results),
    )
    emit(
        f"{plural(len(results), 'task')}: {len(results) - unsound - partial} proven, "
        f"{partial} partly proven, {unsound} unsound"
    )
    if unsound:
        raise Exit(shared.FAILED)
