"""Compares the arguments of two calls."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, Literal

from pydantic_core import to_json

from rigsplit.core.changes import diff
from rigsplit.core.matching import covers, unmatched
from rigsplit.core.phrase import Phrase
from rigsplit.util.text import brief

# All but "value" are differences of form, which seldom matter.
Form = Literal["value", "order", "extra keys", "extra argument", "wording"]
_CHINESE = re.compile(r"[\u3400-\u9fff]")


def leaves(value: Any) -> Iterator[Any]:
    waiting = [value]  # A tool's result may be nested too deeply for recursion.
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict | list):
            waiting += reversed(item.values() if isinstance(item, dict) else item)
        else:
            yield item


def shown(value: Any) -> str:
    return brief(to_json(value).decode(), 160)


def differences(ours: dict[str, Any], right: dict[str, Any]) -> dict[str, Form]:
    """Return how each argument differs, if it does."""
    found: dict[str, Form] = {}
    for name in {**right, **ours}:
        one, other = ours.get(name), right.get(name)
        if not diff(one, other):
            continue
        if name not in right:
            found[name] = "extra argument"
        elif covers(one, other, in_order=True):
            found[name] = "extra keys"
        elif covers(one, other, in_order=False):
            found[name] = "order"
        else:
            found[name] = "wording" if is_prose(one) and is_prose(other) else "value"
    return found


def is_prose(value: Any) -> bool:
    return isinstance(value, str) and (len(value.split()) > 5 or len(_CHINESE.findall(value)) > 10)


def narrowed(ours: Any, right: Any) -> tuple[Any, Any]:
    """Return the first small part in which two values differ. None stands for a part that one of them lacks."""
    if isinstance(ours, dict) and isinstance(right, dict):
        for key, item in right.items():
            if not covers(ours.get(key), item, in_order=False):
                return narrowed(ours.get(key), item)
    elif isinstance(ours, list) and isinstance(right, list):
        extra, missing = unmatched(ours, right)
        if extra or missing:
            return narrowed(next(iter(extra), None), next(iter(missing), None))
    return ours, right


def scale_error(wrong: Any, right: Any) -> Phrase | None:
    """Describe a number that is off by a power of ten, as happens with a wrong unit."""
    if type(wrong) in (int, float) and type(right) in (int, float) and wrong and right:
        for factor in (10, 100, 1000, 1_000_000):
            if Decimal(str(wrong)) * factor == Decimal(str(right)):
                return Phrase("times_too_small", factor=factor)
            if Decimal(str(right)) * factor == Decimal(str(wrong)):
                return Phrase("times_too_large", factor=factor)
    return None
