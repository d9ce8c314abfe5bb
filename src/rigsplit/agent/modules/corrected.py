"""Tells whether a stored run holds a reply that would be read differently today."""

from rigsplit.core.run_spec import RunSpec
from rigsplit.core.trace import Trace
from rigsplit.parsing.exact import read_exactly
from rigsplit.parsing.forgiving import forgive


def is_read_differently(spec: RunSpec, trace: Trace) -> bool:
    if spec.scaffold.kind != "loop" or spec.task.user or not trace.ending:
        return False
    protocol, tools = spec.scaffold.protocol, trace.ending.tools
    has_acted = False
    for step in trace.steps:
        reading = read_exactly(step.reply, protocol, tools)
        if "parsing" in spec.scaffold.modules and step.reply.finish != "refusal":
            reading = forgive(step.reply, reading, tools, native=protocol == "native", has_acted=has_acted)
        today = [(call.tool, call.args) for call in reading.calls], reading.unreadable is None
        if today != ([(call.tool, call.args) for call in step.calls], step.unreadable is None):
            return True
        has_acted = has_acted or bool(step.calls)
    return False
