from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from rigsplit.cli.shared import DEFAULT_DB, Db, ExperimentName, emit, say
from rigsplit.util.saving import write_file


def points(text: str) -> float:
    """Read percentage points as a fraction. A bare number under 1 is a fraction already, as in the JSON."""
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = -1
    if not 0 <= number <= 100:
        raise BadParameter(f"{text} is not a number of points from 0 to 100")
    if 0 < number < 1 and not text.endswith("%"):
        say(f"Reading {text} as {number * 100:g} points; write {text}% for less than one point.")
        return number
    return number / 100


def _gap(text: str) -> float:
    if (gap := points(str(text))) < 0.001:
        raise BadParameter("the gap must be at least 0.1%")
    return gap


Output = Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Default: standard output.")]
Format = Annotated[
    str | None, Option("--format", metavar="md|html|json|csv|junit", help="Default: by the extension, or md.")
]
Language = Annotated[str, Option("--lang", metavar="en|zh", help="English or Simplified Chinese.")]
Gap = Annotated[
    float,
    Option("--gap", metavar="POINTS", parser=_gap, help="The gap that advice on more tasks aims to show."),
]


def deliver(text: str, output: Path | None) -> None:
    if output is None:
        emit(text.removesuffix("\n"))
    else:
        write_file(output, text.encode())
        say(f"Wrote {output}")


def refuse_overwrite(output: Path | None, source: Path) -> None:
    if output and output.exists() and source.exists() and output.samefile(source):
        raise BadParameter(f"{output} is the file being read", param_hint="--output")


def command(
    db: Db = DEFAULT_DB,
    experiment: ExperimentName = None,
    output: Output = None,
    format: Format = None,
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
