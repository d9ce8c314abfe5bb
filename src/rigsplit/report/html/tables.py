"""Lays out the report's tables so that they can be sorted, and so that no column falls off a sheet of A4."""

import re
from collections import defaultdict
from dataclasses import dataclass

from rigsplit.analysis.ranking import hardest_first, leaders_first
from rigsplit.analysis.review import outcome
from rigsplit.analysis.types import Cell, Report, Run, TaskRow
from rigsplit.report.html.figures import Names
from rigsplit.report.wording import sections
from rigsplit.report.wording.blocks import Table

MOST_COLUMNS = 9
LONGEST_WORD = 11  # This many letters fit on paper in each of the most columns. A longer word may be broken.
LONGEST_LINE = 24  # A longer text wraps on a screen too.
_NUMBER = re.compile(r"<?\$?([+-]?\d[\d,]*(?:\.\d+)?)(?:/(\d[\d,]*))?(?:%|\s|（|$)")
MOST_ENTRIES = 25_000  # runs, or tasks × cells
BAND_COLUMNS = 24  # in a band, if each holds one sign or a count as short as `3/5`
MOST_NAMED = 8  # More columns are headed by numbers, and a key above them gives their names.


@dataclass(frozen=True)
class Entry:
    text: str

    @property
    def value(self) -> float | None:
        """Return the number to sort by, for a text such as `$0.12`, `-5 (-9 to +1)` or `3/4`."""
        if not (found := _NUMBER.match(self.text)):
            return None
        amount, total = (float(part.replace(",", "")) for part in found.groups("1"))
        return amount / total if total else None

    @property
    def style(self) -> str:
        if len(self.text) > LONGEST_LINE:
            return "long"
        return "name" if any(len(word) > LONGEST_WORD for word in self.text.split()) else ""


def pieces(table: Table) -> list[list[list[Entry]]]:
    """Split a wide table into several, which each start with its first column. Each has its header first."""
    rows = [[Entry(text) for text in row] for row in table.rows()]
    if not rows:
        return []
    step = MOST_COLUMNS - 1
    starts = range(1, max(2, len(rows[0])), step)
    return [[[row[0], *row[start : start + step]] for row in rows] for start in starts]


@dataclass(frozen=True)
class Column:
    number: int  # from 1, in the order of pass rates
    label: str
    cell: Cell
    index: int  # in `Report.cells`, and so in a task's counts


class TaskGrid:
    """The grid of tasks and cells. Its columns come in bands that each fit on paper, with the leaders first."""

    def __init__(self, report: Report) -> None:
        self._runs: dict[tuple[str, str, str], list[Run]] = defaultdict(list)
        for run in report.runs if report.traced else ():
            self._runs[run.task, run.model, run.scaffold].append(run)
        self.outcomes = {outcome(run) for repeats in self._runs.values() for run in repeats}

        runs_per_task = report.planned // max(1, len(report.tasks)) if report.traced else 0
        entries_per_task = max(len(report.cells), runs_per_task, 1)
        self.tasks = hardest_first(report)[: max(1, MOST_ENTRIES // entries_per_task)]

        names = Names(report)
        columns = [
            Column(number, names.cell(cell), cell, report.cells.index(cell))
            for number, cell in enumerate(leaders_first(report), 1)
        ]
        size = self._band_size(columns)
        self.bands = [columns[start : start + size] for start in range(0, len(columns), size)]
        self.numbered = min(size, len(columns)) > MOST_NAMED

    def runs(self, task: TaskRow, column: Column) -> list[Run]:
        return self._runs.get((task.id, column.cell.model, column.cell.scaffold), [])

    def count(self, task: TaskRow, column: Column) -> str:
        at = column.index
        return sections.out_of(task.passed[at], task.scored[at], task.planned[at])

    def percent(self, task: TaskRow, column: Column) -> int | None:
        scored = task.scored[column.index]
        return round(100 * task.passed[column.index] / scored) if scored else None

    def _band_size(self, columns: list[Column]) -> int:
        if self._runs:
            repeats = max(map(len, self._runs.values()))
            return max(MOST_NAMED, BAND_COLUMNS // repeats)  # Many signs wrap within their column.
        short = all(len(self.count(task, column)) <= len("3/5") for task in self.tasks for column in columns)
        return BAND_COLUMNS if short else BAND_COLUMNS // 2
