"""The decision as labelled rows, which the terminal, Markdown and HTML all show in the same order."""

from typing import NamedTuple

from rigsplit.analysis.types import Report
from rigsplit.core.language import later, tr

TERMS = later(
    "A system, or cell, is one model with one scaffold, written model/scaffold. The scaffold is "
    "the prompts, tools and loop around the model. A run is one try at one task, and the pass "
    "rate is the share of runs that do the job. From 80% to 85% is 5 points. Brackets hold the "
    "range in which the true figure probably lies."
)


class Row(NamedTuple):
    label: str
    text: str  # backticks mark code
    command: str = ""


def rows(report: Report) -> list[Row]:
    decision = report.decision
    found = [
        Row(tr("How sure"), decision.how_sure),
        Row(tr("Cost"), decision.cost),
        Row(tr("Fails most"), decision.fails_most),
        Row(tr("Next"), decision.next_step, decision.command),
        Row(_verdict_label(report), decision.verdict),
    ]
    return [row for row in found if row.text]


def _verdict_label(report: Report) -> str:
    if report.modules:
        return tr("Modules")
    return tr("Model or scaffold") if report.attribution else tr("In numbers")
