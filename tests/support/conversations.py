"""Small messages and tools for the tests of model APIs."""

from rigsplit.core.messages import Message, ToolSpec

ASK = [Message(role="system", content="Be brief."), Message(role="user", content="列出文件")]
BASH = ToolSpec(
    name="bash",
    description="Runs a command.",
    parameters={"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
)


def answered(message, result="ok"):
    return [message, *(Message(role="tool", call_id=call.id, content=result) for call in message.calls)]
