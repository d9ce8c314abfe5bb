"""The failed runs of the unchanged scaffold on the search tasks, grouped by cause."""

from collections.abc import Iterable
from dataclasses import dataclass

from rigsplit.core.score import Diagnosis, Score
from rigsplit.core.task import Task
from rigsplit.core.trace import Trace
from rigsplit.studies.improve.edits import Aim


@dataclass(frozen=True)
class Failure:
    run_id: str
    task: Task
    trace: Trace
    score: Score
    diagnosis: Diagnosis

    @property
    def sign(self) -> tuple[str, str]:
        return self.diagnosis.kind, str(self.diagnosis.cause)


Group = list[Failure]


def grouped(failures: Iterable[Failure]) -> list[Group]:
    """The largest group comes first. No edit can mend a broken task or machine, so those are left out."""
    groups: dict[tuple[str, str], Group] = {}
    for failure in failures:
        if failure.diagnosis.points_at not in ("task", "infrastructure"):
            groups.setdefault(failure.sign, []).append(failure)
    return sorted(groups.values(), key=len, reverse=True)


def aims_at(groups: Iterable[Group]) -> tuple[Aim, ...]:
    return tuple(
        Aim(cause=str(group[0].diagnosis.cause), runs=tuple(one.run_id for one in group))
        for group in groups
        if group
    )
