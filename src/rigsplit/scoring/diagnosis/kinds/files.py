"""A file that ended wrong: the step that last wrote it so, and the first part that differs.

Only `evidence` and `right_value` may say what was wanted.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from rigsplit.core.changes import Change, FileChange
from rigsplit.core.phrase import NOTHING, Phrase
from rigsplit.core.text import brief
from rigsplit.core.trace import Trace
from rigsplit.scoring.diagnosis.case import Case
from rigsplit.scoring.diagnosis.file_contrast import (
    Changes,
    DifferingFile,
    FileDifference,
    Way,
    change_of,
    diff_lines,
    edits,
    have_whole_diffs,
    is_code,
    json_differences,
    last_edit,
    names,
    needed_later,
)
from rigsplit.scoring.diagnosis.origins import Origin, origin_of
from rigsplit.scoring.diagnosis.symptom import Clues, Kind, Symptom, check_said, clauses, early_stop
from rigsplit.scoring.diagnosis.values import leaves, scale_error, shown
from rigsplit.tools.calls import only_looks

# Calls of named tools can have these kinds too.
WRONG_VALUE = Kind(Phrase("kind_wrong_value"), Phrase("cause_wrong_value"), about="call", for_advisor=True)
WRONG_ACTION = Kind(Phrase("kind_wrong_action"), Phrase("cause_wrong_action"), about="call", for_advisor=True)
EXTRA_ACTION = Kind(Phrase("kind_extra_action"), Phrase("cause_extra_action"), about="call", for_advisor=True)
MISSING_ACTION = Kind(
    Phrase("kind_missing_action"), Phrase("cause_left_out"), about="omission", for_advisor=True
)

_WORD = re.compile(r"\w+(?:[.@:/-]\w+)*")
_NUMBER = re.compile(r"(?:0|[1-9]\d{0,11})(?:\.\d{1,6})?")
_LONG_LINE = 80  # characters
_LEAD_IN = 30
_FEW_LINES = 4  # So few are all quoted if they cannot be paired.


def harmed_files(clues: Clues) -> Iterator[Symptom]:
    sure = (one for one in clues.files if one.sure and one.difference is not FileDifference.MISSING)
    return (_symptom(clues.case, one) for one in sorted(sure, key=lambda one: one.difference))


def missing_changes(clues: Clues) -> Iterator[Symptom]:
    sure = (one for one in clues.files if one.sure and one.difference is FileDifference.MISSING)
    return (_symptom(clues.case, one) for one in sure)


def leads(clues: Clues) -> Iterator[Symptom]:
    """Yield the differences that may be harmless."""
    found = [(one.difference, _symptom(clues.case, one)) for one in clues.files if not one.sure]
    for _, lead in sorted(found, key=lambda pair: (pair[0], -(pair[1].step or 0))):
        evidence, safe = (Phrase("only_a_lead", evidence=one) for one in (lead.evidence, lead.safe_evidence))
        yield replace(lead, evidence=evidence, safe_evidence=safe)


def verb(kind: str) -> Phrase:
    return {"added": Phrase("was_created"), "removed": Phrase("was_removed")}.get(kind, Phrase("was_changed"))


def _symptom(case: Case, file: DifferingFile) -> Symptom:
    ours, theirs, against = file.ours, change_of(file.way.changes, file.path), file.way.name
    if ours is None or file.difference is FileDifference.MISSING:
        assert theirs
        return _missing_change(case, theirs, file.way)
    trace, path = case.trace, ours.path
    step, did = last_edit(trace, path), Phrase("did_to_file", verb=verb(ours.kind), path=path)
    match file.difference:
        case FileDifference.NAMED_BY_CHECK:
            evidence = clauses(Phrase("last_edit_of", path=path), check_said(case.ending))
            safe = Phrase("last_edit_safe", path=path)
            return Symptom(WRONG_VALUE, step, evidence, Phrase("cause_edited_named_file"), safe)
        case FileDifference.MISPLACED:
            evidence = Phrase("file_belongs_at", did=did, against=against, path=file.path)
            symptom = _at(trace, WRONG_ACTION, step, path, evidence, did, Phrase("cause_wrong_path"))
            return replace(symptom, wrong_value=path, right_value=file.path)
        case FileDifference.NOT_KEPT:
            did = Phrase("removed_last_copy", path=path)
            evidence = Phrase("file_belongs_at", did=did, against=against, path=file.path)
            return _at(trace, WRONG_ACTION, step, path, evidence, did, Phrase("cause_file_not_kept"))
        case FileDifference.REMOVED:
            return _removal(trace, ours, against)
        case FileDifference.UNWANTED_EDIT | FileDifference.UNWANTED_FILE:
            first = min((step for step, _ in edits(trace, path)), default=None)
            cause = Phrase("cause_unwanted_file") if ours.kind == "added" else Phrase("cause_unwanted_edit")
            evidence = Phrase("other_does_not", did=did, against=against)
            return _at(trace, EXTRA_ACTION, first, path, evidence, did, cause)
        case FileDifference.WRONG_CONTENT if theirs and (
            found := _wrong_content(case, ours, theirs, against)
        ):
            return found
    evidence = Phrase("other_content", did=did, against=against)
    return _at(trace, WRONG_VALUE, step, path, evidence, NOTHING, Phrase("cause_other_content"))


def _at(
    trace: Trace, kind: Kind, step: int | None, path: str, evidence: Phrase, did: Phrase, cause: Phrase
) -> Symptom:
    """Add the call that changed the path, and any script of the run's own that it ran. An advisor is told `did`."""
    calls = trace.steps[step - 1].calls if step else ()
    naming = [call for call in calls if names(str(call), path)]
    by = [Phrase("the_call_was", call=brief("; ".join(map(str, naming[-1:] or calls))))] if calls else []
    commands = " ".join(call.command or "" for call in calls if not only_looks(call))
    written = [
        (one.number, file) for one in trace.steps[: (step or 1) - 1] for file in one.file_changes or ()
    ]
    scripts = [(at, file.path) for at, file in written if is_code(file) and names(commands, file.path)]
    origin_step = None
    if scripts and scripts[-1][1] != path:
        origin_step, script = scripts[-1]
        by.append(Phrase("step_wrote_script", step=origin_step, path=script))
    safe = Phrase("which_is_wrong", did=did) if did else Phrase("last_edit_safe", path=path)
    return Symptom(kind, step, clauses(evidence, *by), cause, clauses(safe, *by), "contrast", origin_step)


