"""The one rule for releases: a run is reused only by the harness version that made it."""

from typing import Any

from rigsplit.core.frozen import digest

# Raise this with any release that could change how a run goes or is scored, or what is read from a log.
HARNESS_VERSION = 3


def versioned_digest(*values: Any) -> str:
    """Return a key for a run or a score, which no other harness version has."""
    return digest(HARNESS_VERSION, *values)
