"""Successive halving on the search tasks: forks, then whole runs, then each part of the winner left out."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from math import ceil, sqrt
from statistics import fmean, stdev

from rigsplit.agent.modules import MODULES
from rigsplit.core.score import Score
from rigsplit.run.jobs import Job
from rigsplit.studies.improve.edits import UNCHANGED, Candidate, Failure, merged
from rigsplit.studies.improve.trials import Allowance, Jobs

FEWEST_RUNS = 4  # for each candidate; fewer say nothing
_MOST_FORKS = 8  # for each candidate
_KEPT_AFTER_FORKS = 4  # A few forks are weak evidence, so this many go on if there is room.
_WIDEST_RUNG = 60  # further runs for each candidate
_PROMISING = 1.1  # standard errors; one lucky task alone gives 1


class Screening:
    """All whole runs follow one list of tasks and repeats, so any two candidates can be compared in pairs."""

    def __init__(self, jobs: Jobs, allowance: Allowance, tasks: Sequence[str]) -> None:
        self._jobs, self._allowance, self._tasks = jobs, allowance, tasks
        self.rung = min(len(tasks), _WIDEST_RUNG)
        self._sizes: dict[str, int] = defaultdict(int)  # by candidate: how far down the list it has run
        self._same_runs: dict[str, Candidate] = {}  # by candidate: another whose runs stand for its own
        self.forks: dict[str, tuple[int, int]] = {}  # by candidate: how many passed, of how many

    def whole_runs(self, candidate: Candidate, size: int | None = None) -> list[Job]:
        candidate = self._same_runs.get(self._jobs.identity(candidate), candidate)
        size = self._sizes[self._jobs.identity(candidate)] if size is None else size
        places = (divmod(index, len(self._tasks)) for index in range(size))
        return [self._jobs.whole(candidate, self._tasks[task], repeat) for repeat, task in places]

    def score(self, job: Job) -> Score | None:
        """Return the job's score, if it has a verdict."""
        outcome = self._allowance.outcomes.get(job.key)
        return outcome.score if outcome and outcome.score and outcome.score.passed is not None else None

    async def run(self, candidates: Sequence[Candidate], size: int, stage: str) -> None:
        """Candidates take turns, so that an outage or the end of the budget hits all alike."""
        await self._allowance.make(self._in_turns(candidates, size), stage)
        for identity in map(self._jobs.identity, candidates):
            self._sizes[identity] = max(self._sizes[identity], size)

    def _in_turns(self, candidates: Sequence[Candidate], size: int) -> list[Job]:
        return [
            job
            for turn in zip(*(self.whole_runs(one, size) for one in candidates), strict=True)
            for job in turn
        ]

    def _affordable(self, candidates: Sequence[Candidate], size: int, runs: int) -> int:
        """Return how far down the list, up to `size`, the candidates get with that many new runs."""
        for index, job in enumerate(self._in_turns(candidates, size)):
            runs -= self._allowance.missing([job])
            if runs < 0:
                return index // len(candidates)
        return size

    def differences(self, candidate: Candidate, other: Candidate = UNCHANGED) -> list[float]:
        """Return the candidate's gain on each task that both have run."""
        by_task = defaultdict(list)
        for ours, theirs in zip(self.whole_runs(candidate), self.whole_runs(other), strict=False):
            tried, second = self._allowance.outcomes.get(ours.key), self.score(theirs)
            # An edit whose failures lose their verdicts must not look better for it.
            if tried and tried.score and second:
                by_task[ours.spec.task.id].append(bool(tried.score.passed) - bool(second.passed))
        return [fmean(values) for values in by_task.values()]

    def gain(self, candidate: Candidate, other: Candidate = UNCHANGED) -> float:
        return fmean(self.differences(candidate, other) or [0])

    def is_promising(self, candidate: Candidate, other: Candidate = UNCHANGED) -> bool:
        values = self.differences(candidate, other)
        return len(values) > 1 and fmean(values) > _PROMISING * stdev(values) / sqrt(len(values))

    def _distinct(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        first: dict[str, Candidate] = {}
        for candidate in candidates:
            first.setdefault(self._jobs.identity(candidate), candidate)
        return list(first.values())

    async def best_of(self, candidates: Sequence[Candidate], failures: Sequence[Failure]) -> Candidate | None:
        """Return the candidate that is worth a confirmation, if there is one."""
        alive, size = await self._after_forks(self._distinct(candidates), failures), 0
        while alive:
            is_first, is_last = size == 0, len(alive) == 1
            # Early rungs leave room for the later ones, but never so much that they can tell nothing.
            left = self._allowance.left
            share = left if is_last else min(left, max(left // 2, len(alive) * 2 * FEWEST_RUNS))
            contenders = [*alive, UNCHANGED]
            if is_last and not is_first and len(alive[0]) > 1:
                break  # Its parts are tested next, which needs the runs more.
            size = max(size, self._affordable(contenders, size + self.rung, share))
            await self.run(contenders, size, f"whole runs of {len(alive)} of the candidates")
            alive.sort(key=lambda one: (-self.gain(one), len(one)))
            if is_last:
                break
            helpful = [one for one in alive if self.is_promising(one)]
            alive = [one for one in alive[: ceil(len(alive) / 2)] if self.gain(one) > 0]
            if is_first and len(helpful) > 1 and self._allowance.left >= 2 * size:
                alive = self._distinct([*alive, merged(helpful)])
        if not alive or not self.is_promising(alive[0]):
            return None
        pruned = await self._without_idle_parts(alive[0], size)
        return pruned if self.is_promising(pruned) else alive[0]

    async def _after_forks(self, candidates: list[Candidate], failures: Sequence[Failure]) -> list[Candidate]:
        """Try each candidate on failures that it aims at, and return the better ones."""
        left = self._allowance.left
        candidates = candidates[: left // FEWEST_RUNS]
        if len(candidates) < 2:
            return candidates
        each = max(2, min(_MOST_FORKS, left // (4 * len(candidates))))
        forks = [self._forks_of(candidate, failures)[:each] for candidate in candidates]
        in_turns = [job for turn in zip_longest(*forks) for job in turn if job]
        await self._allowance.make(in_turns, f"forks of {len(candidates)} candidates")
        for candidate, jobs in zip(candidates, forks, strict=True):
            verdicts = [
                bool(score.passed) for job in jobs if (score := self.score(job)) and self._is_faithful(job)
            ]
            self.forks[self._jobs.identity(candidate)] = sum(verdicts), len(verdicts)

        def rescued(candidate: Candidate) -> float:
            """More forks count for more. Candidates that rescued nothing keep their order."""
            passed, made = self.forks[self._jobs.identity(candidate)]
            return passed / (made + 1)

        room = max(1, self._allowance.left // (2 * self.rung))
        kept = min(room, max(_KEPT_AFTER_FORKS, ceil(len(candidates) / 2)))
        return sorted(candidates, key=rescued, reverse=True)[:kept]

    def _forks_of(self, candidate: Candidate, failures: Sequence[Failure]) -> list[Job]:
        """Advice may have to act before the step at which a failure shows, so half its tries start afresh."""
        aimed = {run for edit in candidate for aim in edit.aims for run in aim.runs}
        by_task = {one.task.id: one for one in failures if one.run_id in aimed}
        is_advice = any(edit.key != "module" for edit in candidate)
        return [
            self._jobs.whole(candidate, task, 0)
            if is_advice and index % 2
            else self._jobs.fork(candidate, one)
            for index, (task, one) in enumerate(by_task.items())
        ]

    def _is_faithful(self, job: Job) -> bool:
        """A fork whose replayed steps went otherwise says nothing about the failure."""
        run_id = self._allowance.outcomes[job.key].run_id
        if not job.parent or not run_id:
            return True
        ending = self._allowance.runner.store.trace(run_id).ending
        return not (ending and ending.drifted_at)

    async def _without_idle_parts(self, winner: Candidate, size: int) -> Candidate:
        """Drop each part without which the winner does about as well."""
        winner = self._without_silent_modules(winner)
        while len(winner) > 1:
            smaller = [winner[:index] + winner[index + 1 :] for index in range(len(winner))]
            share = self._allowance.left if len(winner) == 2 else self._allowance.left * 2 // 3
            reach = self._affordable([winner, *smaller], size, share)
            if reach < min(size, self.rung, 3 * FEWEST_RUNS):
                break
            await self.run(
                [winner, *smaller], reach, f"the best candidate without each of {len(winner)} parts"
            )
            losses = [self.gain(winner, one) for one in smaller]
            best = smaller[losses.index(min(losses))]
            if self.is_promising(winner, best):
                break
            winner = best
        return winner

    def _without_silent_modules(self, winner: Candidate) -> Candidate:
        """A module that was switched on and never acted has earned nothing, and no run is needed to show it."""
        jobs = self.whole_runs(winner)
        acted = {module for job in jobs if (score := self.score(job)) for module in score.interventions}
        silent = set(MODULES.built_in) - self._jobs.base.modules.keys() - acted
        kept = tuple(edit for edit in winner if edit.key != "module" or edit.name not in silent)
        if not kept or len(kept) == len(winner):
            return winner
        self._same_runs[self._jobs.identity(kept)] = winner
        return kept
