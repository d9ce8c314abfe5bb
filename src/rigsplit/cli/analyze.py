from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from rigsplit.cli.report import Format, Gap, Language, Output, deliver, refuse_overwrite
from rigsplit.cli.shared import say
from rigsplit.report.wording.language import using_language

Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="COLUMN=TITLE",
        help="The file's title for a column, as in task=task_id; may be repeated.",
    ),
]


def command(
    file: Annotated[Path, Argument(metavar="FILE", help="CSV, JSON or JSON Lines; may be gzipped.")],
    column: Columns = None,
    output: Output = None,
    format: Format = None,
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
