"""A conversation that ended while the agent waited for an answer."""

from collections.abc import Iterator

from rigsplit.core.phrase import Phrase
from rigsplit.parsing.speech import asks_user, turns_so_far
from rigsplit.scoring.diagnosis.symptom import Clues, Kind, Symptom
from rigsplit.util.text import brief_end

UNANSWERED_QUESTION = Kind(Phrase("kind_unanswered_question"), Phrase("cause_unanswered_question"), "user")


def open_question(clues: Clues) -> Iterator[Symptom]:
    """An agent that has done the work, or did some of it wrongly, gains nothing by ending with a question."""
    case = clues.case
    turns = [*case.ending.opening_turns, *turns_so_far(case.trace.steps)]
    ended_by_itself = case.ending.stop_reason in ("done", "unanswered_question")
    if not (case.task.user and turns and ended_by_itself) or clues.made_the_right_writes:
        return
    if turns[-1].answer or not turns[-1].ended or not asks_user(turns[-1].told):
        return
    question = brief_end(turns[-1].told, 160)
    if case.task.user.instructions or case.task.imported_from:
        yield UNANSWERED_QUESTION.seen(case.last_step, Phrase("user_left_question_open", question=question))
    else:
        evidence = Phrase("script_left_question_open", question=question)
        yield Symptom(UNANSWERED_QUESTION, case.last_step, evidence, points_at="task")
