"""Compares a run's writes with those of the solution, or else of a passing run of its task."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rigsplit.core.phrase import Phrase
from rigsplit.scoring.diagnosis.case import Act, Case
from rigsplit.scoring.diagnosis.learning import Lessons, writes
from rigsplit.scoring.diagnosis.values import Form, differences
from rigsplit.tools.calls import target_name


class Mismatch(NamedTuple):
    ours: Act
    right: Act | None  # None: nothing was wanted in its place
    arguments: tuple[str, ...] = ()  # those that differ, if the tool and the target are right


@dataclass
class Contrast:
    against: Phrase  # the solution, or a passing run
    wrong: list[Mismatch] = field(default_factory=list)  # in the run's order
    missing: list[Act] = field(default_factory=list)
    # These differ only in order, further keys or wording.
    in_form: list[Mismatch] = field(default_factory=list)
    wanted: int = 0  # how many writes the other side made


def contrast(case: Case, passing: Sequence[Case], lessons: Lessons) -> Contrast | None:
    """Return the differences from the nearest known way to pass, or None if there is nothing to compare."""
    ways = [(Phrase("the_passing_run", id=one.id), one.acts) for one in passing if not one.wrote_files]
    if case.solution is not None:
        ways = [(Phrase("the_solution"), case.solution)]
    found = [_compare(case, name, acts, lessons) for name, acts in ways]
    nearest = min(found, key=lambda one: (len(one.wrong) + len(one.missing), len(one.in_form)), default=None)
    if nearest and case.wrote_files:
        nearest.missing = []  # The shell may have done the same job.
    return nearest


def differing(ours: Act, right: Act, lessons: Lessons) -> dict[str, Form]:
    found = differences(ours.args, right.args)
    if right.step:  # Unlike a solution, a passing run may have further keys of its own.
        found |= {
            name: form for name, form in differences(right.args, ours.args).items() if form == "extra keys"
        }
    return {
        name: form
        for name, form in found.items()
        if (ours.tool, name) not in lessons.free_arguments and (name, form) not in lessons.free_forms
    }


def form_may_matter(mismatch: Mismatch, passing: Sequence[Case], lessons: Lessons) -> bool:
    """A list's order and further keys are mostly harmless. They count only if passing runs all got them right."""
    right = mismatch.right
    assert right
    if {*differing(mismatch.ours, right, lessons).values()} - {"order", "extra keys"}:
        return True
    return len(passing) > 1 and all(
        any(act.tool == right.tool and not differences(act.args, right.args) for act in one.acts)
        for one in passing
    )


def _compare(case: Case, name: Phrase, acts: list[Act], lessons: Lessons) -> Contrast:
    ours = [act for act in case.acts if writes(act.tool, case, lessons)]
    left = [act for act in acts if writes(act.tool, case, lessons)]
    found = Contrast(name, wanted=len(left))
    # Close matches are taken out first, so that a wrong call cannot claim the partner of a right one.
    for allowed in (set(), {"order", "extra keys", "extra argument", "wording"}):
        for act in list(ours):
            for right in left:
                if (
                    right.tool == act.tool
                    and {*(forms := differing(act, right, lessons)).values()} <= allowed
                ):
                    ours.remove(act)
                    left.remove(right)
                    if forms:
                        found.in_form.append(Mismatch(act, right, tuple(forms)))
                    break
    for act in ours:
        mismatch = nearest_partner(act, left, lessons)
        if mismatch and mismatch.right:
            left.remove(mismatch.right)
        found.wrong.append(mismatch or Mismatch(act, None))
    found.wrong = [one if one.right else _stand_in(one.ours, left) for one in found.wrong]
    found.missing = sorted(left, key=lambda act: act.tool not in lessons.writes)  # Known writes go first.
    return found


def _same_target(act: Act, right: Act) -> bool:
    name = target_name(right.args)
    return name is None or str(act.args.get(name)) == str(right.args[name])


def nearest_partner(act: Act, wanted: Sequence[Act], lessons: Lessons) -> Mismatch | None:
    """Pair a call with the most similar wanted call that has the same tool and target."""
    partners = [right for right in wanted if right.tool == act.tool and _same_target(act, right)]
    if not partners:
        return None
    right = min(partners, key=lambda one: len(differing(act, one, lessons)))
    forms = differing(act, right, lessons)
    return Mismatch(act, right, tuple(sorted(forms, key=lambda name: forms[name] != "value")))


def _stand_in(act: Act, left: list[Act]) -> Mismatch:
    """Pair a call with a wanted one that shares its tool or its target, and take that one out of `left`."""
    same_tool = [right for right in left if right.tool == act.tool]
    same_target = [right for right in left if target_name(right.args) and _same_target(act, right)]
    right = next(iter(same_tool or same_target), None)
    if right:
        left.remove(right)
    return Mismatch(act, right)
