"""Finds commands in an outside agent's traffic, and reads how they went. What is not shown stays unknown."""

import re
import shlex
from posixpath import basename
from typing import Any

from rigsplit.core.trace import Call, ToolResult
from rigsplit.parsing.arguments import json_object
from rigsplit.parsing.exact import is_prose
from rigsplit.tools.failure_text import looks_failed

SCRIPT_TOOL = "exec"  # With free text, this is Codex's tool that runs JavaScript.
_SHELL_TOOL = re.compile(
    r"(?i)(?:(?:run|exec(?:ute)?|local)[_-]?)?(?:(?:bash|shell|terminal|sh)(?:[_-]?(?:command|cmd|exec|tool))?"
    r"|command|cmd)|exec(?:ute)?|run"
)
_COMMAND_KEYS = ("command", "cmd", "script")
_THINKING = re.compile(r"(?s)\A.*</think>")
_BLOCK = re.compile(
    r"(?ms)^[ \t]*(?P<fence>```+)[ \t]*(?P<language>[\w-]*)[ \t]*\r?\n(?P<fenced>.*?)\r?\n[ \t]*(?P=fence)[ \t]*\r?$"
    r"|<(?P<tag>mswea_bash_command|execute_bash|bash)>(?P<tagged>.*?)</(?P=tag)>"
)
_LANGUAGES = ("bash", "sh", "shell", "zsh", "mswea_bash_command")
_CODE_KEYS = ("returncode", "return_code", "exit_code", "exitCode", "exit_status")
_CODE = (
    r"(?:exit[ _]?(?:code|status)|return[ _]?code|exited with (?:code|status)|退出码)[ :=：]*(-?\d{1,3})\b"
)
_HEADER = r"(?:(?:Chunk ID|Wall time): .*\n)*"
# A wrapper puts the exit code at the start or the end. One in the middle is the command's own output.
_AT_START = re.compile(
    rf"(?i)\s*(?:<exception>(?s:.*?)</exception>\s*)?(?:<returncode>(-?\d{{1,3}})</returncode>"
    rf"|{_HEADER}(?:observation:\s*)?[\[(]?(?:error: )?(?:command |process )?{_CODE})"
)
_AT_END = re.compile(
    rf"(?i)(?:^|\n)[\[(]?(?:(?:the )?command (?:finished|completed) with )?{_CODE}[.\])]*\s*\Z"
)
# Codex writes this after the exit code. It is no part of the output, and may differ between equal runs.
_REST_OF_HEADER = re.compile(r"\A(?:(?:Wall time|Original token count|Total output lines): .*\n)+Output:\n?")
_OUTPUT = re.compile(r"(?s)<output>\n?(.*)</output>")
_EXCEPTION = re.compile(r"(?s)\s*<exception>(.*?)</exception>")


def command_key(tool: str, arguments: Any) -> str | None:
    """Return the name of the argument that holds the command line, if the tool is a shell."""
    if not _SHELL_TOOL.fullmatch(tool) or not isinstance(arguments, dict):
        return None
    if tool != SCRIPT_TOOL and list(arguments) == ["input"]:  # a shell that takes free text
        return "input"
    return next((key for key in _COMMAND_KEYS if key in arguments), None)


def command_line(value: Any) -> str | None:
    match value:
        case [str(shell), "-c" | "-lc", str(line)] if basename(shell) in _LANGUAGES:
            return line
        case list() if all(isinstance(word, str) for word in value):
            return shlex.join(value)
    return value if isinstance(value, str) else None


def written_commands(text: str, got_exit_code: bool = False) -> list[str]:
    """Return the shell commands in a reply's code fences.

    If the next message has an exit code, accept a reply with no fence too, or one fence with no language.
    """
    text = _THINKING.sub("", text).strip()
    found = list(_BLOCK.finditer(text))
    marked = [one for one in found if one["tag"] or one["language"].lower() in _LANGUAGES]
    if got_exit_code and not marked:
        if not found and text and not is_prose(text):
            return [text]
        marked = [one for one in found if len(found) == 1 and not one["language"]]
    return [(one["fenced"] or one["tagged"] or "").strip() for one in marked]


def shell_outcome(text: str, is_error: Any = None) -> ToolResult | None:
    data, exception_text, code = text, "", None
    fields = json_object(text) or {}
    for place in (fields, fields.get("metadata")):
        if isinstance(place, dict) and code is None:
            code = next((place[key] for key in _CODE_KEYS if type(place.get(key)) is int), None)
    if code is not None:
        streams = [fields[key] for key in ("output", "stdout", "stderr") if isinstance(fields.get(key), str)]
        data, exception_text = "".join(streams) if streams else text, str(fields.get("exception_info") or "")
    elif found := _AT_START.match(text):
        code = int(found[1] or found[2])
        output, exception = _OUTPUT.search(text), _EXCEPTION.match(text)
        data = output[1] if output and found[1] else text[found.end() :].lstrip("])\n")
        data = _REST_OF_HEADER.sub("", data)
        exception_text = exception[1] if exception else ""
    elif found := _AT_END.search(text[-200:]):
        code, data = int(found[1]), text[: len(text) - len(found[0])]
    if code is None:
        return ToolResult(success=not is_error, data=text) if isinstance(is_error, bool) else None
    if code and "timed out" in exception_text:
        return ToolResult(success=False, data=data, error=exception_text, timed_out=True)
    return ToolResult(success=code == 0, data=data, error=exception_text or None, exit_code=code)


def tool_outcome(text: str, is_error: Any = None, pattern: str | None = None) -> ToolResult:
    """Read the result of a tool that is no shell. It is a success unless something says that it failed."""
    if is_error is False and json_object(text) is None:  # The agent's own mark outweighs the usual wordings.
        failed = bool(pattern and re.search(pattern, text))
    else:
        failed = is_error is True or looks_failed(text, pattern)
    return ToolResult(success=False, error=text) if failed else ToolResult(success=True, data=text)


def outcome(call: Call, text: str, is_error: Any, pattern: str | None) -> ToolResult | None:
    """Read any call's result. A command's output with no exit code says nothing of how the command went."""
    has_exit_code = call.command is not None or call.tool in ("apply_patch", "write_stdin")
    if has_exit_code and not (pattern and re.search(pattern, text)):
        result = shell_outcome(text, is_error)
        if result or call.command is not None:
            return result
    return tool_outcome(text, is_error, pattern)
