"""Reads a call's text to tell whether it changes anything, and whether it repairs an earlier failure.

The `recovery` and `tracking` modules rely on this file, so a change here changes what models are sent.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from posixpath import basename
from typing import Literal

from rigsplit.core.trace import Call
from rigsplit.tools.shell_line import commands

Numbered = tuple[int, Call]  # a call with its step's number
Reaction = Literal["recovered", "repeated", "adapted", "ignored"]
_WITHIN_STEPS = 3

# Two lines that both use one of these programs need not have the same purpose.
_FILLER = frozenset({"cd", "echo", "printf", "true", "sleep", "export", "set", "pwd"})
_LOOKING = frozenset({"ls", "cat", "head", "tail", "stat", "file", "which", "find", "wc"})
_SEARCHING = frozenset({"grep", "test", "diff", "cmp", "ps", "pgrep", "ss", "lsof", "du", "df"})
_PATH_LIKE = re.compile(r"[\w-]*[./][\w./-]*\w")


def only_looks(call: Call) -> bool:
    """Return True if the call certainly changes nothing."""
    if call.command is None:
        reads_url = call.tool == "http_request" and str(call.args.get("method") or "GET").upper() == "GET"
        return reads_url or call.tool in ("list_files", "read_file")
    if re.search(r">(?!\s*/dev/null|&)|-delete", call.command):
        return False
    return all(one.wraps or one.program in _FILLER | _LOOKING | _SEARCHING for one in commands(call.command))


@lru_cache(maxsize=512)
def _shell_programs_and_targets(line: str) -> tuple[frozenset[str], frozenset[str]]:
    found = [one for one in commands(line) if not one.wraps]
    meaningful = [one for one in found if one.program not in _FILLER] or found
    acting = [one for one in meaningful if one.program not in _LOOKING] or meaningful
    # A first word may be a subcommand (`git status`, `pip install`), but sharing it is still a link.
    words = [word for one in meaningful for word in one.operands if len(word) < 200 and " " not in word]
    targets = {basename(word.rstrip("/")) for word in [*words, *_PATH_LIKE.findall(line[:2000])]}
    programs = frozenset(one.program.rstrip("0123456789.") for one in acting)
    return programs, frozenset(
        word for word in targets - {"", ".", "..", "null", "workspace"} if not word.isdigit()
    )


def _programs_and_targets(call: Call) -> tuple[frozenset[str], frozenset[str]]:
    """Return the programs or the tool that a call uses, and the names of the things that it acts on."""
    if call.command is not None:
        return _shell_programs_and_targets(call.command)
    values = [
        value
        for name, value in call.args.items()
        if isinstance(value, str) and name not in ("content", "method")
    ]
    parts = {part for value in values for part in value[:500].split("/")}
    return frozenset([call.tool]), frozenset(parts - {"", ".", "workspace", "http:", "https:"})


def recovers(failed: Call, later: Call) -> bool:
    """Return whether `later` succeeded at what `failed` tried to do."""
    if not later.succeeded:
        return False
    if failed.invalid:  # it never ran, so there is only the tool to go by
        return later.tool == failed.tool or failed.invalid == "unknown_tool"
    (programs, targets), (later_programs, later_targets) = (
        _programs_and_targets(failed),
        _programs_and_targets(later),
    )
    in_shell = failed.command is not None and later.command is not None
    return bool(programs & later_programs or (in_shell and targets & later_targets))


def related(failed: Call, later: Call) -> bool:
    """Return whether two calls share a program or a target."""
    return any(
        ours & theirs
        for ours, theirs in zip(_programs_and_targets(failed), _programs_and_targets(later), strict=True)
    )


def unresolved(calls: Sequence[Numbered]) -> list[Numbered]:
    """Return the failed calls that no later call repaired."""
    return [
        (number, call)
        for index, (number, call) in enumerate(calls)
        if call.result
        and not call.result.success
        and not any(recovers(call, other) for _, other in calls[index:])
    ]


def reactions(calls: Sequence[Numbered]) -> list[tuple[int, Call, Reaction]]:
    """Return each failed call with its step's number and what the agent did next.

    Other calls in the same step do not count, because the model had not seen the failure yet.
    """
    found: list[tuple[int, Call, Reaction]] = []
    for index, (number, call) in enumerate(calls):
        if call.result is None or call.result.success:
            continue
        later = [other for at, other in calls[index:] if number < at <= number + _WITHIN_STEPS]
        reaction: Reaction = "ignored"
        if any(recovers(call, other) for other in later):
            reaction = "recovered"
        elif any(other.signature == call.signature for other in later):
            reaction = "repeated"
        elif any(related(call, other) for other in later):
            reaction = "adapted"
        found.append((number, call, reaction))
    return found
