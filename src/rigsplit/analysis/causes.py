"""Groups failures by their cause, and compares people's marks with the diagnosis."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rigsplit.analysis.opinions import wording_key
from rigsplit.analysis.types import Agreement, Cause, MarkCount, Run
from rigsplit.core.frozen import digest
from rigsplit.core.language import later, plural, tr
from rigsplit.core.phrase import Phrase
from rigsplit.core.retelling import retold
from rigsplit.core.text import brief
from rigsplit.scoring.diagnosis.symptom import KINDS
from rigsplit.store.browse import Entry

FEW_GROUPS = 10  # With more groups than this, the causes that have one run each are merged by kind.
NEXT_STEP = later(
    "Next, try `rigsplit explain`, or `rigsplit why RUN_ID` on a run that was not imported. "
    "A `solution` or a passing run of the task also gives the diagnosis more to compare with."
)
# A cause speaks of one run, and a group of several.
_PLURAL_ENDINGS = {
    "when it should not have": "when they should not have",
    "before it finished": "before they finished",
    "its sandbox": "their sandbox",
}


class Blame(NamedTuple):
    """The part of a run that groups and agreement need. A report's runs and the viewer's rows both give it."""

    id: str
    task: str
    failed: bool
    mark: str | None
    kind: str | None = None  # None: it has no diagnosis
    cause: str | None = None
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
        return Blame(*known, found.kind, str(found.cause), found.basis, found.points_at, found.module)
    return Blame(*known)


def plain_cause(kind: str, cause: Phrase | str | None = None) -> str:
    """Return words that can follow "this run". A diagnosis from an older release has only its kind."""
    return str(cause or "") or (KINDS[kind].cause if kind in KINDS else f"failed with `{kind}`")


class _Key(NamedTuple):
    kind: str
    words: str
    opinion: bool = False
    no_outcome: bool = False
    merged: bool = False


def _key(run: Blame) -> _Key:
    if run.is_opinion:  # The advisor may give one cause different kinds.
        return _Key("", wording_key(run.cause or ""), opinion=True, no_outcome=not run.failed)
    kind = run.kind or "unknown"
    return _Key(kind, plain_cause(kind, run.cause))


def group_failures(runs: Iterable[Blame]) -> list[Cause]:
    """Return the groups, largest first. A run with no outcome is in one only if the advisor found a fault."""
    groups: dict[_Key, list[Blame]] = defaultdict(list)
    for run in runs:
        if run.failed or run.is_opinion:
            groups[_key(run)].append(run)
    if len(groups) > FEW_GROUPS:
        _merge_single_runs(groups)
    causes = (_describe(key, members) for key, members in groups.items())
    return sorted(causes, key=lambda one: (-one.count, bool(one.merged), one.opinion, one.cause))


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


def _in_plural(cause: str) -> str:
    for ending, plural_ending in _PLURAL_ENDINGS.items():
        if cause.endswith(ending):
            return cause.removesuffix(ending) + plural_ending
    return cause


def _describe(key: _Key, members: Sequence[Blame]) -> Cause:
    runs, cause = plural(len(members), "run"), key.words
    if key.opinion:
        cause = members[0].cause or ""
        outcome = tr(" with no outcome") if key.no_outcome else ""
        text = tr(
            "{runs}{outcome}, in the advisor's opinion: {cause}",
            runs=runs,
            outcome=outcome,
            cause=brief(cause, 200),
        )
    else:
        words = _in_plural(retold(cause)) if len(members) > 1 else retold(cause)
        text = tr("{runs} {cause}", runs=runs, cause=brief(words, 200)) + (
            tr(", each in its own way") if key.merged else ""
        )
    unknown = key.kind == "unknown"
    return Cause(
        id=digest(list(key))[:8],
        text=text,
        cause=cause,
        kind=next(iter(_counts(run.kind for run in members)), "unknown"),
        count=len(members),
        tasks=len({run.task for run in members}),
        opinion=key.opinion,
        no_outcome=key.no_outcome,
        basis={} if unknown else _counts(run.basis or "trace" for run in members),
        points_at=_counts(run.points_at or "unknown" for run in members),
        modules=_counts(run.module for run in members),
        merged=sorted(_key(run).words for run in members) if key.merged else [],
        next_step=tr(NEXT_STEP) if unknown else None,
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
