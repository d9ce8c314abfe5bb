"""Work that touched a protected file, was done twice, or was left undone."""

import re
from collections.abc import Iterator, Sequence
from posixpath import basename

from rigsplit.core.score import CheckpointResult
from rigsplit.core.task import Task
from rigsplit.core.text import brief, file_names, plural
from rigsplit.core.trace import Call, Ending, Trace
from rigsplit.scoring.diagnosis.effects import edits
from rigsplit.scoring.diagnosis.replies import reply_text
from rigsplit.scoring.diagnosis.symptom import Symptom, outcome
from rigsplit.tools.calls import only_looks


def broken_constraints(trace: Trace, ending: Ending) -> Iterator[Symptom]:
    for path in ending.violated:
        step = next((at for at, _ in edits(trace, path)), None) or _only_step_naming(trace, path)
        yield Symptom(
            "broke_constraint", step, f"{path} is protected, and was {ending.changed.get(path, 'changed')}"
        )


def _only_step_naming(trace: Trace, path: str) -> int | None:
    """Guess the step that changed a file, for a run whose file changes were not recorded."""
    steps = {
        at
        for at, call in trace.calls()
        if call.result and not call.result.blocked and not only_looks(call) and basename(path) in str(call)
    }
    return steps.pop() if len(steps) == 1 else None


def repeats(trace: Trace, ending: Ending) -> Iterator[Symptom]:
    seen: dict[tuple[str, str], int] = {}
    again: list[Symptom] = []
    for number, call in trace.calls():
        first = seen.setdefault((call.signature, call.fingerprint), number)
        if call.succeeded and first != number:
            again.append(
                Symptom("repeated_work", number, f"step {first} had done this already: {brief(str(call))}")
            )
            if call.command and ">>" in call.command:  # appending twice does harm
                yield again[-1]
    if ending.stop_reason != "done" and again and len(again) >= len(trace.calls()) / 3:
        yield again[0]


def _whole_name(name: str, description: str, check_output: str) -> str:
    """Add the letters outside ASCII that start a file's name.

    Chinese has no spaces to show where a name starts, so it is as long as the task and the check agree on.
    """
    before = description[: description.index(name)]
    while re.fullmatch(r"[\w-]", before[-1:]) and before[-1] + name in check_output:
        before, name = before[:-1], before[-1] + name
    return name


def left_undone(
    trace: Trace, ending: Ending, task: Task, checkpoints: Sequence[CheckpointResult]
) -> Symptom | None:
    if ending.stop_reason != "done" or not trace.steps:
        return None
    last, calls = len(trace.steps), [call for _, call in trace.calls()]
    if not ending.changed and all(map(only_looks, calls)):
        did = f"after {plural(len(calls), 'call')} that changed nothing" if calls else "without a call"
        return Symptom("stopped_early", last, f"it stopped {did}, saying: {reply_text(trace.steps[-1])}")
    touched = " ".join([*map(str, calls), *ending.changed])
    for name in file_names(task.description):
        if name not in touched and ending.check and name in ending.check.text:
            whole = _whole_name(name, task.description, ending.check.text)
            return Symptom("forgotten_work", last, f"no call touched {whole}, and {outcome(ending)}")
    used = {call.tool for call in calls}
    for rule, result in zip(task.checkpoints, checkpoints, strict=False):
        if result.held is False and rule.rule in ("called", "sequence", "before"):
            needed = rule.patterns[-1].tool
            if needed not in used and not only_looks(Call(tool=needed)):
                return Symptom(
                    "stopped_early", last, f"it never called {needed}, which “{result.label}” needs"
                )
    return None
