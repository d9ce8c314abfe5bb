"""Puts a task's context, and a scaffold's instructions and tool descriptions, into an outside agent's requests."""

from rigsplit.agent.texts import join_paragraphs
from rigsplit.core.experiment import Scaffold
from rigsplit.core.messages import Json
from rigsplit.core.phrase import NOTHING, Phrase
from rigsplit.core.text import brief
from rigsplit.wire.codec import Codec
from rigsplit.wire.edits import with_descriptions, with_instructions


class RequestEditor:
    """Returns edited copies. The proxy keeps the agent's own request, so no edit is ever made twice."""

    def __init__(self, scaffold: Scaffold, context: str = "", aside: str = "") -> None:
        self._instructions = join_paragraphs(context, scaffold.instructions, aside)
        self._descriptions = scaffold.tool_descriptions
        self._offered: set[str] = set()  # the names of the agent's tools that can have a description

    def edit(self, codec: Codec, body: Json) -> Json:
        if self._instructions:
            body = with_instructions(codec, body, self._instructions)
        return with_descriptions(codec, body, self._describe) if self._descriptions else body

    def _describe(self, tool: str) -> str | None:
        self._offered.add(tool)
        return self._descriptions.get(tool)

    def hide_edits(self, body: Json, response: Json) -> Json:
        """A Responses reply repeats the request's settings, and an agent may copy them into its next request."""
        if self._instructions and "instructions" in response:
            response = response | {"instructions": body.get("instructions")}
        if self._descriptions and response.get("tools"):
            response = response | {"tools": body.get("tools") or []}
        return response

    def warning(self) -> Phrase:
        """Name the described tools that no request has offered. Return nothing if there are none."""
        missing = tuple(name for name in self._descriptions if name not in self._offered)
        offered = brief(", ".join(sorted(self._offered)), 300) or Phrase("no_tools_offered")
        return Phrase("descriptions_unused", missing=missing, offered=offered) if missing else NOTHING
