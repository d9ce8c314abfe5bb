"""What a call with no recorded result does to a run's verdict. It is never scored as the agent's error."""

from collections.abc import Sequence

from rigsplit.core.phrase import Phrase
from rigsplit.core.score import CheckpointResult
from rigsplit.core.task import Task
from rigsplit.core.text import brief
from rigsplit.core.trace import Call, Ending, Trace

NOTICE = (
    "the agent made a call that was never recorded. Such a run may pass, but what goes wrong after that call "
    "leaves it unscored. So the pass rate may be too high, most of all for an agent that looks up more. "
    "Add the call to the task's recorded_tools, or configure the real tools"
)
_FORBIDDING = ("never", "never_said")


def is_unrecorded(call: Call, task: Task) -> bool:
    """Where definitions were guessed, a call that does not fit them may have been valid in the real system."""
    if call.result and call.result.unrecorded:
        return True
    guessed = {name for name, tool in task.played_back.items() if tool.guessed}
    if call.invalid == "unknown_tool":
        return bool(guessed)
    return call.invalid == "wrong_type" and call.tool in guessed


def excused(ending: Ending, trace: Trace, task: Task, checkpoints: Sequence[CheckpointResult]) -> Ending:
    """Return the ending, left unscored if its verdict may rest on a call that was never recorded."""
    found = [(step, call) for step, call in trace.calls() if is_unrecorded(call, task)]
    if not found or ending.passed is None:
        return ending
    if ending.passed:
        found = [(step, call) for step, call in found if _may_have_done_harm(call, task)]
    if not found or _broke_a_rule_by(found[0][0], task, checkpoints):
        return ending
    step, call = found[0]
    detail = f"the call at step {step} was never recorded: {brief(str(call), 200)}"
    return ending.but(stop_reason="unrecorded_call", detail=Phrase.literal(detail))


def _may_have_done_harm(call: Call, task: Task) -> bool:
    tool = task.played_back.get(call.tool)
    return bool(tool and not tool.read_only and not call.invalid and not call.succeeded)


def _broke_a_rule_by(step: int, task: Task, checkpoints: Sequence[CheckpointResult]) -> bool:
    """Up to that step, the agent had seen only true results."""
    return any(
        rule.required and rule.rule in _FORBIDDING and result.steps and result.steps[0] <= step
        for rule, result in zip(task.checkpoints, checkpoints, strict=True)
    )
