from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from rigsplit.cli.report import refuse_overwrite
from rigsplit.cli.shared import DEFAULT_DB, Db, ExperimentName, say

Format = Annotated[
    str, Option("--format", metavar="atif|otel", help="ATIF trajectories or OpenTelemetry spans.")
]
Output = Annotated[
    Path | None,
    Option("--output", "-o", metavar="PATH", help="A folder; for otel, also a file with an extension."),
]
Endpoint = Annotated[
    str | None, Option("--endpoint", metavar="URL", help="For otel: an OTLP/HTTP collector.")
]
Content = Annotated[bool, Option("--content", help="For otel: include messages, arguments and results.")]


def command(
    format: Format = "atif",
    output: Output = None,
    endpoint: Endpoint = None,
    content: Content = False,
    db: Db = DEFAULT_DB,
    experiment: ExperimentName = None,
) -> None:
    """Write an experiment's traces for other tools."""
    from rigsplit.interop.exporting import export_atif, export_otel
    from rigsplit.store import Store
    from rigsplit.util.text import plural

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
