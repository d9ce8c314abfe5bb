"""Where the advisor's opinions are shown, and how they are grouped."""

import unicodedata
from collections.abc import Mapping

from rigsplit.core.explanation import Opinion
from rigsplit.core.phrase import Phrase
from rigsplit.core.score import Diagnosis


def is_unexplained(diagnosis: Diagnosis | None) -> bool:
    return diagnosis is None or diagnosis.kind == "unknown"


def shown_diagnosis(diagnosis: Diagnosis | None, opinion: Opinion | None) -> Diagnosis | None:
    """Return the diagnosis to display. An opinion only fills a gap, and never replaces evidence."""
    if opinion is None or opinion.verdict != "fault" or not is_unexplained(diagnosis):
        return diagnosis
    reason = opinion.reason or opinion.cause
    return Diagnosis(
        kind=opinion.kind,
        step=opinion.step,
        points_at=opinion.points_at,
        evidence=Phrase("advisors_reading", advisor=opinion.advisor, reason=reason, quote=opinion.quote),
        basis="advisor",
        cause=opinion.shared_cause,
    )


def wording_key(cause: str) -> str:
    """Return a form of the cause that ignores letter case, full-width forms, spaces and a final full stop."""
    return "".join(unicodedata.normalize("NFKC", cause).casefold().split()).rstrip(".。")


def group_by_cause(opinions: Mapping[str, Opinion]) -> list[tuple[str, list[str]]]:
    """Return each cause with the ids of its runs. The largest group comes first."""
    groups: dict[str, tuple[str, list[str]]] = {}
    for run_id, opinion in opinions.items():
        if opinion.verdict == "fault":
            cause = opinion.shared_cause
            groups.setdefault(wording_key(cause), (cause, []))[1].append(run_id)
    return sorted(groups.values(), key=lambda group: -len(group[1]))
