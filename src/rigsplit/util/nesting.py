"""How deeply a JSON value may be nested, so that the database can give it back."""

from typing import Any

MAX_DEPTH = 100
TOO_DEEP = "[the result is nested too deeply to be shown]"


def check_depth(value: Any) -> Any:
    """Return the value, or raise RecursionError if it is nested too deeply to be stored."""
    level = [value]
    for _ in range(MAX_DEPTH):
        groups = [
            one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list)
        ]
        if not (level := [item for group in groups for item in group]):
            return value
    raise RecursionError
