"""What the two kinds of tool server share: Python functions and MCP servers."""

import os
from typing import Any, Protocol

from rigsplit.core.tool_source import ToolSource
from rigsplit.core.trace import ToolResult
from rigsplit.util.redaction import Redactor
from rigsplit.util.text import brief

START_SECONDS = 120
STATE_VARIABLE = "RIGSPLIT_TOOL_STATE"
_INHERITED = ("HOME", "LANG", "LOGNAME", "PATH", "PYTHONPATH", "SHELL", "TMPDIR", "USER")


class ToolServer(Protocol):
    async def start(self) -> None:
        """Start the server, or raise Stop."""

    async def call(self, name: str, args: dict[str, Any], seconds: float) -> ToolResult:
        """Call a tool. Raise TimeoutError if it is too slow, or Stop if the run cannot continue."""

    async def stop(self) -> None: ...


def host_env(source: ToolSource, task_id: str, state: str) -> dict[str, str]:
    """Return the variables of a server on the host. It inherits few, so that no model's key can reach a
    result.
    """
    inherited = {name: os.environ[name] for name in (*_INHERITED, *source.secrets) if name in os.environ}
    return inherited | source.env | {"RIGSPLIT_TASK_ID": task_id, STATE_VARIABLE: state}


def error_tail(source: ToolSource, text: str) -> str:
    """Return the end of a server's error output, with its secrets redacted."""
    return brief(Redactor.of_variables(source.secret_variables).text(text)[-600:], 600)