def _move(changes: Changes, path: str) -> tuple[str, str] | None:
    """Return the source and the target of a move that has this path as one end."""
    end = change_of(changes, path)
    # All empty files are alike, and have no diff.
    alike = [one for one in changes if end and end.diff and one.content_hash == end.content_hash]
    pair = sorted(alike, key=lambda one: one.kind != "removed")
    return (pair[0].path, pair[1].path) if [one.kind == "removed" for one in pair] == [True, False] else None


def _move_at(trace: Trace, step: int | None, path: str) -> tuple[str, str] | None:
    return _move(trace.steps[step - 1].file_changes or (), path) if step else None


def _removal(trace: Trace, ours: FileChange, against: Phrase) -> Symptom:
    path = ours.path
    step, needed_at = last_edit(trace, path), needed_later(trace, path)
    did = Phrase("did_to_file", verb=verb("removed"), path=path)
    if move := _move_at(trace, step, path):
        did = Phrase("moved_file", source=move[0], target=move[1])
    if needed_at:
        evidence = Phrase("file_needed_later", did=did, step=needed_at)
    else:
        evidence = (
            Phrase("other_keeps_it", did=did, against=against)
            if against
            else Phrase("check_names_it", did=did)
        )
    symptom = _at(trace, EXTRA_ACTION, step, path, evidence, did, Phrase("cause_took_file"))
    return replace(symptom, basis="contrast" if against and not needed_at else "trace")


def _missing_change(case: Case, theirs: FileChange, way: Way) -> Symptom:
    path, lines = theirs.path, diff_lines(theirs, "+")
    lacking = Phrase("missing_file_change", verb=verb(theirs.kind), path=path, against=way.name)
    cause = Phrase("cause_missing_file_change", verb=verb(theirs.kind))
    move = _move(way.changes, path)
    if move and not any(change_of(case.ending.file_changes or (), end) for end in move):
        path, lines = move[0], []
        lacking = Phrase("missing_move", source=move[0], target=move[1], against=way.name)
        cause = Phrase("cause_missing_move")
    tried, origin_step = NOTHING, None
    for step, call in case.trace.calls():
        in_vain = call.succeeded and not only_looks(call) and case.trace.steps[step - 1].file_changes == ()
        if in_vain and names(str(call), path):
            tried, origin_step = Phrase("named_it_in_vain", step=step, call=brief(str(call))), step
    return Symptom(
        MISSING_ACTION,
        case.last_step,
        clauses(lacking, tried, early_stop(case.ending)),
        cause,
        safe_evidence=Phrase("missing_change_safe"),
        basis="contrast",
        origin_step=origin_step,
        right_value=shown("\n".join(lines)) if lines else None,
    )


