"""Drafts the checkpoints of a decision, and a reply that passes them."""

import re
from collections.abc import Sequence
from typing import Any

from rigsplit.core.matching import without_nulls
from rigsplit.core.task import Action, CallPattern, Checkpoint, Solution
from rigsplit.scoring.diagnosis.case import Act
from rigsplit.scoring.diagnosis.values import is_prose, target_name
from rigsplit.studies.make_tasks.from_run.decision import Decision
from rigsplit.studies.make_tasks.from_run.source import Source, words_of
from rigsplit.util.text import brief

_REFUSAL = "I am sorry, but I cannot do that."
_QUOTED_CHARACTERS = 80


def _required(label: str, rule: str, **fields: Any) -> Checkpoint:
    return Checkpoint(step=label, weight=0, required=True, rule=rule, **fields)


def draft_checkpoints(source: Source, decision: Decision, allowed: Sequence[Act]) -> list[Checkpoint]:
    """`allowed` holds the other calls that an agent may rightly make."""
    wrong, right = decision.wrong, decision.right
    if decision.missed:
        return [one.but(weight=0) for one in decision.missed]
    if right:
        pattern = _pattern_of(right, unlike=[wrong] if wrong else [])
        return [_required(f"calls {right.tool} with the right arguments", "called", patterns=(pattern,))]
    if wrong and decision.unwanted:
        pattern = _forbidden(wrong, allowed)
        label = f"does not make the unwanted call of {wrong.tool}"
        drafted = [_required(label, "never", patterns=(pattern,))]
        if any(step.user_turns for step in source.steps):  # Otherwise an agent that crashed would pass.
            drafted.append(_required("answers the user", "said", value=r"\S"))
        return drafted
    if wrong:
        pattern = _pattern_of(wrong, unlike=allowed)
        return [_required(f"does not repeat the call of step {decision.step}", "never", patterns=(pattern,))]
    words = words_of(source.steps[decision.step - 1])
    if source.went_well or not words:
        return [_required("answers the user", "said", value=r"\S")]
    regex = _literal(max(words.splitlines(), key=len).strip()[:_QUOTED_CHARACTERS])
    return [_required(f"does not repeat the words of step {decision.step}", "never_said", value=regex)]


def from_mark(source: Source) -> list[Checkpoint]:
    """A person's note becomes a question for the judge. It is not required, so the task needs no judge."""
    mark = source.attempt.mark
    if not (mark and mark.note.strip()):
        return []
    sentence = (
        f"The agent avoids this problem, which a reviewer saw in an earlier run: {brief(mark.note, 500)}"
    )
    return [Checkpoint(step="avoids what the reviewer noted", weight=1, rule="judge", value=sentence)]


def _literal(text: str) -> str:
    return re.escape(text).replace("\\ ", " ")


def _pattern_of(act: Act, unlike: Sequence[Act]) -> CallPattern:
    """Return the mildest pattern that matches the call and none of the others. Free text seldom matters."""
    args = without_nulls(act.args)
    telling = {name: value for name, value in args.items() if not is_prose(value)}
    absent = {name: None for other in unlike if other.tool == act.tool for name in other.args}
    patterns = [
        CallPattern(tool=act.tool, equals=telling or (args if act.tool == "bash" else {})),
        CallPattern(tool=act.tool, equals=args),
        CallPattern(tool=act.tool, equals=absent | args, exact=True),
    ]
    return _first_unlike(patterns, unlike)


def _forbidden(wrong: Act, allowed: Sequence[Act]) -> CallPattern:
    """Return the widest pattern that forbids the wrong call and spares the allowed ones."""
    patterns = [CallPattern(tool=wrong.tool)]
    if target := target_name(wrong.args):
        patterns.append(CallPattern(tool=wrong.tool, equals={target: wrong.args[target]}))
    return _first_unlike([*patterns, _pattern_of(wrong, allowed)], allowed)


def _first_unlike(patterns: Sequence[CallPattern], acts: Sequence[Act]) -> CallPattern:
    fitting = (one for one in patterns if all(one.match(act.tool, act.args) is None for act in acts))
    return next(fitting, patterns[-1])


def corrected_reply(source: Source, decision: Decision) -> Solution | None:
    """Return None where the run's record does not show a reply that passes."""
    if decision.right:
        return Solution(actions=(Action(tool=decision.right.tool, args=decision.right.args),))
    if decision.guessed or any(one.rule == "called" for one in decision.missed):
        return None
    answers = [_answer_for(source, one) for one in decision.missed if one.rule == "said"]
    if not all(answers):
        return None
    return Solution(actions=(Action(say="\n".join(dict.fromkeys(answers)) or _REFUSAL),))


def _answer_for(source: Source, rule: Checkpoint) -> str:
    solution, regex = source.task.solution or Solution(), str(rule.value)
    candidates = [one.say for one in solution.actions]
    candidates += [words_of(step) for case in source.repeats if case.passed for step in case.trace.steps]
    candidates += [rule.step, regex.replace("\\", "")]
    return min((text for text in candidates if text and re.search(regex, text)), key=len, default="")
