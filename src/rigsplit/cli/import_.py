import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from rigsplit.cli.shared import DEFAULT_DB, INCOMPLETE, Db, Name, emit, say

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


def command(
    paths: Paths,
    db: Db = DEFAULT_DB,
    name: Name = None,
    model: Model = None,
    scaffold: ScaffoldName = None,
    reward: Rewards = None,
    pass_at: PassAt = None,
    ignore: Ignore = None,
) -> None:
    """Store runs that were made elsewhere as an experiment, and print its verdict.

    Exits with 3 if some records of a log could not be read. The rest are stored.
    """
    from rigsplit.core.errors import Problem
    from rigsplit.interop.importing import import_results
    from rigsplit.util.text import plural

    def warn(text: str) -> None:
        say(f"warning: {text}")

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
    from rigsplit.analysis.summary import summarize
    from rigsplit.report.text import terminal
    from rigsplit.store import Store

    with Store(db) as store:
        report = summarize(results, store=store)
    say(f"Stored {report.experiment}@{report.revision}: {plural(report.planned, 'run')}, {new:,} new.")
    has_outcomes = any(run.stop_reason != "no_outcome" for run in report.runs)
    for cell in report.cells:
        unscored = f", {cell.planned - cell.scored:,} unscored" if cell.scored < cell.planned else ""
        counts = f"{cell.passed:,}/{cell.scored:,} passed{unscored}"
        emit(f"{cell}: {counts if has_outcomes else plural(cell.planned, 'run') + ', unscored'}")
    emit(f"\n{terminal.first_screen(report)}")
    if report.causes:
        emit(f"\n{terminal.failures(report.causes)}\n")
    for warning in terminal.warnings(report):
        warn(warning)
    where = "" if db == DEFAULT_DB else f" --db {shlex.quote(str(db))}"
    say(f"The report: rigsplit report{where} --output report.html\nThe traces: rigsplit view{where}")
    if rejected:
        for problem in rejected[:_MOST_NAMED]:
            say(str(problem))
        say(f"Left out {plural(len(rejected), 'record')} that could not be read.")
        raise Exit(INCOMPLETE)
