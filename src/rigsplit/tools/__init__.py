"""The tools that agents call, and what stands between a call and its result."""

from typing import TYPE_CHECKING

from rigsplit.util.plugins import Registry

if TYPE_CHECKING:
    from rigsplit.tools.built_in import Tool

_NAMES = ("bash", "list_files", "read_file", "write_file", "move_file", "create_dir")
TOOLS: "Registry[Tool]" = Registry(
    "tools",
    {name: f"rigsplit.tools.built_in:{name}" for name in _NAMES}
    | {"http_request": "rigsplit.tools.http:http_request"},
)
