from typer import Context, Exit

from rigsplit.cli import shared


def command(
    context: Context,
    config: shared.Config = None,
    model: shared.Models = None,
    scaffold: shared.Scaffolds = None,
    tasks: shared.Tasks = None,
    sandbox: shared.SandboxName = None,
    allow_sampling: shared.AllowSampling = False,
) -> None:
    """Check the sandbox, each model's endpoint and each coding agent, and say how to fix them.

    Each model is sent two short requests, to see whether tool calls really work there.
    It is also sent the first request of each coding agent.
    """
    import asyncio

    from rigsplit.studies.doctor import examine

    experiment = shared.experiment_from(context, need_tasks=False, need_models=False)

    async def print_observations() -> set[str]:
        levels: set[str] = set()
        async for subject, observations in examine(experiment):
            shared.emit("\n".join([subject, *map(str, observations)]))
            levels |= {observation.level for observation in observations}
        return levels

    levels = asyncio.run(print_observations())
    if not experiment.models:
        shared.say("No model was checked: pass --config FILE or --model NAME.")
    if "problem" in levels:
        raise Exit(shared.FAILED)