def _wrong_content(case: Case, ours: FileChange, theirs: FileChange, against: Phrase) -> Symptom | None:
    """Return None where the diffs do not show what differs."""
    path, step = ours.path, last_edit(case.trace, ours.path)
    if ours.content_hash == theirs.content_hash:
        did = Phrase("left_permissions", path=path, permissions=ours.permissions or Phrase("old_permissions"))
        right = theirs.permissions or Phrase("old_permissions")
        evidence = Phrase("where_other_has", did=did, against=against, right=right)
        return _at(case.trace, WRONG_VALUE, step, path, evidence, did, Phrase("cause_wrong_permissions"))
    move = _move_at(case.trace, step, path)
    if move and len(edits(case.trace, move[0])) == 1:  # The run did not write what the file holds.
        did = Phrase("moved_file", source=move[0], target=move[1])
        evidence = Phrase("other_content", did=did, against=against)
        return _at(case.trace, WRONG_VALUE, step, path, evidence, did, Phrase("cause_other_content"))
    if differences := json_differences(ours, theirs):
        return _wrong_json(case, path, differences, against)
    return _wrong_lines(case, ours, theirs, against) if have_whole_diffs(ours, theirs) else None


def _wrong_json(case: Case, path: str, differences: list[Change], against: Phrase) -> Symptom:
    first, trace = differences[0], case.trace
    place, wrong, right = ".".join(map(str, first.path)) or ".", shown(first.after), shown(first.before)
    key = next((part for part in reversed(first.path) if isinstance(part, str)), "")
    writers = [at for at, one in edits(trace, path) if any(key in line for line in _gain(one))]
    step = max(writers, default=last_edit(trace, path))
    if first.kind == "removed":  # The key may be known only to the other side.
        evidence = Phrase("key_left_out", path=path, place=place, against=against, right=right)
        symptom = _at(trace, WRONG_VALUE, step, path, evidence, NOTHING, Phrase("cause_left_out_of_file"))
        return replace(symptom, right_value=right)
    did = Phrase("left_value_at", value=wrong, place=place, path=path)
    if first.kind == "added":
        evidence = Phrase("other_does_not", did=did, against=against)
        symptom = _at(trace, WRONG_VALUE, step, path, evidence, did, Phrase("cause_surplus_in_file"))
        return replace(symptom, wrong_value=wrong)
    evidence = clauses(
        Phrase("where_other_has", did=did, against=against, right=right), _more(len(differences))
    )
    symptom = _at(trace, WRONG_VALUE, step, path, evidence, did, Phrase("cause_wrong_file_value"))
    return _with_origin(
        case, replace(symptom, wrong_value=wrong, right_value=right), first.after, first.before
    )


