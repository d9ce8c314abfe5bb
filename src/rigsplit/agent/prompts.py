"""What every scaffold tells the model."""

from collections.abc import Sequence

from pydantic_core import to_json

from rigsplit.core.experiment import Scaffold
from rigsplit.core.messages import ToolSpec

# Part of every run's identity. Raise it with any change to what models are sent: here, in a module or in a tool.
VERSION = 1

_ROLE = (
    "You are an agent doing a task on a Linux machine, starting in {workspace}. Nobody can answer questions. "
    "Look before you change things, change only what the task calls for, and check your result."
)
_NATIVE = (
    "Act by calling the tools. The calls of one reply run in order, even if one fails. "
    "When the task is complete, reply without a call."
)
_SHELL = (
    "Each reply must be exactly one shell command, with no explanation and no code fence. "
    "You will be shown its exit code and output. When the task is complete, reply with the single word DONE."
)
_JSON = (
    'Each reply must be exactly one JSON object, {"tool": NAME, "args": {...}}, with no explanation and no '
    "code fence. You will be shown its result. When the task is complete, reply with the single word DONE."
)


def shell_only(tools: Sequence[ToolSpec]) -> bool:
    return [tool.name for tool in tools] == ["bash"]


def reply_format(scaffold: Scaffold, tools: Sequence[ToolSpec]) -> str:
    if scaffold.protocol == "native":
        return _NATIVE
    return _SHELL if shell_only(tools) else _JSON


def system_prompt(scaffold: Scaffold, tools: Sequence[ToolSpec], workspace: str) -> str:
    prompt = scaffold.system_prompt
    if prompt is None:
        prompt = f"{_ROLE.format(workspace=workspace)}\n\n{reply_format(scaffold, tools)}"
    if scaffold.protocol == "text" and not shell_only(tools):  # the model has no other way to learn of them
        prompt += "\n\nThe tools:\n" + "\n".join(to_json(tool).decode() for tool in tools)
    return prompt
