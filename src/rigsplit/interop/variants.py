"""Readable names for variants of one model or agent."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import Any

from pydantic_core import to_json

from rigsplit.core.frozen import digest
from rigsplit.interop.keys import is_secret, leaves, text_without_keys
from rigsplit.interop.trials import Trial

# A name such as prompt_key may be a real setting, so its value is hashed instead of left out.
_PERHAPS_SECRET = re.compile(r"(?<!api)(?<!access)(?<!secret)(?<!private)(?<!auth)_key$")
_READABLE = re.compile(r"[\w .:/+-]{1,32}")
_OPAQUE = re.compile(r"(?:^|[._])(?:env|headers)\.|[A-Za-z0-9]{20}")  # where a key may hide under any name

Settings = dict[str, str]


def _safe_text(path: str, value: Any) -> str:
    if not isinstance(value, str):
        return to_json(int(value) if isinstance(value, float) and value.is_integer() else value).decode()
    value = text_without_keys(value)  # Changing a key must not make a new variant.
    hidden = _OPAQUE.search(f"{path} {value}") and not re.fullmatch(r"\d{1,7}|true|false", value)
    plain = _READABLE.fullmatch(value) and not hidden and not is_secret(path, value)
    return value if plain else f"~{digest(value)[:6]}"


def flatten(settings: Mapping[str, Any], ignore: Collection[str] = ()) -> Settings:
    """Dotted names with values that are safe to show: keys are left out, and long values are hashed."""
    return {
        path: _safe_text(path, value)
        for path, value in leaves(settings)
        if (not is_secret(path, value) or _PERHAPS_SECRET.search(path))
        and not any(f"{path}.".startswith(f"{name}.") for name in ignore)
    }


def _differing(groups: Sequence[str], settings: Sequence[Settings]) -> dict[str, set[str]]:
    """For each group, the settings on which its members disagree."""
    first: dict[str, Settings] = {}
    found: dict[str, set[str]] = {group: set() for group in groups}
    for group, one in zip(groups, settings, strict=True):
        found[group] |= {name for name, _ in one.items() ^ first.setdefault(group, one).items()}
    return found


def _names(bases: Sequence[str], settings: Sequence[Settings], always: Collection[str] = ()) -> list[str]:
    differing, names = _differing(bases, settings), []
    for base, one in zip(bases, settings, strict=True):
        shown = {name: one[name] for name in sorted(one) if name in differing[base] or name in always}
        parts = []
        for top, names_under in groupby(shown, lambda name: name.partition(".")[0]):
            under = [f"{name}={shown[name]}" for name in names_under]
            unreadable = len(under) > 1 and all("=~" in part for part in under)
            parts += [f"{top}=~{digest(under)[:6]}"] if unreadable else under
        if len(parts) > 4:
            parts = [*parts[:3], f"~{digest(parts)[:6]}"]
        names.append(f"{base}[{','.join(parts)}]" if parts else base)
    return names


def cell_names(
    trials: Sequence[Trial], tasks: Sequence[str], ignore: Collection[str]
) -> list[tuple[str, str]]:
    """Return each trial's model and scaffold names. They show only the settings that tell variants apart.

    A condition, such as a time limit, is shown if it differs between two trials of one task. This includes
    trials of different agents, because the difference would bias their comparison.
    """
    conditions = [flatten(trial.conditions, ignore) for trial in trials]
    differing_conditions = set().union(*_differing(tasks, conditions).values())
    agents = [
        flatten(trial.agent.settings, ignore)
        | {name: one[name] for name in differing_conditions & one.keys()}
        for trial, one in zip(trials, conditions, strict=True)
    ]
    models = _names([t.model.name for t in trials], [flatten(t.model.settings, ignore) for t in trials])
    return list(
        zip(models, _names([t.agent.name for t in trials], agents, differing_conditions), strict=True)
    )
