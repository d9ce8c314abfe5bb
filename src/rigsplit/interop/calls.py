"""Gives imported calls what our own calls have, so that scoring and diagnosis treat them alike."""

from collections.abc import Sequence

from rigsplit.core.messages import ToolSpec
from rigsplit.core.task import Task
from rigsplit.core.trace import Call, ToolResult, Trace
from rigsplit.tools.arguments import find_invalid
from rigsplit.tools.foreign import as_shell, shell_outcome, tool_name
from rigsplit.tools.toolbox import Fingerprints


def completed(trace: Trace, task: Task, tools: Sequence[ToolSpec], has_content: bool) -> Trace:
    assert trace.ending
    fingerprints, steps = Fingerprints(task), []
    for step in trace.steps:
        calls = [_stamped(as_shell(_checked(call, tools)), fingerprints) for call in step.calls]
        for index, call in enumerate(calls):
            # What is unknown gets a hash of its own, so that it does not look like a repeat.
            unseen = f"unseen {step.number}.{index}"
            if not has_content:
                calls[index] = call.but(signature=unseen, fingerprint=unseen)
            elif not call.shown and (call.result is None or step.note):
                calls[index] = call.but(fingerprint=unseen)
        steps.append(step.but(calls=tuple(calls)))
    named = {tool_name(tool): tool.but(name=tool_name(tool)) for tool in tools}
    return trace.but(steps=tuple(steps), ending=trace.ending.but(tools=tuple(named.values())))


def _checked(call: Call, tools: Sequence[ToolSpec]) -> Call:
    """A log may list only some tools, or later versions of them. So only a call that failed can be invalid."""
    if tools and call.result and not (call.succeeded or call.invalid) and not call.command:
        given = {name: value for name, value in call.args.items() if value is not None}
        if invalid := find_invalid(call.tool, given, tools):
            return call.but(invalid=invalid[0])
    return call


def _stamped(call: Call, fingerprints: Fingerprints) -> Call:
    result = call.result
    if result is None:
        return fingerprints.stamp(call, ToolResult(success=False, data=call.shown)).but(result=None)
    if result.data is not None:
        return fingerprints.stamp(call, result)
    if call.command is None:
        text = {"data": call.shown} if result.success else {"error": result.error or call.shown}
        return fingerprints.stamp(call, result.but(**text))
    written = shell_outcome(call.shown)
    if written and written.exit_code is not None and result.exit_code is None:
        # Output that only looks like an error is none if the command exited with 0.
        result = result.but(success=written.success, exit_code=written.exit_code)
    return fingerprints.stamp(call, result.but(data=written.data if written else call.shown))
