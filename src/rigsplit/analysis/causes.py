"""Groups failures by their cause, and compares people's marks with the diagnosis."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from rigsplit.analysis.opinions import wording_key
from rigsplit.analysis.types import Agreement, Cause, MarkCount, Run
from rigsplit.core.frozen import digest
from rigsplit.core.phrase import Phrase
from rigsplit.scoring.diagnosis import kind_named
from rigsplit.store.browse import Entry

FEW_GROUPS = 10  # With more groups than this, the causes that have one run each are merged by kind.


class Blame(NamedTuple):
    """The part of a run that groups and agreement need. A report's runs and the viewer's rows both give it."""

    id: str
    task: str
    failed: bool
    mark: str | None
    kind: str | None = None  # None: it has no diagnosis
    cause: Phrase | None = None
    basis: str | None = None
    points_at: str | None = None
    module: str | None = None

    @property
    def is_opinion(self) -> bool:
        return self.basis == "advisor"


def blames(runs: Iterable[Run | Entry]) -> list[Blame]:
    """Return one for each stored run. A run that several cells share counts in each, as in the pass rates."""
    return [_blame(run.id, run) for run in runs if run.id]


def _blame(run_id: str, run: Run | Entry) -> Blame:
    failed = run.passed is not None and not run.passed
    if isinstance(run, Entry):
        return Blame(
            run_id, run.task, failed, run.mark, run.kind, run.cause, run.basis, run.points_at, run.module
        )
    known = (run_id, run.task, failed, run.mark.problem if run.mark else None)
    if found := run.diagnosis:
        return Blame(*known, found.kind, found.cause, found.basis, found.points_at, found.module)
    return Blame(*known)


def plain_cause(kind: str, cause: Phrase | None = None) -> Phrase:
    """Return what can follow "this run". A diagnosis from an older release has only its kind."""
    return cause or kind_named(kind).cause


class _Key(NamedTuple):
    kind: str
    cause: Phrase
    opinion: bool = False
    no_outcome: bool = False
    merged: bool = False


def _key(run: Blame) -> _Key:
    if run.is_opinion:  # The advisor may give one cause different kinds.
        return _Key("", Phrase.literal(wording_key(str(run.cause))), opinion=True, no_outcome=not run.failed)
    return _diagnosed_key(run.kind or "unknown", run.cause)


@lru_cache(maxsize=1024)
def _diagnosed_key(kind: str, cause: Phrase | None) -> _Key:
    return _Key(kind, plain_cause(kind, cause))


def group_failures(runs: Iterable[Blame]) -> list[Cause]:
    """Return the groups, largest first. A run with no outcome is in one only if the advisor found a fault."""
    groups: dict[_Key, list[Blame]] = defaultdict(list)
    for run in runs:
        if run.failed or run.is_opinion:
            groups[_key(run)].append(run)
    if len(groups) > FEW_GROUPS:
        _merge_single_runs(groups)
    causes = (_describe(key, members) for key, members in groups.items())
    return sorted(causes, key=lambda one: (-one.count, bool(one.merged), one.opinion, str(one.cause)))


def _merge_single_runs(groups: dict[_Key, list[Blame]]) -> None:
    singles: dict[str, list[_Key]] = defaultdict(list)
    for key, members in groups.items():
        if len(members) == 1 and not key.opinion:
            singles[key.kind].append(key)
    for kind, keys in singles.items():
        if len(keys) > 1:
            groups[_Key(kind, plain_cause(kind), merged=True)] = [groups.pop(key)[0] for key in keys]


def _counts(values: Iterable[str | None]) -> dict[str, int]:
    return dict(Counter(filter(None, values)).most_common())


def _describe(key: _Key, members: Sequence[Blame]) -> Cause:
    return Cause(
        id=digest([key.kind, str(key.cause), key.opinion, key.no_outcome, key.merged])[:8],
        cause=plain_cause("unknown", members[0].cause) if key.opinion else key.cause,
        kind=next(iter(_counts(run.kind for run in members)), "unknown"),
        count=len(members),
        tasks=len({run.task for run in members}),
        opinion=key.opinion,
        no_outcome=key.no_outcome,
        basis={} if key.kind == "unknown" else _counts(run.basis or "trace" for run in members),
        points_at=_counts(run.points_at or "unknown" for run in members),
        modules=_counts(run.module for run in members),
        merged=sorted((_key(run).cause for run in members), key=str) if key.merged else [],
        runs=[run.id for run in members],
    )


def agreement(runs: Iterable[Blame]) -> Agreement | None:
    """Compare each mark with what the diagnosis points at. Return None if no run is marked."""
    marked = list({run.id: run for run in runs if run.mark}.values())
    if not marked:
        return None
    pointed = [run for run in marked if run.points_at not in (None, "unknown")]
    diagnosed = [run for run in pointed if not run.is_opinion]
    opinions = [run for run in pointed if run.is_opinion]
    unknown = sum(run.points_at == "unknown" or (run.failed and not run.points_at) for run in marked)
    pairs = Counter((run.mark or "", run.points_at or "") for run in diagnosed)
    return Agreement(
        marked=len(marked),
        compared=len(diagnosed),
        agreed=sum(run.mark == run.points_at for run in diagnosed),
        opinions_compared=len(opinions),
        opinions_agreed=sum(run.mark == run.points_at for run in opinions),
        unknown=unknown,
        undiagnosed=len(marked) - len(pointed) - unknown,
        pairs=[MarkCount(*pair, count) for pair, count in pairs.most_common()],
    )
