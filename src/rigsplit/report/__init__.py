"""Renders results for people and programs. The statistics and conclusions come from `analysis`."""

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from rigsplit.core.errors import InputError, Problem
from rigsplit.report.wording.language import using_language

if TYPE_CHECKING:
    from rigsplit.analysis.types import Report
    from rigsplit.core.score import Results
    from rigsplit.store import Store

# Each is a function `(report, store) -> str`, imported on use. The store, if any, has the traces.
FORMATS = {
    "md": "rigsplit.report.text.markdown:as_markdown",
    "html": "rigsplit.report.html:as_html",
    "json": "rigsplit.report.data:report_as_json",
    "csv": "rigsplit.report.data:as_csv",
    "junit": "rigsplit.report.data:as_junit",
}
_EXTENSIONS = {"": "md", "markdown": "md", "txt": "md", "xml": "junit", "htm": "html"}


def choose_format(format: str | None, output: Path | None = None) -> str:
    """Return the format asked for, or else the one that the file's extension stands for."""
    name = (format or (output.suffix[1:] if output else "")).lower()
    name = _EXTENSIONS.get(name, name)
    if name not in FORMATS:
        file = None if format else str(output)
        raise InputError(Problem(f"no format is called {name!r}", file, fix=f"--format {'|'.join(FORMATS)}"))
    return name


def render(
    results: "Results", format: str, store: "Store | None" = None, *, gap: float = 0.1, language: str = "en"
) -> str:
    """`gap` is the difference in pass rate that the advice on more tasks aims to find."""
    from rigsplit.analysis.summary import summarize

    report = summarize(results, gap, store)
    with using_language(language):
        return write(report, format, store)


def write(report: "Report", format: str, store: "Store | None" = None) -> str:
    from rigsplit.util.key_shapes import hide_keys

    text: str = resolve_name(FORMATS[choose_format(format)])(report, store)
    return hide_keys(text)  # A task's own text may hold one, and so may a run of an older release.
