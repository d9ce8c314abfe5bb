"""The commands that exchange runs with other tools."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from rigsplit.cli import options
from rigsplit.cli.output import (
    DEFAULT_DB,
    INCOMPLETE,
    emit,
    print_verdict,
    refuse_overwrite,
    say,
    say_where_to_look,
    summary_of,
    warn,
)
from rigsplit.core.errors import Problem
from rigsplit.util.text import plural

Paths = Annotated[
    list[Path],
    Argument(
        metavar="PATH...",
        help="Harbor jobs, Inspect logs, chat logs, ATIF, OpenTelemetry spans, tau-bench results, "
        "or folders that hold them.",
    ),
]
Model = Annotated[str | None, Option("--model", metavar="NAME", help="The model that made these runs.")]
ScaffoldName = Annotated[
    str | None, Option("--scaffold", metavar="NAME", help="The agent that made these runs.")
]
Rewards = Annotated[
    list[str] | None,
    Option(
        "--reward", metavar="NAME", help="The reward, scorer or field that decides a run; may be repeated."
    ),
]
PassAt = Annotated[
    float | None,
    Option("--pass-at", metavar="NUMBER", help="The least reward that passes, if some are partial."),
]
Ignore = Annotated[
    list[str] | None,
    Option("--ignore", metavar="SETTING", help="Pool runs that differ only in this; may be repeated."),
]
_MOST_NAMED = 100  # bad records
ExportFormat = Annotated[
    str, Option("--format", metavar="atif|otel", help="ATIF trajectories or OpenTelemetry spans.")
]
ExportOutput = Annotated[
    Path | None,
    Option("--output", "-o", metavar="PATH", help="A folder; for otel, also a file with an extension."),
]
Endpoint = Annotated[
    str | None, Option("--endpoint", metavar="URL", help="For otel: an OTLP/HTTP collector.")
]
Content = Annotated[bool, Option("--content", help="For otel: include messages, arguments and results.")]


def import_command(
    paths: Paths,
    db: options.Db = DEFAULT_DB,
    name: options.Name = None,
    model: Model = None,
    scaffold: ScaffoldName = None,
    reward: Rewards = None,
    pass_at: PassAt = None,
    ignore: Ignore = None,
) -> None:
    """Store runs that were made elsewhere as an experiment, and print its verdict.

    Exits with 3 if some records of a log could not be read. The rest are stored.
    """
    from rigsplit.interop.importing import import_results

    rejected: list[Problem] = []
    results, new = import_results(
        paths,
        db,
        name,
        rewards=reward or (),
        pass_at=pass_at,
        ignore=ignore or (),
        model=model,
        scaffold=scaffold,
        warn=warn,
        reject=rejected.append,
    )
    report = summary_of(results, db)
    say(f"Stored {report.experiment}@{report.revision}: {plural(report.planned, 'run')}, {new:,} new.")
    has_outcomes = any(run.stop_reason != "no_outcome" for run in report.runs)
    for cell in report.cells:
        unscored = f", {cell.planned - cell.scored:,} unscored" if cell.scored < cell.planned else ""
        counts = f"{cell.passed:,}/{cell.scored:,} passed{unscored}"
        emit(f"{cell}: {counts if has_outcomes else plural(cell.planned, 'run') + ', unscored'}")
    print_verdict(report)
    say_where_to_look(db)
    if rejected:
        for problem in rejected[:_MOST_NAMED]:
            say(str(problem))
        say(f"Left out {plural(len(rejected), 'record')} that could not be read.")
        raise Exit(INCOMPLETE)


def export_command(
    format: ExportFormat = "atif",
    output: ExportOutput = None,
    endpoint: Endpoint = None,
    content: Content = False,
    db: options.Db = DEFAULT_DB,
    experiment: options.ExperimentName = None,
) -> None:
    """Write an experiment's traces for other tools."""
    from rigsplit.interop.exporting import export_atif, export_otel
    from rigsplit.store import Store

    format = format.lower()
    if format not in ("atif", "otel"):
        raise BadParameter("use atif or otel", param_hint="--format")
    if endpoint and format != "otel":
        raise BadParameter("it needs --format otel", param_hint="--endpoint")
    if not (output or endpoint):
        raise BadParameter("say where the traces go", param_hint="--output")
    refuse_overwrite(output, db)
    with Store(db) as store:
        if output and format == "atif":
            count = export_atif(store, experiment, output)
        else:
            if output and (output.is_dir() or not (output.suffix or output.exists())):
                output /= "traces.jsonl"
            count = export_otel(store, experiment, output, endpoint, content=content)
    places = [str(output)] if output else []
    if endpoint:
        places.append("the collector")
    say(f"Exported {plural(count, 'run')} to {' and '.join(places)}")
