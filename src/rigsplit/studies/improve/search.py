"""The search: run the unchanged scaffold, propose edits from its failures, and screen them.

It is given the search tasks alone, so nothing of a sealed task can guide it.
"""

from collections import defaultdict
from collections.abc import Sequence

from rigsplit.core.frozen import Frozen, digest
from rigsplit.core.messages import Reply
from rigsplit.core.trace import Trace
from rigsplit.models.base import Model
from rigsplit.run.secrets import key_variables, redactor_for
from rigsplit.store.searches import Advice, Searches
from rigsplit.studies.advisor import SMALLEST_RUN_SIZE, Json
from rigsplit.studies.improve.edits import UNCHANGED, Candidate, Failure, Group, grouped, label_of
from rigsplit.studies.improve.module_edits import module_candidates
from rigsplit.studies.improve.proposals import ProposalReader, Refusal
from rigsplit.studies.improve.request import REQUEST_SIZE, request
from rigsplit.studies.improve.screening import FEWEST_RUNS, Screening
from rigsplit.studies.improve.trials import Allowance, Incomplete, Jobs
from rigsplit.util.text import brief

MOST_ROUNDS = 3  # The advisor is asked again only while nothing has helped.


class Tried(Frozen):
    """How a candidate did on the search tasks. The best one's figures flatter it, so they are no result."""

    edits: Candidate
    forks_passed: int
    forks: int
    passed: int
    runs: int


class Finding(Frozen):
    """All that a search leaves behind."""

    candidate: Candidate = UNCHANGED
    reason: str = ""  # why there is no candidate
    tried: tuple[Tried, ...] = ()
    refused: tuple[Refusal, ...] = ()
    notes: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()  # of its runs
    confirmation_usd: float = 0  # an estimate
    limits: tuple[int, float | None] = (0, None)  # the runs and the dollars that it was allowed


