"""The estimate of `--dry-run`, for the terminal."""

from collections.abc import Callable

from rigsplit.analysis.forecast import CellForecast, Forecast
from rigsplit.report.wording.numbers import dollars, listed
from rigsplit.stats.estimates import Estimate
from rigsplit.util.text import plural

MOST_CELLS = 20
_GROUNDS = {
    "same cell": "from {runs} of this model and scaffold",
    "other scaffolds": "a rough guess, from {runs} of this model under other scaffolds",
    "other models": "a rough guess, from {runs} of other models",
}


def as_text(found: Forecast, max_cost_usd: float | None) -> str:
    if all(cell.ground == "nothing" for cell in found.cells):
        return (
            "Cost, tokens and time: nothing to go on, since no stored run has these models or these tasks. "
            "Run a few of the tasks first; those runs will be reused."
        )
    lines = [
        "Estimate for the runs to make, with a range that should hold 9 times in 10:",
        f"  Cost: {_range(found.usd, dollars)}",
        f"  Tokens: {_range(found.tokens, _tokens)}",
        f"  Time: {_range(found.seconds, _duration)}, at {found.at_once} at once, "
        "if the servers are as fast as they were"
        if found.seconds
        else "  Time: unknown, since not every model has a stored run",
        "It rests on:",
        *(f"  {cell.model}/{cell.scaffold}: {_describe(cell)}" for cell in found.cells[:MOST_CELLS]),
    ]
    if len(found.cells) > MOST_CELLS:
        lines.append(f"  and {len(found.cells) - MOST_CELLS:,} more systems")
    if found.uncounted:
        lines.append(f"The cost leaves out {listed(found.uncounted)}, for which no priced call is stored.")
    if found.usd and max_cost_usd is not None and found.usd.high > max_cost_usd:
        lines.append(f"max_cost_usd is {dollars(max_cost_usd)}, so the experiment may stop before its end.")
    return "\n".join(lines)


def _describe(cell: CellForecast) -> str:
    if cell.ground == "nothing":
        return f"{plural(cell.runs, 'run')}, with nothing to go on"
    cost = _range(cell.usd, dollars) if cell.usd else "no known `price`"
    ground = _GROUNDS[cell.ground].format(runs=plural(cell.past_runs, "stored run"))
    unseen = f", which lack {cell.unseen_tasks:,} of its tasks" if cell.unseen_tasks else ""
    return f"{plural(cell.runs, 'run')}, {cost}; {ground}{unseen}"


def _range(estimate: Estimate | None, write: Callable[[float], str]) -> str:
    if estimate is None:
        return "unknown for some systems"
    return f"about {write(estimate.value)} ({write(estimate.low)} to {write(estimate.high)})"


def _tokens(count: float) -> str:
    return f"{float(f'{count:.3g}'):,.0f}"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
