"""What commands print, and their exit statuses."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from typer import BadParameter, Exit

from rigsplit.util.text import printable

if TYPE_CHECKING:
    from rigsplit.analysis.types import Report
    from rigsplit.core.score import Results

FAILED, BAD_INPUT, INCOMPLETE, INTERRUPTED = 1, 2, 3, 130
DEFAULT_DB = Path("eval.db")
Subject = TypeVar("Subject")


@contextmanager
def resumable(again: str = "the same command") -> Iterator[None]:
    """Tell a user who interrupts the work that nothing is lost."""
    try:
        yield
    except KeyboardInterrupt:
        say(f"Interrupted. Finished work is stored; {again} goes on from here.")
        raise Exit(INTERRUPTED) from None


def emit_as(
    format: str, subject: Subject, data: Callable[[Subject], object], text: Callable[[Subject], str]
) -> None:
    from rigsplit.report.data import as_json

    emit(as_json(data(subject)).rstrip() if format == "json" else text(subject))


def say(text: str) -> None:
    """Progress and warnings."""
    print(printable(text), file=sys.stderr)


def emit(text: str) -> None:
    """Results."""
    from rigsplit.util.key_shapes import hide_keys

    try:
        print(printable(hide_keys(text)), flush=True)
    except OSError as error:
        # Otherwise Python would try again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # a reader that has seen enough changes no exit status
            raise


def refuse_overwrite(output: Path | None, source: Path) -> None:
    if output and output.exists() and source.exists() and output.samefile(source):
        raise BadParameter(f"{output} is the file being read", param_hint="--output")


def warn(text: str) -> None:
    say(f"warning: {text}")


def summary_of(results: "Results", db: Path) -> "Report":
    from rigsplit.analysis.summary import summarize
    from rigsplit.store import Store

    with Store(db) as store:
        return summarize(results, store=store)


def print_verdict(report: "Report") -> None:
    from rigsplit.report.text import terminal

    emit(f"\n{terminal.first_screen(report)}\n")
    if report.causes:
        emit(f"{terminal.failures(report.causes)}\n")
    for warning in terminal.warnings(report):
        warn(warning)


def say_where_to_look(db: Path) -> None:
    where = "" if db == DEFAULT_DB else f" --db {shlex.quote(str(db))}"
    say(f"The report: rigsplit report{where} --output report.html\nThe traces: rigsplit view{where}")
