"""The host's own resource limits, which every sandbox but a container inherits."""

import resource
import sys

from rigsplit.core.errors import Stop
from rigsplit.core.phrase import Phrase
from rigsplit.core.task import Task

SPARE_PROCESSES = 64  # so that a check can run when the agent has used up its own
_FEWEST_FILES = 64
_RLIMIT_LOCKS = 10  # Python has no name for it
# Bash code. A soft limit of the user's shell must not bind the agent.
LIFT_SOFT_LIMITS = "ulimit -S -v hard -t hard -f hard -d hard 2>/dev/null;"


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
