"""A sandbox's limits: the room that they need on the host, and the signs that one was met."""

import re
import resource
import signal
import sys
from collections.abc import Callable
from typing import Literal

from rigsplit.core.errors import Stop
from rigsplit.core.phrase import Phrase
from rigsplit.core.task import Limits, Task
from rigsplit.core.trace import Output

SPARE_PROCESSES = 64  # so that a check can run when the agent has used up its own
_FEWEST_FILES = 64
_RLIMIT_LOCKS = 10  # Python has no name for it
# Bash code. A soft limit of the user's shell must not bind the agent.
LIFT_SOFT_LIMITS = "ulimit -S -v hard -t hard -f hard -d hard 2>/dev/null;"

LimitKey = Literal["memory_mb", "disk_mb", "processes"]
# The kernel keeps no count of these refusals, so they are known only by what programs print.
_NO_ROOM = (
    "No space left on device",
    "File size limit exceeded",
    ": File too large",
    "] File too large",
    "disk is full",
)
_PROGRAM_FOUND_NO_ROOM = re.compile(r"(?m)^(?:[a-z/][\w./+-]{0,60}|OSError): .{0,300}No space left")
_NO_PROCESS = ("fork: retry", "fork: Resource temporarily", "Cannot fork", "can't start new thread")


def limit_met(key: LimitKey, limits: Limits) -> Phrase:
    sizes = {
        "memory_mb": Phrase("size_of_memory", megabytes=limits.memory_mb),
        "disk_mb": Phrase("size_of_disk", megabytes=limits.disk_mb),
        "processes": Phrase("number_of_processes", count=limits.processes),
    }
    return Phrase("met_limit", size=sizes[key], key=key)


def shown_by(output: Output, disk_was_tight: Callable[[], bool], counts_processes: bool) -> set[LimitKey]:
    """A command that succeeded may only have printed a log, unless the disk or a program's name bears it out."""
    text, failed, met = output.text, output.exit_code != 0, set[LimitKey]()
    no_room = any(words in text for words in _NO_ROOM)
    if no_room and (failed or disk_was_tight() or _PROGRAM_FOUND_NO_ROOM.search(text)):
        met.add("disk_mb")
    if output.exit_code == 128 + signal.SIGXFSZ:
        met.add("disk_mb")
    if failed and counts_processes and any(words in text for words in _NO_PROCESS):
        met.add("processes")
    return met


def raise_soft_limits() -> None:
    """Allow this process as many open files and processes as the host permits."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10240 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    if soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    if sys.platform == "linux":
        _, hard = resource.getrlimit(resource.RLIMIT_NPROC)
        resource.setrlimit(resource.RLIMIT_NPROC, (hard, hard))


def require_room(task: Task) -> None:
    """Raise Stop if the host allows less than the task promises, since the agent would get the blame."""
    limits = task.environment.limits
    needs = [
        ("-n", resource.RLIMIT_NOFILE, _FEWEST_FILES, 1, ""),
        ("-u", resource.RLIMIT_NPROC, limits.processes + SPARE_PROCESSES, 1, "environment.limits.processes"),
        ("-d", resource.RLIMIT_DATA, limits.memory_mb << 10, 1024, "environment.limits.memory_mb"),
        ("-v", resource.RLIMIT_AS, limits.memory_mb << 10, 1024, "environment.limits.memory_mb"),
        ("-f", resource.RLIMIT_FSIZE, limits.disk_mb << 10, 1024, "environment.limits.disk_mb"),
        ("-t", resource.RLIMIT_CPU, int(task.timeout_seconds), 1, "timeout_seconds"),
    ]
    if sys.platform == "linux":  # programs.py keeps its marks in this limit
        needs.append(("-x", _RLIMIT_LOCKS, 10**18, 1, ""))
    for flag, kind, needed, unit, key in needs:
        _, hard = resource.getrlimit(kind)
        if hard != resource.RLIM_INFINITY and hard // unit < needed:
            fix = Phrase("raise_ulimit_or_lower", key=key) if key else Phrase("raise_ulimit")
            detail = Phrase("ulimit_too_low", flag=flag, has=hard // unit, needs=needed, fix=fix)
            raise Stop("sandbox_error", detail)
