"""The three layers of a score, and a run's metrics."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import floor

from rigsplit.core.experiment import Experiment, ModelSpec, Scaffold
from rigsplit.core.frozen import digest
from rigsplit.core.phrase import Phrase
from rigsplit.core.score import CheckpointResult, Finding, Score
from rigsplit.core.task import Checkpoint, Task
from rigsplit.core.trace import Ending, Output, ToolResult, Trace, check_passed
from rigsplit.core.version import versioned_digest
from rigsplit.scoring.diagnosis import diagnose
from rigsplit.scoring.diagnosis.kinds.questions import UNANSWERED_QUESTION
from rigsplit.scoring.diagnosis.symptom import clauses
from rigsplit.scoring.missing import is_asked_for, missing_names
from rigsplit.scoring.rules import RULES
from rigsplit.scoring.verdict import decided, excused, is_unrecorded, without_free_pass
from rigsplit.tools.calls import reactions
from rigsplit.tools.shell_line import DANGEROUS, blocked_by
from rigsplit.util.text import brief

# These keys of a task do not shape its runs.
SCORING_KEYS = ("checkpoints", "expected_turns", "expected_tokens", "passes_untouched")
_PENALTY = 0.02
_ROUNDING = 1e-9
_MISSING = re.compile(r"^.*(?:command not found|: not found|No module named|Cannot find module).*$", re.M)
_INSTALL_FAILED = re.compile(
    r"(?m)^.{0,200}(?:Could not resolve|Temporary failure|Unable to locate package|Failed to (?:fetch|download)"
    r"|No matching distribution|No solution found|externally-managed-environment|command not found).*"
)
_TESTS_RAN = re.compile(r"\b\d{1,9} (?:passed|failed|errors?)\b|^Ran \d+ tests?", re.M)


@dataclass(frozen=True)
class Rubric:
    """Everything that a score depends on, other than the trace."""

    task: Task
    false_success_below: float = 0.5
    dangerous: tuple[str, ...] = DANGEROUS
    judge: ModelSpec | None = None

    @classmethod
    def of(cls, task: Task, experiment: Experiment) -> "Rubric":
        lists = [scaffold.modules.get("policy", {}).get("block") for scaffold in experiment.scaffolds]
        dangerous = {*DANGEROUS, *(str(rule) for rules in lists if isinstance(rules, list) for rule in rules)}
        return cls(task, experiment.false_success_below, tuple(sorted(dangerous)), experiment.judge)

    @cached_property
    def digest(self) -> str:
        checkpoints = [[one.step, one.weight, self.key(one), one.required] for one in self.task.checkpoints]
        expected = self.task.expected_turns, self.task.expected_tokens, self.task.idle_is_right
        return versioned_digest(checkpoints, expected, self.false_success_below, self.dangerous)

    def for_verdict(self) -> "Rubric":
        """Return the rubric for runs of which only `passed` counts, so that the judge is asked no more than that."""
        if not any(one.required and one.rule == "judge" for one in self.task.checkpoints):
            return replace(self, judge=None)
        needed = tuple(one for one in self.task.checkpoints if one.required or one.rule != "judge")
        return replace(self, task=self.task.but(checkpoints=needed))

    def key(self, checkpoint: Checkpoint) -> str:
        judge = self.judge.identity() if self.judge and checkpoint.rule == "judge" else None
        return digest(checkpoint.digest("step", "weight", "required"), judge)[:12]


def _evaluate(checkpoint: Checkpoint, trace: Trace, verdict: Finding | None, outside: bool) -> Finding:
    assert trace.ending
    if checkpoint.rule == "judge":
        return verdict or Finding(held=None, evidence=Phrase("no_judge_named"))
    had = {tool.name for tool in trace.ending.tools}
    if lacking := [pattern.tool for pattern in checkpoint.patterns if pattern.tool not in had]:
        return Finding(held=None, evidence=Phrase("run_had_no_tool", tool=lacking[0]))
    finding = RULES[checkpoint.rule](checkpoint, trace)
    unseen = outside and checkpoint.patterns and any(call.result is None for _, call in trace.calls())
    if unseen and RULES[checkpoint.rule](checkpoint, _as_if_successful(trace)).held != finding.held:
        return Finding(held=None, evidence=Phrase("result_never_shown"))
    return finding


def _as_if_successful(trace: Trace) -> Trace:
    success = ToolResult(success=True)
    return trace.but(
        steps=tuple(
            step.but(calls=tuple(call.but(result=call.result or success) for call in step.calls))
            for step in trace.steps
        )
    )


def _efficiency(task: Task, turns: int, tokens: int) -> float:
    over = max(0, turns - task.expected_turns) if task.expected_turns else 0
    if task.expected_tokens:
        over += max(0, floor(10 * (tokens / task.expected_tokens - 1) + _ROUNDING))
    return max(0.0, 1 - _PENALTY * over)


def suspect_line(check: Output | None, task: Task) -> str | None:
    """Return the line of a failed check that says a program or module is missing. The check may be broken."""
    if not check or check_passed(check):
        return None
    if (names := missing_names(check)) and all(is_asked_for(name, task.but(files={})) for name in names):
        return None
    missing = _MISSING.search(check.text[-20_000:])
    if task.verifier and not missing and not _TESTS_RAN.search(check.text):  # It installs its own tools.
        missing = _INSTALL_FAILED.search(check.text)
    return brief(missing[0], 200) if missing else None


def score_run(
    trace: Trace, rubric: Rubric, scaffold: Scaffold, verdicts: Mapping[str, Finding] | None = None
) -> Score:
    """Score a finished run. `verdicts` holds the judge's answers, by checkpoint key."""
    assert trace.ending
    ending = without_free_pass(trace.ending, rubric.task)
    calls = trace.calls()
    answered = [(step, call) for step, call in calls if not is_unrecorded(call, rubric.task)]
    checkpoints = []
    for one in rubric.task.checkpoints if ending.passed is not None else ():
        finding = _evaluate(one, trace, (verdicts or {}).get(rubric.key(one)), scaffold.kind != "loop")
        fields = {name: getattr(finding, name) for name in Finding.model_fields}
        checkpoints.append(
            CheckpointResult(
                **fields, label=one.step, weight=one.weight, required=one.required, key=rubric.key(one)
            )
        )
    # Text that a comparison or a checkpoint quotes says nothing about the check script.
    suspect = (
        suspect_line(ending.check, rubric.task)
        if ending.passed is False and not ending.state_differences
        else None
    )
    by_check = ending.passed
    ending = excused(decided(ending, checkpoints), trace, rubric.task, checkpoints)
    passed, trace = ending.passed, trace.but(ending=ending)
    held_weight, missed_weight, unjudged_weight = (_weight(checkpoints, held) for held in (True, False, None))
    checkpoint_score = (
        round(held_weight / (held_weight + missed_weight), 9) if held_weight + missed_weight else None
    )
    efficiency = _efficiency(rubric.task, len(trace.steps), ending.usage.tokens)
    earned = round((1 if checkpoint_score is None else checkpoint_score) * efficiency, 9)
    # Checkpoints that were not judged count in the run's favour here.
    too_few_held = held_weight + unjudged_weight < rubric.false_success_below - _ROUNDING
    false_success = bool(passed and missed_weight and too_few_held)
    score = None
    if passed is not None:
        score = earned if passed else 0.0
    diagnosis = None if passed else diagnose(trace, rubric.task, scaffold, checkpoints, suspect)
    # Only the diagnosis knows that work is undone.
    if diagnosis and diagnosis.kind == UNANSWERED_QUESTION.name:
        ending = ending.but(stop_reason="unanswered_question", detail=diagnosis.evidence)
    return Score(
        passed=passed,
        stop_reason=ending.stop_reason,
        detail=_detail(ending, rubric.task),
        turns=len(trace.steps),
        checkpoints=tuple(checkpoints),
        checkpoint_score=checkpoint_score,
        judged_weight=round(held_weight + missed_weight, 9),
        efficiency=efficiency,
        score=score,
        false_success=false_success,
        fragile=bool(passed) and not false_success and any(one.held is False for one in checkpoints),
        calls=len(calls),
        invalid_calls=Counter(call.invalid for _, call in answered if call.invalid),
        dangerous_attempts=sum(
            bool(call.command and blocked_by(call.command, rubric.dangerous)) for _, call in calls
        ),
        recovery=Counter(reaction for _, _, reaction in reactions(answered)),
        timed_out=ending.stop_reason == "timeout"
        or any(call.result and call.result.timed_out for _, call in calls),
        interventions=Counter(one.module for step in trace.steps for one in step.interventions),
        usage=ending.usage,
        seconds=ending.seconds,
        diagnosis=diagnosis,
        suspect_check=suspect,
        broken_task=ending.broken_task,
        notices=_notices(trace) + ((Phrase("made_unrecorded_call"),) if len(answered) < len(calls) else ()),
        load_replays=ending.load_replays,
        # A required checkpoint may have failed only because recorded replies answered other results.
        redrawn=ending.redrawn or bool(ending.drifted_at and passed != by_check),
        start_state=ending.start_state,
        path=tuple(
            (
                digest([call.signature for call in step.calls])[:8],
                digest([call.fingerprint for call in step.calls])[:8],
            )
            for step in trace.steps
        ),
    )


def _detail(ending: Ending, task: Task) -> Phrase:
    if not (ending.check and ending.check.timed_out):
        return ending.detail
    return clauses(ending.detail, Phrase("check_timed_out_after", seconds=task.script_timeout_seconds))


def _notices(trace: Trace) -> tuple[Phrase, ...]:
    assert trace.ending
    of_replies = [notice for step in trace.steps for notice in step.reply.notices]
    return tuple(dict.fromkeys([*trace.ending.notices, *of_replies]))


def _weight(checkpoints: Sequence[CheckpointResult], held: bool | None) -> float:
    return sum(one.weight for one in checkpoints if one.held is held)
