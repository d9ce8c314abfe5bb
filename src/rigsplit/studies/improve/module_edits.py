"""Edits that need no advisor: modules switched on or off, and their settings. `policy` is never among them."""

from collections.abc import Iterator, Sequence
from typing import Any

from rigsplit.agent.modules import MODULES
from rigsplit.core.experiment import Scaffold
from rigsplit.scoring.diagnosis import kind_named
from rigsplit.studies.ablate import switched_on
from rigsplit.studies.improve.edits import Candidate, Edit, Group, aims_at

Settings = dict[str, Any]
_MOST = 5
# Without these a run could hang or overflow, so they are only ever given more room.
_GUARDS = ("parsing", "truncation", "history", "timeout")


def _stronger(module: str, settings: Settings, seconds: float) -> Settings:
    """Return the settings with which the module acts sooner or more often."""
    match module:
        case "parsing":
            return settings | {"retries": max(3, settings["retries"] * 2)}
        case "truncation":
            return settings | {"max_chars": min(settings["max_chars"], max(500, settings["max_chars"] // 4))}
        case "history":
            return settings | {"keep_steps": max(1, settings["keep_steps"] // 3)}
        case "timeout":
            return settings | {"seconds": min(settings["seconds"], seconds) / 4}
        case "tracking":
            return settings | {"every_steps": 1}
        case "recovery":
            return settings | {"hints": True, "repeat_warnings": True}
    return settings


def _weaker(module: str, settings: Settings) -> Settings | None:
    """Return the settings with which the module gets in the way less, or None to switch it off."""
    if module not in _GUARDS:
        return None
    defaults = MODULES[module].Settings()
    room = {"truncation": "max_chars", "history": "keep_steps", "timeout": "seconds"}.get(module)
    return settings | {room: max(settings[room] * 4, getattr(defaults, room))} if room else settings


def _single_edits(scaffold: Scaffold, groups: Sequence[Group], seconds: float) -> Iterator[Edit]:
    for module in MODULES.names():
        if module == "policy":
            continue
        handled = aims_at(group for group in groups if kind_named(group[0].diagnosis.kind).module == module)
        acted = aims_at([one for one in group if module in one.score.interventions] for group in groups)
        now = scaffold.modules.get(module)
        if handled:
            settings = switched_on(module, seconds) if now is None else _stronger(module, now, seconds)
            if settings != now:
                yield Edit(key="module", name=module, settings=settings, aims=handled)
        if acted and now is not None and (weaker := _weaker(module, now)) != now:
            yield Edit(key="module", name=module, settings=weaker, aims=acted)


def module_candidates(scaffold: Scaffold, groups: Sequence[Group], seconds: float) -> list[Candidate]:
    """Return those that aim at the most failures. `seconds` is the shortest time that a run has."""
    if scaffold.kind != "loop":
        return []
    edits = sorted(
        _single_edits(scaffold, groups, seconds), key=lambda edit: -sum(len(aim.runs) for aim in edit.aims)
    )
    candidates: list[Candidate] = [(edit,) for edit in edits[:_MOST]]
    # A diagnosis can miss the module that would help, so all that are off are also tried together.
    if off := [name for name in MODULES.built_in if name != "policy" and name not in scaffold.modules]:
        aims = aims_at(groups)
        candidates.append(
            tuple(
                Edit(key="module", name=name, settings=switched_on(name, seconds), aims=aims) for name in off
            )
        )
    return candidates
