"""What a run starts from: the task's earlier messages and its description."""

from collections.abc import Iterator, Sequence

from pydantic_core import to_json

from rigsplit.agent.texts import join_paragraphs
from rigsplit.core.conversation import turns_so_far
from rigsplit.core.messages import Message, ToolCall, ToolSpec
from rigsplit.core.task import Task
from rigsplit.core.trace import Step
from rigsplit.parsing.arguments import json_object
from rigsplit.parsing.exact import shell_only


def goal_of(task: Task, steps: Sequence[Step]) -> str:
    """Return all that the user has said so far. The first message alone may be a greeting."""
    earlier = [message.content for message in task.messages if message.role == "user"]
    return join_paragraphs(*earlier, task.description, *(turn.answer for turn in turns_so_far(steps)))


def opening_messages(task: Task, native: bool, tools: Sequence[ToolSpec]) -> list[Message]:
    messages = list(task.messages if native else _as_text(task.messages, tools))
    if task.description or not messages:
        messages.append(Message(role="user", content=task.description))
    return messages


def _as_text(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Iterator[Message]:
    """Write earlier calls as the text protocol has them: one to a reply, each followed by its result."""
    waiting: list[ToolCall] = []
    for message in messages:
        if message.calls:
            waiting = list(message.calls)
        elif message.role == "tool":
            if call := next((one for one in waiting if one.id == message.call_id), None):
                yield Message(role="assistant", content=_written(call, tools))
            yield Message(role="user", content=message.content)
        else:
            yield message


def _written(call: ToolCall, tools: Sequence[ToolSpec]) -> str:
    args = json_object(call.arguments) or {}
    if shell_only(tools) and call.name == "bash" and "command" in args:
        return str(args["command"])
    return to_json({"tool": call.name, "args": args}).decode()
