"""What a search may cost, before anything is spent."""

from typing import NamedTuple

from rigsplit.core.experiment import ModelSpec
from rigsplit.core.messages import Usage
from rigsplit.models.prices import price_of
from rigsplit.studies.improve.improvement import Outline
from rigsplit.studies.improve.request import REQUEST_SIZE
from rigsplit.studies.improve.search import MOST_ROUNDS

ASSUMED_RUN = Usage(input=20_000, output=1_000)  # where no run is stored
_ASSUMED_ADVICE = Usage(input=REQUEST_SIZE // 3, output=2_000)


class CostEstimate(NamedTuple):
    tokens: int  # the agent's
    usd: float | None  # None: the price is unknown
    advisor_usd: float | None


def _cost_of(count: int, usage: Usage, model: ModelSpec) -> float | None:
    each = price_of(usage, model)
    return None if each is None else count * each


def estimate_of(outline: Outline) -> CostEstimate:
    """Assume that every allowed run is made, and that the advisor is asked as often as it may be."""
    run = outline.usual_run if outline.stored_runs else ASSUMED_RUN
    runs, advisor = outline.search_runs + outline.confirmation_runs, outline.experiment.advisor
    return CostEstimate(
        tokens=runs * run.tokens,
        usd=_cost_of(runs, run, outline.experiment.models[0]),
        advisor_usd=_cost_of(MOST_ROUNDS, _ASSUMED_ADVICE, advisor) if advisor else None,
    )
