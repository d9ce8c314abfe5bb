"""The run that a task is made from: its steps as messages and actions, and what other runs show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from pydantic_core import to_json

from rigsplit.core.errors import InputError, Problem
from rigsplit.core.explanation import Opinion
from rigsplit.core.messages import Message, ToolCall
from rigsplit.core.score import Diagnosis
from rigsplit.core.task import Action, Checkpoint, Task
from rigsplit.core.trace import Call, Step
from rigsplit.parsing.speech import spoken, spoken_turns
from rigsplit.scoring.diagnosis.case import Case
from rigsplit.scoring.diagnosis.contrast import Contrast, contrast
from rigsplit.scoring.diagnosis.experiment import load_case
from rigsplit.scoring.diagnosis.learning import Lessons, learn, writes
from rigsplit.store import Store
from rigsplit.store.browse import opinion_of
from rigsplit.store.reader import StoredRun
from rigsplit.tools.calls import only_looks
from rigsplit.util.text import brief

_MOST_OTHER_RUNS = 200
_NO_RESULT = "(No result was recorded.)"


@dataclass(frozen=True)
class Source:
    attempt: StoredRun
    case: Case
    others: list[Case]  # The runs of the same task come first.
    lessons: Lessons
    opinion: Opinion | None

    @property
    def task(self) -> Task:
        return self.case.task

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.case.trace.steps

    @property
    def diagnosis(self) -> Diagnosis | None:
        """A run without a score has a diagnosis too, but that one says nothing about the agent."""
        score = self.attempt.score
        return score.diagnosis if score and score.passed is False else None

    @property
    def diagnosis_in_words(self) -> str:
        assert self.diagnosis
        place = f" at step {self.diagnosis.step}" if self.diagnosis.step else ""
        return f"The diagnosis is {self.diagnosis.kind}{place}: {self.diagnosis.evidence}."

    @property
    def went_well(self) -> bool:
        score = self.attempt.score
        return bool(score and score.passed and not score.false_success and not self.attempt.mark)

    @property
    def has_sandbox(self) -> bool:
        """Whether the task's files, scripts and tools are known, so that they can be written out."""
        return self.task.runnable and not self.task.service

    @property
    def repeats(self) -> list[Case]:
        return [one for one in self.others if one.task.id == self.task.id]

    @cached_property
    def contrast(self) -> Contrast | None:
        return contrast(self.case, [one for one in self.repeats if one.passed], self.lessons)

    def writes(self, call: Call) -> bool:
        return not only_looks(call) and writes(call.tool, self.case, self.lessons)


def load_source(store: Store, run_id: str) -> Source:
    attempt = store.attempt(run_id)
    trace, score = store.trace(attempt.id), attempt.score
    if not (trace.ending and score):
        raise InputError(Problem(f"the run {attempt.id} never finished", fix="choose a run that has ended"))
    if not trace.steps:
        raise InputError(Problem(f"the run {attempt.id} has no reply of a model", fix="choose another run"))
    case = Case(trace, store.run_spec(attempt.id).task, score.checkpoints, bool(score.passed), attempt.id)
    others = _other_runs(store, attempt)
    return Source(attempt, case, others, learn([case, *others]), opinion_of(store, attempt))


def _other_runs(store: Store, attempt: StoredRun) -> list[Case]:
    revision = next((one for one in store.revisions() if one.id == attempt.revision), None)
    if revision is None:
        return []
    results = store.results(str(revision))
    tasks = {task.id: task for task in results.experiment.tasks}
    runs = [run for run in results.runs if run.id and run.score and run.id != attempt.id]
    runs.sort(key=lambda run: (run.task != attempt.task, run.repeat))
    return [load_case(store, run, tasks[run.task]) for run in runs[:_MOST_OTHER_RUNS]]


def from_mark(source: Source) -> list[Checkpoint]:
    """A person's note becomes a question for the judge. It is not required, so the task needs no judge."""
    mark = source.attempt.mark
    if not (mark and mark.note.strip()):
        return []
    sentence = (
        f"The agent avoids this problem, which a reviewer saw in an earlier run: {brief(mark.note, 500)}"
    )
    return [Checkpoint(step="avoids what the reviewer noted", weight=1, rule="judge", value=sentence)]


def context_of(source: Source) -> str:
    if not source.task.imported_from:
        return source.task.context
    return "\n\n".join(one.content for one in source.case.trace.sent(1) if one.role == "system")


def opening_before(source: Source, start: int) -> tuple[tuple[Message, ...], str]:
    """Return the earlier messages and the description with which an agent takes over at that step."""
    messages = [one for one in _messages(source, start) if one.content.strip() or one.calls or one.call_id]
    while messages and messages[-1].role == "assistant":
        messages.pop()
    description = messages.pop().content if messages and messages[-1].role == "user" else ""
    return tuple(messages), description


def _messages(source: Source, start: int) -> Iterator[Message]:
    task = source.task
    if task.imported_from:
        sent = source.case.trace.sent(1)
        yield from (Message(role="user", content=one.content) for one in sent if one.role == "user")
    else:
        yield from task.messages
        yield Message(role="user", content=task.description)
    yield from spoken_turns(source.case.ending.opening_turns)
    for step in source.steps[: start - 1]:
        if step.calls:
            yield from _calls(step)
        elif not (step.user_turns or step.unreadable):
            yield Message(role="assistant", content=spoken(step.reply.message.content))
        yield from spoken_turns(step.user_turns)
        # Our own scaffolds' notes are left out, since the task will be run under other scaffolds.
        if task.imported_from:
            yield Message(role="user", content=step.note)


def _calls(step: Step) -> Iterator[Message]:
    # Logs often repeat an id or leave it out, and APIs refuse both.
    calls = tuple(
        ToolCall(id=f"earlier_{step.number}_{index}", name=call.tool, arguments=to_json(call.args).decode())
        for index, call in enumerate(step.calls, 1)
    )
    words = spoken(step.reply.message.content) if step.reply.message.calls else ""
    yield Message(role="assistant", content=words, calls=calls)
    for written, call in zip(calls, step.calls, strict=True):
        shown = call.shown if call.result or call.shown else _NO_RESULT
        yield Message(role="tool", call_id=written.id, content=shown)


def words_of(step: Step) -> str:
    """Return what the agent told the user in this step."""
    if step.user_turns:
        return "\n\n".join(turn.told for turn in step.user_turns).strip()
    return "" if step.calls or step.unreadable else spoken(step.reply.message.content)


def was_made(call: Call) -> bool:
    """Return whether the call reached its tool. The last call of a log may have no result."""
    result = call.result
    return not call.invalid and not (result and (result.blocked or result.planned or result.timed_out))


def actions_in(steps: Sequence[Step], tools: Sequence[str]) -> tuple[Action, ...]:
    actions = []
    for step in steps:
        for call in step.calls:
            refused = call.result and (call.result.blocked or call.result.timed_out)
            if call.tool in tools and not (call.invalid or refused):
                actions.append(Action(tool=call.tool, args=call.args))
        if words := words_of(step):
            actions.append(Action(say=words))
    return tuple(actions)