class Search:
    def __init__(
        self, key: str, jobs: Jobs, allowance: Allowance, tasks: Sequence[str], advisor: Model | None
    ) -> None:
        self._key, self._jobs, self._allowance, self._advisor = key, jobs, allowance, advisor
        self._tasks = sorted(tasks, key=lambda task: digest("order", task))
        self._screening = Screening(jobs, allowance, self._tasks)
        self._runner = allowance.runner
        self._tried: dict[str, Candidate] = {}
        self._refused: list[Refusal] = []
        self._notes: list[str] = []

    async def run(self) -> Finding:
        failures, traces = await self._run_unchanged()
        if not (groups := grouped(failures)):
            return self._finding(reason="the scaffold failed no search task in a way that an edit could fix")
        base, tasks = self._jobs.base, [self._jobs.tasks[task] for task in self._tasks]
        reader = ProposalReader(base, groups, tasks, traces)
        self._refused = reader.refusals
        seconds = min(self._jobs.whole(UNCHANGED, task, 0).spec.seconds for task in self._tasks)
        candidates = module_candidates(base, groups, seconds)
        for number in range(MOST_ROUNDS if self._advisor else 1):
            if self._allowance.left < (self._screening.rung if number else FEWEST_RUNS):
                break
            if self._advisor:
                refused = len(reader.refusals)
                advised = reader.read(await self._advice(self._advisor, groups, number))
                if not advised and len(reader.refusals) == refused:
                    self._notes.append(f"The advisor's reply {number + 1} held no edit that could be read.")
                candidates = advised + candidates
            self._tried |= {self._jobs.identity(one): one for one in candidates}
            if winner := await self._screening.best_of(candidates, failures):
                return self._finding(winner)
            candidates = []
        was_tested = any(map(self._screening.differences, self._tried.values()))
        if self._allowance.cut_off or (self._allowance.left < FEWEST_RUNS and not was_tested):
            raise Incomplete(self._too_little_money())
        return self._finding(
            reason="no edit helped on the search tasks" if self._tried else "there was no edit to try"
        )

    def _too_little_money(self) -> str:
        if self._runner.budget.limit_usd is None:
            return "--max-runs leaves too little for the search"
        reserve = self._allowance.reserve_usd
        return f"the cost limit leaves too little for the search, since the confirmation needs about ${reserve:.3g}"

    async def _run_unchanged(self) -> tuple[list[Failure], dict[str, list[Trace]]]:
        screening, allowance = self._screening, self._allowance
        if (
            self._runner.budget.limit_usd is not None
        ):  # A few runs show how much must be kept for the confirmation.
            await screening.run([UNCHANGED], 2, "the unchanged scaffold, to learn its cost")
            if allowance.left < 3 * FEWEST_RUNS - 2:
                raise Incomplete(self._too_little_money())
        size = min(screening.rung, max(FEWEST_RUNS, (allowance.left + len(allowance.outcomes)) // 3))
        await screening.run([UNCHANGED], size, "the unchanged scaffold")
        failures, traces = [], defaultdict(list)
        for job in screening.whole_runs(UNCHANGED):
            if (score := screening.score(job)) and (run_id := allowance.outcomes[job.key].run_id):
                trace = self._runner.store.trace(run_id)
                traces[job.spec.task.id].append(trace)
                if not score.passed and score.diagnosis:
                    failures.append(Failure(run_id, job.spec.task, trace, score, score.diagnosis))
        if not traces:
            details = [one.score.detail for one in allowance.outcomes.values() if one.score]
            raise Incomplete(
                f"no run of the unchanged scaffold got a verdict ({brief(' '.join(map(str, details[:1])), 300)})"
            )
        return failures, traces

    async def _advice(self, advisor: Model, groups: Sequence[Group], number: int) -> Advice:
        """Each round's reply is stored, so a search that resumes does not ask for it again."""
        memory, key = Searches(self._runner.store), digest(self._key, number)
        async with self._runner.asker.claim(key):
            advice = memory.advice(key)
            if advice is None:
                reply = await self._ask(advisor, groups, REQUEST_SIZE)
                advice = Advice(reply=reply, groups=tuple(group[0].sign for group in groups))
                memory.save_advice(key, advice)
        self._allowance.advisor_usd += advice.reply.usage.known_cost_usd
        return advice

    async def _ask(self, advisor: Model, groups: Sequence[Group], size: int) -> Reply:
        """If the request does not fit the advisor's context, ask again with fewer and shorter runs."""
        first = groups[0][0]
        spec = self._jobs.whole(UNCHANGED, first.task.id, 0).spec
        redactor = redactor_for(spec.but(key_variables=(*spec.key_variables, *key_variables([advisor.spec]))))
        messages = request(self._jobs.base, groups, self._earlier(), size)
        self._runner.watcher.say(f"  asking the advisor, {advisor.spec.name}")
        answer = await self._runner.asker.ask("advisor", advisor, first.run_id, messages, redactor)
        if answer.reply:
            return answer.reply
        if answer.failure == "context_overflow" and size > SMALLEST_RUN_SIZE:
            return await self._ask(advisor, groups, size // 3)
        raise Incomplete(f"the advisor gave no reply ({answer.error})")

    def _earlier(self) -> list[Json]:
        told: list[Json] = [
            {"edit": one.edit.label, "text": brief(one.edit.text, 600), "refused": one.reason}
            for one in self._refused
        ]
        # Asked in the very same words, a model may well give the same unreadable reply.
        told += [{"problem": note} for note in self._notes]
        for tried in map(self._record, self._tried.values()):
            text = brief(" ".join(edit.text for edit in tried.edits), 600)
            gain = round(100 * self._screening.gain(tried.edits)) if tried.runs else None
            told.append({"edit": label_of(tried.edits), "text": text, "points_gained": gain})
        return told

    def _record(self, candidate: Candidate) -> Tried:
        scores = [
            score for job in self._screening.whole_runs(candidate) if (score := self._screening.score(job))
        ]
        rescued, forks = self._screening.forks.get(self._jobs.identity(candidate), (0, 0))
        passed = sum(bool(score.passed) for score in scores)
        return Tried(edits=candidate, forks_passed=rescued, forks=forks, passed=passed, runs=len(scores))

    def _finding(self, winner: Candidate = UNCHANGED, reason: str = "") -> Finding:
        allowance = self._allowance
        shown = (
            {self._jobs.identity(UNCHANGED): UNCHANGED} | self._tried | {self._jobs.identity(winner): winner}
        )
        pair = sum(allowance.mean_cost(self._screening.whole_runs(one)) for one in (winner, UNCHANGED))
        return Finding(
            candidate=winner,
            reason=reason,
            tried=tuple(map(self._record, shown.values())),
            refused=tuple(self._refused),
            notes=tuple(self._notes),
            keys=tuple(allowance.outcomes),
            confirmation_usd=pair * allowance.confirmation_runs / 2,
            limits=(allowance.most_runs, self._runner.budget.limit_usd),
        )
