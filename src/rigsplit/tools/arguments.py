"""Checks a call's arguments against its tool's schema."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from rigsplit.core.messages import ToolSpec
from rigsplit.core.trace import Invalid
from rigsplit.util.text import clipped

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_KINDS: dict[object, Invalid] = {
    "required": "missing_argument",
    "additionalProperties": "unexpected_argument",
    "type": "wrong_type",
}
_PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties", "title", "description"}
_PLAIN_TEXT = {"type", "title", "description", "default"}


def _is_plainly_valid(args: dict[str, Any], schema: dict[str, Any]) -> bool:
    """Most calls give only texts to a schema with no further rule. They need no validator, which is slow to load."""
    if schema.get("type") != "object" or not schema.keys() <= _PLAIN_OBJECT:
        return False
    for name, value in args.items():
        rules = schema.get("properties", {}).get(name)
        if not (isinstance(rules, dict) and rules.keys() <= _PLAIN_TEXT):
            return False
        if rules.get("type") != "string" or not isinstance(value, str):
            return False
    return all(name in args for name in schema.get("required", ()))


@lru_cache(maxsize=256)
def _validator(text: bytes) -> "Validator":
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = json.loads(text)
    # The registry is empty, so that the host never fetches a $ref in someone else's schema.
    return validator_for(schema, Draft202012Validator)(schema, registry=Registry())


def find_invalid(tool: str, args: dict[str, Any], specs: Sequence[ToolSpec]) -> tuple[Invalid, str] | None:
    """Return the kind of mistake in a call and a message for the model, or None if the call is valid."""
    spec = next((spec for spec in specs if spec.name == tool), None)
    if spec is None:
        return (
            "unknown_tool",
            f"there is no tool {clipped(tool)!r}; use {', '.join(spec.name for spec in specs)}",
        )
    try:
        if _is_plainly_valid(args, spec.parameters):
            return None
        from jsonschema.exceptions import best_match

        error = best_match(_validator(to_json(spec.parameters)).iter_errors(args))
    except Exception:  # a broken schema is no fault of the model's
        return None
    if error is None:
        return None
    place = "".join(f"{part}: " for part in error.absolute_path)
    kind = _KINDS.get(error.validator, "bad_value")
    return kind, f"invalid arguments: {place}{clipped(error.message, 300)}"
