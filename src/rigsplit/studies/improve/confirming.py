"""The confirmation: one candidate against the unchanged scaffold, in fresh paired runs on the sealed tasks."""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction

from rigsplit.core.frozen import Frozen
from rigsplit.core.messages import Usage
from rigsplit.core.score import Score
from rigsplit.run.jobs import Job
from rigsplit.run.runner import Runner
from rigsplit.stats.confirmation import level_of, paired_gain
from rigsplit.stats.estimates import Estimate
from rigsplit.store.searches import Confirmation, Searches
from rigsplit.studies.improve.edits import UNCHANGED, Candidate
from rigsplit.studies.improve.trials import Incomplete, Jobs, check_not_stopped


class SideTotals(Frozen):
    pass_rate: float  # the mean over tasks
    usage: Usage  # the agent's own, in the runs that count


class Verdict(Frozen):
    number: int  # it is the nth confirmation on these tasks
    level: float
    p_value: float
    gain: Estimate
    tasks: int  # those with at least one pair that counts
    pairs: int
    pairs_left_out: int  # One of the two runs got no verdict, so neither counts.
    unchanged: SideTotals
    candidate: SideTotals

    @property
    def proved(self) -> bool:
        return self.p_value < self.level


def confirmation_jobs(
    jobs: Jobs, candidate: Candidate, tasks: Sequence[str], repeats: int, confirmation: Confirmation
) -> list[Job]:
    """The two runs of a pair are neighbours, and the sides take turns to go first."""
    ordered = []
    for repeat in range(repeats):
        number = (confirmation.number - 1) * repeats + repeat
        for index, task in enumerate(tasks):
            sides = (UNCHANGED, candidate) if (index + repeat) % 2 else (candidate, UNCHANGED)
            ordered += [jobs.whole(side, task, number, confirmation.key) for side in sides]
    return ordered


async def confirm(runner: Runner, wanted: Sequence[Job], base: str, confirmation: Confirmation) -> Verdict:
    """`base` is the unchanged scaffold's name. No figure is shown before the last run, and none changes after."""
    if confirmation.verdict:
        runner.count_earlier_spending(wanted)
        return Verdict.model_validate_json(confirmation.verdict)
    runner.watcher.say(f"  confirmation {confirmation.number} on the sealed tasks: {len(wanted):,} runs")
    outcomes = await runner.make(wanted)
    check_not_stopped(runner, outcomes)
    by_task: dict[str, list[tuple[Score, Score]]] = defaultdict(list)
    for index in range(0, len(wanted), 2):
        first, second = outcomes[index].score, outcomes[index + 1].score
        if first and second and None not in (first.passed, second.passed):
            unchanged_first = wanted[index].spec.scaffold.name == base
            by_task[wanted[index].spec.task.id].append(
                (first, second) if unchanged_first else (second, first)
            )
    if not by_task:
        raise Incomplete("no pair of runs on the sealed tasks got a verdict")
    verdict = _verdict(list(by_task.values()), len(wanted) // 2, confirmation.number)
    Searches(runner.store).finish_confirmation(confirmation.key, verdict.model_dump_json())
    return verdict


def _verdict(tasks: Sequence[Sequence[tuple[Score, Score]]], planned: int, number: int) -> Verdict:
    rates, sides = [], []
    for side in (0, 1):
        rates.append(
            [Fraction(sum(bool(pair[side].passed) for pair in pairs), len(pairs)) for pairs in tasks]
        )
        usage = sum((pair[side].usage for pairs in tasks for pair in pairs), Usage())
        sides.append(SideTotals(pass_rate=float(sum(rates[side]) / len(tasks)), usage=usage))
    gain, p = paired_gain([new - old for old, new in zip(*rates, strict=True)], level_of(number))
    counted = sum(map(len, tasks))
    return Verdict(
        number=number,
        level=level_of(number),
        p_value=p,
        gain=gain,
        tasks=len(tasks),
        pairs=counted,
        pairs_left_out=planned - counted,
        unchanged=sides[0],
        candidate=sides[1],
    )
