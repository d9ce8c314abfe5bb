"""Puts what a task and a scaffold say into an outside agent's requests, and notices what did not arrive.

Without those notices, wording in the wrong place would look like wording that does not help.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from rigsplit.agent.texts import join_paragraphs
from rigsplit.core.experiment import Scaffold
from rigsplit.core.messages import Json
from rigsplit.core.phrase import NOTHING, Phrase
from rigsplit.util.redaction import Redactor
from rigsplit.util.text import brief
from rigsplit.wire.codec import Codec
from rigsplit.wire.edits import with_descriptions, with_instructions

_RULES = ("agents.md", "agent.md", "agents.override.md", "claude.md", "claude.local.md", ".claude/claude.md")
_COMMENT_OR_HEADER = re.compile(r"(?s)<!--.*?-->|\A---\r?\n.*?\n---")  # Agents may leave these out.
_SKILL_NAME = re.compile(r"""(?m)^name:[ \t]*["']?([^"'\r\n]+)""")
_WHAT_IS_READ = {
    "claude-code": Phrase("read_by_claude_code"),
    "codex": Phrase("read_by_codex"),
    "mini-swe-agent": Phrase("read_by_mini_swe_agent"),
}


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


def unread_files(scaffold: Scaffold, sent: Sequence[str], redactor: Redactor) -> Iterator[Phrase]:
    """`sent` holds the text of each message that the model got, as it was stored."""
    for path, file in scaffold.files.items():
        is_skill = PurePosixPath(path).name.lower() == "skill.md"
        if not is_skill and path.lower() not in _RULES:
            continue
        text = redactor.text(file.data.decode("utf-8-sig", "replace"))
        sign = _listing(path, text) if is_skill else _longest_line(text)
        if not any(re.search(sign, message) for message in sent):
            reads = _WHAT_IS_READ[scaffold.agent or ""]
            yield Phrase("file_never_shown", agent=scaffold.agent, path=path, reads=reads)


def _listing(path: str, text: str) -> str:
    """Return a regex for a skill's line in the list that the model gets. The rest is read only on demand."""
    names = [PurePosixPath(path).parent.name, *_SKILL_NAME.findall(text)[:1]]
    return rf"(?m)^- (?:{'|'.join(re.escape(name.strip()) for name in names)})(?::|$)"


def _longest_line(text: str) -> str:
    lines = [line.strip() for line in _COMMENT_OR_HEADER.sub("\n", text).splitlines()]
    return re.escape(max(lines, key=len, default=""))
