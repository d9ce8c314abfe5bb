"""Lays out the report's tables so that they can be sorted, and so that no column falls off a sheet of A4."""

import re
from dataclasses import dataclass

from rigsplit.report.wording.blocks import Table

MOST_COLUMNS = 9
LONGEST_WORD = 11  # This many letters fit on paper in each of the most columns. A longer word may be broken.
LONGEST_LINE = 24  # A longer text wraps on a screen too.
_NUMBER = re.compile(r"<?\$?([+-]?\d[\d,]*(?:\.\d+)?)(?:/(\d[\d,]*))?(?:%|\s|（|$)")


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
