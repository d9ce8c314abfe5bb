"""Ranks the changes that rescued failed runs."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol, TypedDict

from rigsplit.core.phrase import Phrase


class TriedChange(Protocol):
    """The forks of one run that had one change."""

    @property
    def change(self) -> Phrase: ...
    @property
    def cause(self) -> str | None: ...
    @property
    def scored(self) -> int: ...


class ForkedFailure(Protocol):
    """What `why` found for one failed run."""

    @property
    def screening(self) -> Sequence[TriedChange]: ...
    @property
    def fixes(self) -> Sequence[TriedChange]: ...


class RankedFix(TypedDict):
    change: Phrase
    cause: str | None
    rescued: int  # failures
    share: float  # of all the failures
    alone: int  # failures that no other change rescued
    tried: int  # failures on which it was tried


def ranked_fixes(failures: Sequence[ForkedFailure]) -> list[RankedFix]:
    """Put the change that rescued most failures first, and among equals the cheaper.

    A failure that several changes rescue counts for each.
    """
    rescued = Counter((fix.change, fix.cause) for failure in failures for fix in failure.fixes)
    alone = Counter(failure.fixes[0].change for failure in failures if len(failure.fixes) == 1)
    tried = Counter[Phrase]()
    for failure in failures:
        tried.update({one.change for one in failure.screening if one.scored})
    fixes = [
        RankedFix(
            change=change,
            cause=cause,
            rescued=count,
            share=count / len(failures),
            alone=alone[change],
            tried=tried[change],
        )
        for (change, cause), count in rescued.items()
    ]
    cost_rank = Counter[Phrase]()  # Each failure lists its fixes cheapest first.
    for failure in failures:
        cost_rank.update({fix.change: place for place, fix in enumerate(failure.fixes)})
    return sorted(fixes, key=lambda fix: (-fix["rescued"], cost_rank[fix["change"]], str(fix["change"])))
