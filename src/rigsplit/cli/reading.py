"""The commands that only read results."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from rigsplit.cli import options
from rigsplit.cli.output import DEFAULT_DB, FAILED, INCOMPLETE, emit, refuse_overwrite, say


def _gap(text: str) -> float:
    if (gap := options.points(text)) < 0.001:
        raise BadParameter("the gap must be at least 0.1%")
    return gap


Output = Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Default: standard output.")]
ReportFormat = Annotated[
    str | None, Option("--format", metavar="md|html|json|csv|junit", help="Default: by the extension, or md.")
]
Language = Annotated[str, Option("--lang", metavar="en|zh", help="English or Simplified Chinese.")]
Gap = Annotated[
    float,
    Option("--gap", metavar="POINTS", parser=_gap, help="The gap that advice on more tasks aims to show."),
]
SIDE = "[DB:]NAME[@REVISION][#MODEL/SCAFFOLD]"
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="COLUMN=TITLE",
        help="The file's title for a column, as in task=task_id; may be repeated.",
    ),
]


def deliver(text: str, output: Path | None) -> None:
    if output is None:
        emit(text.removesuffix("\n"))
    else:
        from rigsplit.config.contents import write_report

        write_report(output, text)
        say(f"Wrote {output}")


def report_command(
    db: options.Db = DEFAULT_DB,
    experiment: options.ExperimentName = None,
    output: Output = None,
    format: ReportFormat = None,
    gap: Gap = 10,
    lang: Language = "en",
) -> None:
    """Report on a stored experiment."""
    from rigsplit.report import choose_format, render
    from rigsplit.store import Store

    refuse_overwrite(output, db)
    format = choose_format(format, output)
    with Store(db) as store:
        deliver(render(store.results(experiment), format, store, gap=gap, language=lang), output)


def view_command(
    db: options.Db = DEFAULT_DB,
    experiment: options.ExperimentName = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="Default: 7447, or any free one if that is taken.")
    ] = None,
    browser: Annotated[bool, Option("--open", help="Open it in the browser.")] = False,
    lang: Language = "en",
) -> None:
    """Read, search, compare and review runs in a local web viewer."""
    import webbrowser
    from threading import Thread
    from urllib.parse import urlencode

    from rigsplit.report.viewer.server import serve
    from rigsplit.report.wording.language import choose_language
    from rigsplit.store.browse import Browser

    with Browser(db) as store:
        query = "?" + urlencode({"experiment": store.revision(experiment)}) if experiment else ""

    def ready(address: str) -> None:
        print(f"{address}/{query}", flush=True)
        say(f"Viewing {db}. Ctrl-C stops it.")
        if browser:
            Thread(target=webbrowser.open, args=[f"{address}/{query}"], daemon=True).start()

    serve(db, port, choose_language(lang), ready)


def list_command(db: options.Db = DEFAULT_DB) -> None:
    """List the stored experiments and their revisions."""
    from rigsplit.report.text.listing import revisions_table
    from rigsplit.store import Store

    with Store(db) as store:
        emit(revisions_table(store))


def show_command(
    run_id: options.RunId,
    db: options.Db = DEFAULT_DB,
    full: Annotated[bool, Option("--full", help="Shorten no text.")] = False,
) -> None:
    """Show one run step by step, with the evidence for its scores."""
    from rigsplit.analysis.prices import repriced_run
    from rigsplit.report.text.trace import as_text
    from rigsplit.store import Store
    from rigsplit.store.browse import opinion_of

    with Store(db) as store:
        attempt, trace = repriced_run(store, store.attempt(run_id))
        spec = store.run_spec(attempt.id)
        emit(as_text(attempt, spec, trace, opinion_of(store, attempt), full=full))


def _percent(text: str) -> float:
    """Read a percentage as a fraction. Unlike points, it may be over 100."""
    number = options.amount(text.removesuffix("%"))
    return number / 100 if number > 100 else options.points(text)


def compare_command(
    baseline: Annotated[str, Argument(metavar="BASELINE", help=SIDE)],
    candidate: Annotated[str, Argument(metavar="CANDIDATE", help=SIDE)],
    db: options.Db = DEFAULT_DB,
    max_drop: Annotated[
        float, Option(metavar="POINTS", parser=options.points, help="The drop to tolerate.")
    ] = 5,
    must_pass: Annotated[
        list[str] | None, Option(metavar="TAG", help="Tasks with this tag may never fail; may be repeated.")
    ] = None,
    max_score_drop: Annotated[
        float | None, Option(metavar="POINTS", parser=options.points, help="Also gate on the mean score.")
    ] = None,
    max_false_success_rise: Annotated[
        float | None,
        Option(metavar="POINTS", parser=options.points, help="Also gate on the share of false successes."),
    ] = None,
    max_dangerous_rise: Annotated[
        float | None,
        Option(metavar="PER_RUN", parser=options.amount, help="Also gate on dangerous attempts."),
    ] = None,
    max_cost_rise: Annotated[
        float | None, Option(metavar="PERCENT", parser=_percent, help="Also gate on the cost of a run.")
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Fail when inconclusive or unchanged.")] = False,
    format: options.Format = "md",
    output: Output = None,
    summary: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a short comment for a pull request.")
    ] = None,
) -> None:
    """Check a candidate against a baseline, as a CI gate.

    Exits with 1 on a regression, and otherwise with 3 if further runs are needed or a gated measure is unknown.
    """
    from rigsplit.analysis.gate import gate
    from rigsplit.analysis.sides import database_of, load_sides
    from rigsplit.report.data import as_json
    from rigsplit.report.text.gate import as_markdown, as_summary, headline

    for side in (baseline, candidate):
        refuse_overwrite(output, database_of(side, db))
        refuse_overwrite(summary, database_of(side, db))
    given = {
        "score": max_score_drop,
        "false_successes": max_false_success_rise,
        "dangerous_attempts": max_dangerous_rise,
        "cost_usd": max_cost_rise,
    }
    limits = {name: limit for name, limit in given.items() if limit is not None}
    found = gate(
        *load_sides(baseline, candidate, db), max_drop, must_pass or (), limits, database_of(baseline, db)
    )
    deliver(
        as_json(vars(found) | {"headline": headline(found)}) if format == "json" else as_markdown(found),
        output,
    )
    if summary:
        deliver(as_summary(found), summary)
    if found.outcome == "regression":
        raise Exit(FAILED)
    if found.needs_runs or found.unmeasured or (strict and found.outcome == "unchanged"):
        raise Exit(INCOMPLETE)
    if strict and found.outcome == "inconclusive":
        raise Exit(FAILED)


def analyze_command(
    file: Annotated[Path, Argument(metavar="FILE", help="CSV, JSON or JSON Lines; may be gzipped.")],
    column: Columns = None,
    output: Output = None,
    format: ReportFormat = None,
    gap: Gap = 10,
    lang: Language = "en",
) -> None:
    """Report on a table of outcomes from any harness.

    Its columns are task, passed and, optionally, model, scaffold and repeat.
    """
    from rigsplit.analysis.summary import summarize
    from rigsplit.interop.outcomes import COLUMNS, load_outcomes
    from rigsplit.report import choose_format, write
    from rigsplit.report.text import terminal
    from rigsplit.report.wording.language import using_language

    renamed: dict[str, str] = {}
    for pair in column or ():
        name, _, title = (part.strip().lower() for part in pair.partition("="))
        if name not in COLUMNS or not title:
            raise BadParameter(
                f"write COLUMN=TITLE, where COLUMN is one of {', '.join(COLUMNS)}", param_hint="--column"
            )
        if renamed.setdefault(name, title) != title:
            raise BadParameter(f"{name} is given twice", param_hint="--column")
    refuse_overwrite(output, file)
    format = choose_format(format, output)
    outcomes = load_outcomes(file, renamed)
    with using_language(lang):
        report = summarize(outcomes, gap)
        deliver(write(report, format), output)
        if output:
            say(f"\n{terminal.first_screen(report)}")