def _wrong_lines(case: Case, ours: FileChange, theirs: FileChange, against: Phrase) -> Symptom | None:
    path, trace, gained = ours.path, case.trace, _gain(ours)
    surplus, lacking = list((gained - _gain(theirs)).elements()), list((_gain(theirs) - gained).elements())
    more, cause = _more(max(len(surplus), len(lacking))), Phrase("cause_wrong_file_value")
    lost = [line for line in lacking if gained[line] < 0]
    paired = bool(surplus) and len(surplus) == len(lacking)
    if len(lost) > len(surplus):  # The loss says more than what took its place.
        surplus, lacking = [], lost[:1]
    elif paired or len(surplus) + len(lacking) > _FEW_LINES:
        starts = {line[:200]: line for line in reversed(lacking[:50])}  # Whole lines may be slow to compare.
        closest = [starts[start] for start in get_close_matches("".join(surplus[:1])[:200], starts, 1, 0.5)]
        surplus, lacking = surplus[:1], (closest or lacking)[:1]
    elif not (surplus or lacking):
        pairs = zip(diff_lines(ours, "+"), diff_lines(theirs, "+"), strict=False)
        if not (swapped := next((pair for pair in pairs if pair[0] != pair[1]), None)):
            return None
        surplus, lacking, cause = [swapped[0]], [swapped[1]], Phrase("cause_wrong_order")
    # The last step that lost the right line is to blame, or else the last that wrote the wrong one.
    losers = [at for at, one in edits(trace, path) if lacking and _gain(one)[lacking[0]] < 0]
    writers = [at for at, one in edits(trace, path) if surplus and _gain(one)[surplus[0]] > 0]
    step = max(losers or writers, default=last_edit(trace, path))
    wrong, right = _where_they_differ("\n".join(surplus), "\n".join(lacking))
    did = Phrase("left_value_in", value=wrong, path=path)
    if surplus and lacking:
        evidence = Phrase("where_other_has", did=did, against=against, right=right)
    elif surplus:
        evidence, cause = Phrase("other_has_fewer", did=did, against=against), Phrase("cause_surplus_in_file")
    elif lost:
        evidence, cause = (
            Phrase("lines_lost", path=path, lines=right, against=against),
            Phrase("cause_lost_lines"),
        )
    else:
        evidence = Phrase("lines_left_out", path=path, lines=right, against=against)
        cause = Phrase("cause_left_out_of_file")
    # To quote a line that the run only left in place would show what the other side removes.
    wrote = bool(surplus) and all(gained[line] > 0 for line in surplus)
    symptom = _at(trace, WRONG_VALUE, step, path, clauses(evidence, more), did if wrote else NOTHING, cause)
    symptom = replace(symptom, wrong_value=wrong if wrote else None, right_value=right if lacking else None)
    if wrote and paired:
        return _with_origin(
            case, symptom, _own_word(surplus[0], lacking[0]), _own_word(lacking[0], surplus[0])
        )
    return symptom


def _gain(change: FileChange) -> Counter[str]:
    """Return how many more times the file holds each line after the change. A loss is negative."""
    gain = Counter(diff_lines(change, "+"))
    gain.subtract(diff_lines(change, "-"))
    return gain


def _more(count: int) -> Phrase:
    return Phrase("differences_in_all", count=count) if count > 1 else NOTHING


def _where_they_differ(wrong: str, right: str) -> tuple[str, str]:
    """Quote both texts, and long ones from just before they begin to differ."""
    is_long = max(len(wrong), len(right)) > _LONG_LINE
    shorter = min(len(wrong), len(right))
    first = next((at for at in range(shorter) if wrong[at] != right[at]), shorter)
    start = max(0, first - _LEAD_IN) if is_long else 0
    dots = "…" if start else ""
    return shown(dots + wrong[start:]), shown(dots + right[start:])


def _own_word(line: str, other: str) -> str | float | None:
    """Return the first word of the line that the other lacks. A number is returned as one."""
    others = set(_WORD.findall(other))
    word = next((one for one in _WORD.findall(line) if one not in others), None)
    return float(word) if word and _NUMBER.fullmatch(word) else word


def _with_origin(case: Case, symptom: Symptom, wrong: Any, right: Any) -> Symptom:
    if not (symptom.step and {type(wrong), type(right)} <= {str, int, float} and str(wrong) != str(right)):
        return symptom
    calls = case.trace.steps[symptom.step - 1].calls
    arguments = " ".join(str(leaf) for call in calls for leaf in leaves(call.args))
    word = re.escape(str(wrong).removesuffix(".0"))
    by_file_tool = all(call.tool in ("write_file", "edit_file") for call in calls)
    typed = by_file_tool or re.search(rf"(?<![0-9]){word}(?![0-9])", arguments)
    # What a program worked out was never in the agent's sight, so it cannot have been misread or made up.
    origin = origin_of(case, symptom.step, wrong, right) if typed else Origin(Phrase("program_made_value"))
    scale = scale_error(wrong, right)
    return replace(
        symptom,
        evidence=clauses(symptom.evidence, origin.evidence),
        safe_evidence=clauses(symptom.safe_evidence, origin.evidence),
        cause=Phrase("cause_wrong_file_scale", scale=scale) if scale else symptom.cause,
        origin_step=origin.step or symptom.origin_step,
        points_at=origin.points_at,
    )
