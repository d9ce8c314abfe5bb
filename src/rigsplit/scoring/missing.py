"""Finds a program or module that a failed check lacked, and tells whether the agent had to supply it."""

import re
from collections.abc import Iterable

from rigsplit.core.task import Task
from rigsplit.core.trace import Output, check_passed

_NAME = r"([\w@+.-]{1,100})"
# How bash, dash, env, Python, its subprocess module and Node say that something is missing.
_MISSING = re.compile(
    "|".join(
        [
            rf": {_NAME}: command not found",
            rf": \d+: {_NAME}: not found",
            rf"(?:env: ['‘]?|: /(?:usr/(?:local/)?)?s?bin/){_NAME}['’]?: No such file",
            r"No module named '?(\w{1,100})(?![\w.])",  # With a dot, the package itself was found.
            rf"raise child_exception_type.*\n(?:.*\^\n)?FileNotFoundError: .* directory: '{_NAME}'",
            r"Cannot find module '(\w[\w-]{0,100})'",
        ]
    )
)
_ALWAYS_THE_CHECKS = ("pytest",)  # A task names it to say how the work is tested.


def missing_names(check: Output | None) -> list[str]:
    if not check or check_passed(check):
        return []
    ends = f"{check.text[:5000]}\n{check.text[-20_000:]}"
    return list(dict.fromkeys(found[found.lastindex or 0] for found in _MISSING.finditer(ends)))


def missing_from_check(check: Output | None, task: Task, changed: Iterable[str] = ()) -> str | None:
    """Return a missing name that the check itself uses, and that nothing asked the agent to supply."""
    if not task.check or not (names := missing_names(check)):
        return None
    hidden = task.hidden_files | (task.verifier.files if task.verifier else {})
    own = [task.check.text, *(file.data.decode(errors="replace") for file in hidden.values())]
    used = (name for name in names if _is_named(name, own))
    return next((name for name in used if not is_asked_for(name, task, changed)), None)


def is_asked_for(name: str, task: Task, changed: Iterable[str] = ()) -> bool:
    """Return whether the agent may have had to supply it, or has removed it."""
    told = [task.description, task.context, *(message.content for message in task.messages)]
    told += [task.user.instructions, *task.user.script] if task.user else []
    told += [*task.files, *(file.data.decode(errors="replace") for file in task.files.values()), *changed]
    return name not in _ALWAYS_THE_CHECKS and _is_named(name, told)


def _is_named(name: str, texts: Iterable[str]) -> bool:
    return any(map(re.compile(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", re.ASCII).search, texts))
