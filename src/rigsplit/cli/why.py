from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from rigsplit.cli import shared
from rigsplit.cli.replay import Format
from rigsplit.cli.rescore import Outside
from rigsplit.cli.run import Cluster, DryRun


def command(
    run_id: Annotated[str | None, Argument(metavar="RUN_ID", help="A failed run's id, or its start.")] = None,
    every: Annotated[
        bool, Option("--all", help="Every failure of the experiment, with fixes ranked.")
    ] = False,
    db: shared.Db = shared.DEFAULT_DB,
    experiment: shared.ExperimentName = None,
    instructions: Annotated[
        str | None, Option(metavar="TEXT", help="Also try this text at the end of the system prompt.")
    ] = None,
    tool_description: Annotated[
        list[str] | None, Option(metavar="NAME=TEXT", help="Also try this description of a tool.")
    ] = None,
    repeats: Annotated[int, Option(min=4, max=100, help="Most forks on each side of the confirmation.")] = 8,
    max_forks: Annotated[int | None, Option(min=1, help="In all. Default: 150 for each failure.")] = None,
    max_cost: Annotated[float | None, shared.max_cost_option("In all.")] = None,
    concurrency: shared.Concurrency = None,
    outside: Outside = False,
    format: Format = "md",
    dry_run: DryRun = False,
    cluster: Cluster = None,
) -> None:
    """Find why a run failed, by forking it with one thing changed."""
    import asyncio

    from rigsplit.report.text import why as report
    from rigsplit.report.text.progress import Progress
    from rigsplit.studies.why.inquiry import Options, all_failures, answer, one_run
    from rigsplit.studies.why.variants import Edits

    if every == bool(run_id):
        raise BadParameter("give either a run's id or --all")
    if instructions is not None and not instructions.strip():
        raise BadParameter("--instructions needs a text")
    descriptions = {}
    for entry in tool_description or ():
        name, _, text = (part.strip() for part in entry.partition("="))
        if not (name and text) or name in descriptions:
            raise BadParameter("--tool-description takes NAME=TEXT, once for each tool")
        descriptions[name] = text
    edits = Edits(instructions or "", descriptions)
    options = Options(repeats, max_forks, max_cost, concurrency, outside, cluster, edits)
    inquiry = one_run(db, run_id, options, experiment) if run_id else all_failures(db, experiment, options)
    plan = inquiry.plan()
    if dry_run:
        shared.emit_as(format, plan, dict, report.plan_text)
        return
    shared.say(report.plan_text(plan))
    with shared.resumable():
        asyncio.run(answer(db, inquiry, Progress()))
    if every:
        shared.emit_as(format, inquiry, report.all_data, report.all_text)
    else:
        shared.emit_as(format, inquiry.answers[0], report.why_data, report.why_text)
    if inquiry.skipped or not all(why.complete for why in inquiry.answers):
        raise Exit(shared.INCOMPLETE)
