"""Builds the system prompt and the tool list that the built-in loop shows to the model."""

from collections.abc import Sequence

from pydantic_core import to_json

from rigsplit.agent.texts import fill_text, join_paragraphs
from rigsplit.core.experiment import Scaffold
from rigsplit.core.messages import ToolSpec
from rigsplit.core.task import Task
from rigsplit.parsing.exact import shell_only


def described_tools(scaffold: Scaffold, tools: Sequence[ToolSpec]) -> tuple[ToolSpec, ...]:
    """Return the tools as the model sees them, with the scaffold's descriptions."""
    return tuple(
        tool.but(description=scaffold.tool_descriptions.get(tool.name, tool.description)) for tool in tools
    )


def reply_format(scaffold: Scaffold, tools: Sequence[ToolSpec], conversation: bool) -> str:
    name = "format_shell" if shell_only(tools) else "format_json"
    if scaffold.protocol == "native":
        name = "format_native"
    return fill_text(scaffold, f"conversation_{name}" if conversation else name)


def _role(scaffold: Scaffold, tools: Sequence[ToolSpec], workspace: str, conversation: bool) -> str:
    if not conversation:
        return fill_text(scaffold, "role", workspace=workspace)
    role = fill_text(scaffold, "conversation_role")
    if any(tool.name == "bash" for tool in tools):
        role += " " + fill_text(scaffold, "conversation_workspace", workspace=workspace)
    return role


def system_prompt(scaffold: Scaffold, task: Task, tools: Sequence[ToolSpec], workspace: str) -> str:
    prompt = scaffold.system_prompt
    if prompt is None:
        conversation = task.user is not None
        role = _role(scaffold, tools, workspace, conversation)
        prompt = join_paragraphs(role, reply_format(scaffold, tools, conversation))
        if (
            scaffold.protocol == "text"
            and not conversation
            and any(one.rule == "said" for one in task.checkpoints)
        ):
            prompt += " " + fill_text(scaffold, "format_answer")
    if about_tools := _about_tools(scaffold, tools):
        prompt += f"\n\n{about_tools}"
    return join_paragraphs(prompt, task.context, scaffold.instructions)


def _about_tools(scaffold: Scaffold, tools: Sequence[ToolSpec]) -> str:
    """Under the text protocol, the prompt is the model's only way to learn of its tools."""
    if scaffold.protocol == "native":
        return ""
    if not shell_only(tools):
        return fill_text(scaffold, "tool_list", tools="\n".join(to_json(tool).decode() for tool in tools))
    if "bash" in scaffold.tool_descriptions:
        return fill_text(scaffold, "shell_description", description=scaffold.tool_descriptions["bash"])
    return ""
