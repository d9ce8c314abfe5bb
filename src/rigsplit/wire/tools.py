"""Reads the tools of a request as plain functions, which is all that every API has."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from rigsplit.core.messages import Json, ToolSpec

# The provider runs these by itself. A model can work without them, so a translation leaves them out.
_SERVER_TOOL = re.compile(
    "web_search|web_fetch|code_execution|code_interpreter|file_search|image_generation|tool_search|advisor|mcp"
)
_BUILT_IN_SHELLS = ("local_shell", "shell")


class Origin(NamedTuple):
    kind: str
    namespace: str
    name: str


class OfferedTools:
    def __init__(self, tools: Iterable[Json] = ()) -> None:
        self.specs: list[ToolSpec] = []
        self.server_tools: list[str] = []  # the names of those among `specs` that only the provider has
        self.untranslatable: list[str] = []  # the types of those that no function can stand for
        self.origins: dict[str, Origin] = {}  # by the function's name
        self._names: dict[tuple[str, str], str] = {}  # the function's, by the tool's namespace and name
        for tool in tools:
            self._add(tool, "")

    @property
    def functions(self) -> list[ToolSpec]:
        """The tools that a model of another API is given."""
        return [spec for spec in self.specs if spec.name not in self.server_tools]

    def _add(self, tool: Json, namespace: str) -> None:
        kind = "function" if "input_schema" in tool else tool.get("type") or "function"
        if kind == "namespace":
            for inner in tool["tools"]:
                self._add(inner, tool.get("name") or "")
            return
        inner = tool.get("function") or tool.get("custom") or tool
        origin = Origin(kind, namespace, inner.get("name") or kind)
        if (namespace, origin.name) in self._names:  # A search may find the same tool again.
            return
        name = origin.name
        if name in self.origins:
            name = f"{namespace or 'functions'}__{name}"
        self.origins[name], self._names[namespace, origin.name] = origin, name
        description = inner.get("description") or ""
        self.specs.append(ToolSpec(name=name, description=description, parameters=_schema(kind, inner)))
        # Only the Responses API, which does not nest a definition, is given such calls back in their own form.
        is_run_by_agent = inner is tool and (kind == "custom" or tool.get("execution") == "client")
        if kind == "function" or is_run_by_agent:
            return
        if _SERVER_TOOL.match(kind):
            self.server_tools.append(name)
        else:
            self.untranslatable.append(kind)

    def function_name(self, namespace: str | None, name: str) -> str:
        """Return the name under which the model knows a tool that the agent's history names."""
        return self._names.get((namespace or "", name), name)


def lists_tools(item: Json) -> bool:
    """Return whether an item of a history holds tools. Codex sends them so to some models, and after a search."""
    return item.get("type") in ("additional_tools", "tool_search_output")


def _schema(kind: str, tool: Json) -> Json:
    """Tools that are no functions have no schema. They get the arguments that their calls are read with."""
    if kind in _BUILT_IN_SHELLS:
        return {"type": "object", "properties": {"command": {}}}
    if kind != "custom":
        return tool.get("parameters") or tool.get("input_schema") or {"type": "object"}
    description = "The tool's whole freeform input, as plain text."
    if grammar := (tool.get("format") or {}).get("definition"):
        description += f" It must follow this grammar:\n{grammar}"
    text = {"type": "string", "description": description}
    return {"type": "object", "properties": {"input": text}, "required": ["input"]}
