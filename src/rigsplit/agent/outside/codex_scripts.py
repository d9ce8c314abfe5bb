"""Finds shell commands in the JavaScript that Codex's `exec` tool runs. The script is read, never run."""

import re

from rigsplit.core.trace import Call, ToolResult
from rigsplit.tools.foreign import SCRIPT_TOOL, shell_outcome

_SHELL_CALL = re.compile(r"\btools\W{1,2}(?:exec_command|shell_command|shell)\b")
_STRING = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`(?:[^`\\]|\\.)*+`"""
# The second branch skips other strings, so that a patch which quotes a command is not taken for one.
_COMMAND = re.compile(
    rf"""(?s)[{{,]\s*+["']?(?:cmd|command)["']?\s*+:\s*+(?P<literal>{_STRING})\s*+(?P<next>.?)|{_STRING}"""
)
_ESCAPE = re.compile(r"(?s)\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))")
_HEADER = re.compile(r"\AScript \w+\nWall time .*\nOutput:\s*")


def script_commands(call: Call) -> tuple[list[str], bool]:
    """Return the commands that are written out in a call's script, and whether it may run others as well."""
    script = str(call.args.get("input")) if call.tool == SCRIPT_TOOL else ""
    calls = len(_SHELL_CALL.findall(script))
    if not calls:
        return [], False
    found = [one for one in _COMMAND.finditer(script) if one["literal"]]
    computed = any(
        one["next"] not in ",}" or (one["literal"].startswith("`") and "${" in one["literal"])
        for one in found
    )
    return [_unescaped(one["literal"][1:-1]) for one in found], computed or len(found) < calls


def _unescaped(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        if code := found[1] or found[2]:
            return chr(int(code, 16))
        return {"n": "\n", "t": "\t", "r": "\r", "\n": ""}.get(found[3], found[3])

    # JavaScript writes a character such as an emoji as two halves, which this joins.
    return _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def command_outcome(script_output: str) -> ToolResult | None:
    """Return how a script's only command went, if the script printed its exit code."""
    return shell_outcome(_HEADER.sub("", script_output))
