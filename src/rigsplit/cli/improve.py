import re
from pathlib import Path
from typing import Annotated

from typer import Context, Exit, Option

from rigsplit.cli import shared
from rigsplit.cli.replay import Format
from rigsplit.cli.run import Cluster, DryRun
from rigsplit.core.errors import InputError, Problem

_OWN_OUTPUT = re.compile(rb'\Z|# rigsplit improve\n|\{\s*"schema_version": \d+,\s*"outcome"')


def _check_output(output: Path, *inputs: Path | None) -> None:
    """Only an earlier result of this command may be written over."""
    is_taken = output.is_dir() or any(one and one.resolve() == output.resolve() for one in inputs)
    if not is_taken and output.is_file():
        with output.open("rb") as stream:
            is_taken = not _OWN_OUTPUT.match(stream.read(100))
    if is_taken:
        raise InputError(
            Problem("improve never edits your files", str(output), fix="give --output a new file")
        )


def command(
    context: Context,
    config: shared.Config = None,
    tasks: shared.Tasks = None,
    db: shared.Db = shared.DEFAULT_DB,
    model: Annotated[str | None, Option(help="A model of the config, an id, or PROVIDER/ID.")] = None,
    scaffold: Annotated[
        str | None, Option(help="The scaffold to improve: bare, full or one of the config.")
    ] = None,
    max_runs: Annotated[
        int | None, Option(min=1, help="In all. Default: 15 for each search task, and the confirmation's.")
    ] = None,
    max_cost: Annotated[float | None, shared.max_cost_option("In all.")] = None,
    repeats: Annotated[int, Option(min=1, max=10, help="Runs of each sealed task, on each side.")] = 3,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Also save the result. A .yaml file gets the scaffold entry.",
        ),
    ] = None,
    concurrency: shared.Concurrency = None,
    sandbox: shared.SandboxName = None,
    network: shared.Network = False,
    allow_mount: shared.AllowMounts = None,
    allow_sampling: shared.AllowSampling = False,
    format: Format = "md",
    dry_run: DryRun = False,
    cluster: Cluster = None,
) -> None:
    """Search for a better scaffold, and test it on sealed tasks."""
    import asyncio

    from rigsplit.report.data import as_json
    from rigsplit.report.text import improve as report
    from rigsplit.report.text.progress import Progress
    from rigsplit.run.machines import open_machines
    from rigsplit.run.skips import with_images
    from rigsplit.studies.improve.entry import config_entry, write_files
    from rigsplit.studies.improve.improvement import Result, improve
    from rigsplit.studies.improve.outline import Options, check_cost_limit, outline_of
    from rigsplit.util.saving import write_file

    if output:
        _check_output(output, config, db)
    experiment = shared.experiment_from(context, repeats=None)  # Here --repeats is the confirmation's.
    if cluster is None:
        experiment = asyncio.run(with_images(experiment, shared.say))
    options = Options(max_runs, max_cost, repeats)
    outline = outline_of(experiment, db, options)
    if dry_run:
        check_cost_limit(outline, shared.say)
        shared.emit_as(format, outline, report.plan_data, report.plan_text)
        return
    shared.say(report.plan_text(outline))

    async def work() -> Result:
        progress = Progress()
        async with open_machines(cluster, progress) as machines:
            return await improve(experiment, db, machines, options, watcher=progress)

    with shared.resumable():
        result = asyncio.run(work())
    base, edits, entry = experiment.scaffolds[0], result.finding.candidate, None
    if edits:
        entry = config_entry(base, edits, write_files(base, edits, db.parent))
    data, text = as_json(report.as_data(result, entry)), report.as_text(result, entry) + "\n"
    shown = data if format == "json" else text
    shared.emit(shown.rstrip())
    if output:
        listed = report.entry_file(result, entry)
        by_suffix = {".yaml": listed, ".yml": listed, ".json": data, ".md": text}
        write_file(output, by_suffix.get(output.suffix.lower(), shown).encode())
    if result.outcome == "incomplete":
        raise Exit(shared.INCOMPLETE)
