"""Where a wrong value and the right one came from. The mistake often comes before the wrong write."""

import json
import re
from typing import Any, Literal, NamedTuple

from rigsplit.core.phrase import NOTHING, Phrase
from rigsplit.core.score import Culprit
from rigsplit.scoring.diagnosis.case import Case
from rigsplit.scoring.diagnosis.symptom import clauses
from rigsplit.scoring.diagnosis.values import leaves, scale_error

_ESCAPE = re.compile(r'(?:\\u[0-9a-fA-F]{4})+|\\[nrt"/\\]')


class Origin(NamedTuple):
    evidence: Phrase = NOTHING  # it names no value, so that an advisor may read it
    step: int | None = None
    points_at: Culprit | None = None


class _Source(NamedTuple):
    step: int  # 0 before the first step
    speaker: Literal["user", "rules", "agent", "tool"]
    text: str
    tool: str = ""

    @property
    def name(self) -> Phrase:
        """The agent's own words are never given as a source, so they need no name."""
        if self.speaker == "tool":
            return Phrase("source_result", tool=self.tool, step=self.step)
        if self.speaker == "rules":
            return Phrase("source_rules")
        return Phrase("source_answer", step=self.step) if self.step else Phrase("source_request")


def _as_read(result: str) -> str:
    """Add what JSON's escapes stand for, so that Chinese text and the start of a line are found."""
    plain = _ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), result)
    return result if plain == result else f"{result}\n{plain}"


def _sources(case: Case, before: int) -> list[_Source]:
    """Return all that the agent had read or said before that step, in order."""
    found = [_Source(0, "user", case.task.description)]
    found += [_Source(0, "user", one.content) for one in case.task.messages if one.role == "user"]
    found += [_Source(0, "user", turn.answer) for turn in case.ending.opening_turns]
    found += [_Source(0, "rules", one.content) for one in case.task.messages if one.role != "user"]
    for step in case.trace.steps[: before - 1]:
        found.append(_Source(step.number, "agent", step.reply.message.content))
        found += [_Source(step.number, "tool", _as_read(call.shown), call.tool) for call in step.calls]
        found += [_Source(step.number, "user", turn.answer) for turn in step.user_turns]
    return [*found, _Source(0, "rules", case.task.context)]


def _pattern(value: Any) -> re.Pattern[str] | None:
    """Return a pattern for the value, or None if it is so short that it would be found by chance."""
    leaf = next(leaves(value), None)
    if leaf is None or isinstance(leaf, bool):
        return None
    text = str(int(leaf) if isinstance(leaf, float) and leaf.is_integer() else leaf).lstrip("#")
    if "://" in text:  # An agent builds a URL from an id that it has seen.
        text = text.rstrip("/").rpartition("/")[2]
    if len(text) < 2:
        return None
    flags = re.IGNORECASE if len(text) > 3 else re.NOFLAG
    # Chinese has no spaces, so it may touch a letter or a digit.
    start = r"(?<![A-Za-z0-9])(?<!\d\.)" if text[0].isascii() else ""
    end = r"(?![A-Za-z0-9]|\.\d*[1-9])" if text[-1].isascii() else ""
    return re.compile(start + re.escape(text) + end, flags)


def _may_be_worked_out(value: Any) -> bool:
    """A name or an id must be looked up. A number, a date or a text of several parts may be put together."""
    leaf = next(leaves(value), None)
    if not isinstance(leaf, str):
        return True
    leaf = leaf.rstrip("/").rpartition("/")[2] if "://" in leaf else leaf
    return bool(re.search(r"[\s:=+]|^\d{4}-\d\d-\d\d$", leaf))


def _holding(pattern: re.Pattern[str] | None, sources: list[_Source]) -> list[_Source]:
    return [one for one in sources if pattern and pattern.search(one.text)]


def _user_knew(case: Case, pattern: re.Pattern[str] | None) -> bool:
    user = case.task.user
    return bool(user and pattern and pattern.search(" ".join([user.instructions, *user.script])))


def origin_of(case: Case, step: int, wrong: Any, right: Any) -> Origin:
    """Follow both values back from the step that used the wrong one."""
    sources = _sources(case, step)
    given = [one for one in sources if one.speaker != "agent"]
    wrong_pattern, right_pattern = _pattern(wrong), _pattern(right)
    wrong_in, right_in = _holding(wrong_pattern, given), _holding(right_pattern, given)
    if both := [one for one in wrong_in if one in right_in and one.speaker == "tool"]:
        return Origin(Phrase("values_misread", source=both[-1].name), both[-1].step)
    if wrong_in and wrong_in[:1] == right_in[:1]:
        return Origin(Phrase("values_both_in", source=wrong_in[0].name), wrong_in[0].step or None)

    parts, origin_step, culprit = [], None, None
    if wrong_in:
        parts.append(Phrase("wrong_value_from", source=wrong_in[0].name))
        origin_step = wrong_in[0].step or None
    elif wrong_pattern:
        parts.append(
            Phrase("wrong_value_worked_out") if _may_be_worked_out(wrong) else Phrase("wrong_value_made_up")
        )
        origin_step = next((one.step for one in _holding(wrong_pattern, sources)), None)
    if right_in:
        parts.append(Phrase("right_value_in", source=right_in[0].name))
    elif _user_knew(case, right_pattern):
        parts.append(Phrase("right_value_unsaid"))
    elif right_pattern:
        parts.append(
            Phrase("right_value_not_found") if _may_be_worked_out(right) else Phrase("right_value_unseen")
        )
    from_user = bool(wrong_in) and wrong_in[0].speaker == "user"
    if from_user and right_pattern and not right_in and not scale_error(wrong, right):
        culprit = _who_misled(case, wrong_pattern, right_pattern)
    return Origin(clauses(*parts), origin_step, culprit)


def _who_misled(case: Case, wrong: re.Pattern[str] | None, right: re.Pattern[str]) -> Culprit | None:
    """The user gave the wrong value, and the agent never saw the right one. Decide whether that clears the agent."""
    knew_wrong, knew_right = _user_knew(case, wrong), _user_knew(case, right)
    if knew_right and not knew_wrong:
        return "user"
    # The task tells the user one value and expects another. With no look-up left out, nothing could correct it.
    tools_used = {act.tool for act in case.acts}
    used_every_tool = bool(case.ending.tools) and all(tool.name in tools_used for tool in case.ending.tools)
    return "task" if knew_wrong and not knew_right and used_every_tool else None


def origin_of_omission(case: Case, target: Any) -> Origin:
    """Say whether the agent saw the target of a call that it left out."""
    pattern = _pattern(target)
    given = [one for one in _sources(case, len(case.trace.steps) + 1) if one.speaker != "agent"]
    if seen := _holding(pattern, given):
        return Origin(Phrase("target_in", source=seen[0].name))
    if _user_knew(case, pattern):
        return Origin(Phrase("target_unsaid"))
    return Origin(Phrase("target_unseen") if pattern else NOTHING)
