from typing import Annotated

from typer import Exit, Option

from rigsplit.cli import shared
from rigsplit.cli.replay import Format
from rigsplit.cli.run import DryRun

Advisor = Annotated[
    str | None,
    Option(metavar="MODEL", help="A model of the config, or PROVIDER/ID. Default: the config's advisor."),
]
MaxCost = Annotated[
    float | None, shared.max_cost_option("For the advisor's calls on these runs, earlier ones too.")
]


def command(
    db: shared.Db = shared.DEFAULT_DB,
    experiment: shared.ExperimentName = None,
    config: shared.Config = None,
    advisor: Advisor = None,
    every: Annotated[bool, Option("--all", help="Also the failures that have a diagnosis.")] = False,
    retry: Annotated[
        bool, Option("--retry", help="Ask again where an answer is void or unreadable.")
    ] = False,
    max_cost: MaxCost = None,
    max_runs: Annotated[int | None, Option(min=1, help="Ask about at most this many runs now.")] = None,
    concurrency: Annotated[int | None, Option(min=1, help="Questions at once.")] = None,
    format: Format = "md",
    dry_run: DryRun = False,
) -> None:
    """Have the advisor read an experiment's failures, and group them by cause."""
    import asyncio

    from rigsplit.report.text import explain as report
    from rigsplit.report.text.progress import Progress
    from rigsplit.store import Store
    from rigsplit.studies.explain.asking import explain
    from rigsplit.studies.explain.plan import Options, make_plan

    options = Options(config, advisor, every, retry, max_cost, max_runs, concurrency)
    with Store(db) as store:
        plan = make_plan(store, experiment, options, shared.say)
    if dry_run:
        shared.emit_as(format, plan, report.plan_data, report.plan_text)
        return
    shared.say(report.plan_text(plan))
    with shared.resumable():
        explained = asyncio.run(explain(db, plan, Progress()))
    shared.emit_as(format, explained, report.explain_data, report.explain_text)
    if not explained.complete:
        raise Exit(shared.INCOMPLETE)
