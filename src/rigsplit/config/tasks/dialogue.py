"""Reads what makes a task a conversation: its user, its context and its earlier messages."""

from pydantic import NonNegativeInt
from pydantic_core import to_json

from rigsplit.config.node import Node
from rigsplit.config.tasks.scripts import Scripts
from rigsplit.core.messages import Message
from rigsplit.core.task import User
from rigsplit.wire.chat import read_chat_message


def read_user(node: Node) -> User | None:
    fix = "write `user: {instructions: TEXT}` for a model to play, or `user: {script: [ANSWER, ...]}`"
    if not node.is_table:
        if node or node.spelling is not None:
            node.problem(f"user is {node}, but must be a table", fix)
        return None
    node.table(User.model_fields)
    if ("instructions" in node) == ("script" in node):
        node.problem("user needs exactly one of instructions and script", fix)
        return None
    if "instructions" in node:
        if "spare" in node:
            node["spare"].problem("spare counts lines of a script, and this user has none", "remove it")
        return User(instructions=node["instructions"].text())
    if not isinstance(node["script"].value, list):
        node["script"].expected("a list of the user's answers")
        return None
    for item in node["script"].items():
        if item.is_table:
            item.problem("an answer in script was read as a table", "put an answer with `: ` in quotes")
    script = tuple(item.text() for item in node["script"].items() if not item.is_table)
    spare = (node["spare"] and node["spare"].read(NonNegativeInt)) or 0
    if spare > len(script):
        node["spare"].expected("at most the number of the script's lines")
    return User(script=script, spare=spare)


def read_context(task: Node, scripts: Scripts) -> str:
    if task["context"] and task["context_file"]:
        task["context_file"].problem("the task has both context and context_file", "keep one of them")
    elif task["context_file"]:
        return scripts.read_document(task["context_file"]).strip()
    return ((task["context"] and task["context"].read(str)) or "").strip()


def read_messages(node: Node) -> list[Message] | None:
    """Return None after a problem. An API refuses a conversation whose calls and results do not pair up."""
    if node and not isinstance(node.value, list):
        node.expected("a list of chat messages, such as [{role: user, content: TEXT}]")
        return None
    problems_before = len(node.loading.problems)
    read = [(item, message) for item in node.items() if (message := _message(item))]
    if len(node.loading.problems) == problems_before:
        _check_order(read)
    return [message for _, message in read] if len(node.loading.problems) == problems_before else None


def _message(node: Node) -> Message | None:
    written, content = node.plain(), node["content"]
    if content.is_table and node["role"].value == "tool":
        written["content"] = to_json(content.plain()).decode()
    elif content and not isinstance(content.value, str | list | dict):
        written["content"] = content.read(str)
    try:
        message = read_chat_message(written)
    except ValueError as error:
        node.problem(str(error))
        return None
    if not (message.content.strip() or message.calls or message.role == "tool"):
        node.problem(f"a message of the {message.role} is empty", "give it `content`, or remove it")
    return message


def _check_order(messages: list[tuple[Node, Message]]) -> None:
    waiting: dict[str, Node] = {}  # the calls that have no result yet, by id
    started = False
    for node, message in messages:
        if message.role == "tool":
            if waiting.pop(message.call_id, None) is None:
                node.problem(f"the tool_call_id {node['tool_call_id']} answers no call that is waiting")
            continue
        _report_unanswered(waiting)
        waiting = {call.id: node for call in message.calls}
        if len(waiting) < len(message.calls):
            node.problem("two calls of this message have the same id", "give each its own")
        if message.role == "system" and started:
            node.problem("a system message comes after the conversation has started", "move it to `context`")
        started |= message.role != "system"
    _report_unanswered(waiting)


def _report_unanswered(waiting: dict[str, Node]) -> None:
    for call_id, node in waiting.items():
        node.problem(f"the call {call_id!r} has no result", "follow it with a message whose role is `tool`")
