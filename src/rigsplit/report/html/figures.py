"""The four kinds of figure, as data. `templates/charts.html` draws each, and the browser lays out the text.

Every label has a row, a tile or a panel of its own, so no label or mark can cover another.
"""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil, floor
from typing import ClassVar

from rigsplit.analysis.types import CellName, Report
from rigsplit.stats.estimates import Estimate
from rigsplit.util.text import printable

TICK_STEPS = (1, 2, 5, 10, 20, 25, 50, 100)  # in points
MOST_STEPS = 5  # so that the ticks of an axis fit on a phone


@dataclass(frozen=True)
class Axis:
    """A scale in points of pass rate."""

    ticks: range
    title: str = ""
    unit: str = ""

    @classmethod
    def around(cls, estimates: list[Estimate], title: str) -> "Axis":
        """Return an axis with round ticks that holds 0 and every interval."""
        low = 100 * min(0, *(min(one.low, one.value) for one in estimates))
        high = 100 * max(0.01, *(max(one.high, one.value) for one in estimates))
        for step in TICK_STEPS:
            first, last = floor(low / step), ceil(high / step)
            if last - first <= MOST_STEPS:
                break
        return cls(range(first * step, last * step + 1, step), title)

    def place(self, points: float) -> str:
        """Return how far along the axis a value lies, as a length for SVG or CSS."""
        return f"{(points - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]):.2%}"


RATES = Axis(range(0, 101, 25), unit="%")


@dataclass(frozen=True)
class Interval:
    label: str
    estimate: Estimate
    text: str
    filled: bool = True


@dataclass(frozen=True)
class Intervals:
    """A dot and a bar for each row, on one axis."""

    kind: ClassVar[str] = "intervals"
    rows: list[Interval]
    axis: Axis


@dataclass(frozen=True)
class Value:
    text: str
    share: float | None  # from 0 to 1: the shade of a tile, the length of a bar or the height of a point
    detail: str = ""


@dataclass(frozen=True)
class Row:
    label: str
    values: list[Value]


@dataclass(frozen=True)
class Matrix:
    """Rows that have one value for each column."""

    columns: list[str]
    rows: list[Row]


class Tiles(Matrix):
    kind = "tiles"


class Bars(Matrix):
    kind = "bars"


class Lines(Matrix):
    """A small panel for each row. A row may end before the last column."""

    kind = "lines"


@dataclass(frozen=True)
class Chart:
    title: str
    figure: Intervals | Matrix
    notes: list[str]


def distinct(names: Iterable[str]) -> list[str]:
    """Add a number to each name that would look like an earlier one, such as `a  b` after `a b`."""
    labels, seen = [], set()
    for name in names:
        label, count = name, 1
        while _look(label) in seen:
            count += 1
            label = f"{name} ({count})"
        seen.add(_look(label))
        labels.append(label)
    return labels


def _look(text: str) -> str:
    visible = (letter for letter in printable(text) if unicodedata.category(letter) != "Cf")
    return " ".join(unicodedata.normalize("NFKC", "".join(visible)).split())


def _labels(names: Iterable[str]) -> dict[str, str]:
    unique = list(dict.fromkeys(names))
    return dict(zip(unique, distinct(unique), strict=True))


class Names:
    """Gives each model, scaffold and cell one label for every chart. It is never cut: the browser wraps it."""

    def __init__(self, report: Report) -> None:
        self.models = _labels(cell.model for cell in report.cells)
        self.scaffolds = _labels(cell.scaffold for cell in report.cells)
        keys = [(cell.model, cell.scaffold) for cell in report.cells]
        self._cells = dict(zip(keys, distinct(self._join(*key) for key in keys), strict=True))

    def cell(self, cell: CellName) -> str:
        return self._cells[cell.model, cell.scaffold]

    def _join(self, model: str, scaffold: str) -> str:
        """Leave out the part that all of several cells share."""
        if len(self.scaffolds) == 1 < len(self.models):
            return self.models[model]
        if len(self.models) == 1 < len(self.scaffolds):
            return self.scaffolds[scaffold]
        return f"{self.models[model]} / {self.scaffolds[scaffold]}"
