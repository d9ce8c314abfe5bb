import math
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Exit, Option

from rigsplit.cli.report import Output, deliver, points, refuse_overwrite
from rigsplit.cli.shared import DEFAULT_DB, FAILED, INCOMPLETE, Db

SIDE = "[DB:]NAME[@REVISION][#MODEL/SCAFFOLD]"


def _amount(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = -1
    if not 0 <= number < math.inf:
        raise BadParameter(f"{text} is not a number of 0 or more")
    return number


def _percent(text: str) -> float:
    """Read a percentage as a fraction. Unlike points, it may be over 100."""
    number = _amount(text.removesuffix("%"))
    return number / 100 if number > 100 else points(text)


def command(
    baseline: Annotated[str, Argument(metavar="BASELINE", help=SIDE)],
    candidate: Annotated[str, Argument(metavar="CANDIDATE", help=SIDE)],
    db: Db = DEFAULT_DB,
    max_drop: Annotated[
        float, Option(metavar="POINTS", parser=lambda text: points(str(text)), help="The drop to tolerate.")
    ] = 5,
    must_pass: Annotated[
        list[str] | None, Option(metavar="TAG", help="Tasks with this tag may never fail; may be repeated.")
    ] = None,
    max_score_drop: Annotated[
        float | None, Option(metavar="POINTS", parser=points, help="Also gate on the mean score.")
    ] = None,
    max_false_success_rise: Annotated[
        float | None,
        Option(metavar="POINTS", parser=points, help="Also gate on the share of false successes."),
    ] = None,
    max_dangerous_rise: Annotated[
        float | None, Option(metavar="PER_RUN", parser=_amount, help="Also gate on dangerous attempts.")
    ] = None,
    max_cost_rise: Annotated[
        float | None, Option(metavar="PERCENT", parser=_percent, help="Also gate on the cost of a run.")
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Fail when the outcome is inconclusive.")] = False,
    format: Annotated[Literal["md", "json"], Option(help="The output's format.")] = "md",
    output: Output = None,
    summary: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a short comment for a pull request.")
    ] = None,
) -> None:
    """Check a candidate against a baseline, as a CI gate.

    Exits with 1 on a regression, and otherwise with 3 if runs are missing or unscored, or a gated measure is unknown.
    """
    from rigsplit.analysis.gate import database_of, gate, load_sides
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
    found = gate(*load_sides(baseline, candidate, db), max_drop, must_pass or (), limits)
    deliver(
        as_json(vars(found) | {"headline": headline(found)}) if format == "json" else as_markdown(found),
        output,
    )
    if summary:
        deliver(as_summary(found), summary)
    if found.outcome == "regression":
        raise Exit(FAILED)
    if not found.complete or found.unmeasured:
        raise Exit(INCOMPLETE)
    if strict and found.outcome == "inconclusive":
        raise Exit(FAILED)
