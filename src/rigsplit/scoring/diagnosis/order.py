"""The order of evidence. The first symptom that passing runs do not share is the diagnosis."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rigsplit.core.experiment import Scaffold
from rigsplit.core.score import CheckpointResult, Diagnosis
from rigsplit.core.task import Task
from rigsplit.core.trace import Trace
from rigsplit.scoring.diagnosis.actions import missing_write, rejected_write, wrong_write
from rigsplit.scoring.diagnosis.case import Case, Lessons
from rigsplit.scoring.diagnosis.checkpoints import broken_rules, missed_requirements
from rigsplit.scoring.diagnosis.contrast import contrast, form_may_matter
from rigsplit.scoring.diagnosis.effects import call_text, names
from rigsplit.scoring.diagnosis.errors import unrepaired_failures
from rigsplit.scoring.diagnosis.files import FileSigns, file_signs
from rigsplit.scoring.diagnosis.learning import learn
from rigsplit.scoring.diagnosis.replies import bad_replies, garbled_name
from rigsplit.scoring.diagnosis.state import state_symptoms
from rigsplit.scoring.diagnosis.stops import cause_of_stop, check_timed_out
from rigsplit.scoring.diagnosis.symptom import KINDS, Symptom, earliest, outcome
from rigsplit.scoring.diagnosis.work import broken_constraints, left_undone, repeats


def diagnose(
    trace: Trace, task: Task, scaffold: Scaffold, checkpoints: Sequence[CheckpointResult], suspect: str | None
) -> Diagnosis:
    """Diagnose a run from its own trace and task. `diagnose_experiment` later adds what other runs show."""
    case = Case(trace, task, checkpoints)
    return diagnose_case(case, scaffold, suspect, [], learn([case]))


def diagnose_case(
    case: Case, scaffold: Scaffold, suspect: str | None, passing: Sequence[Case], lessons: Lessons
) -> Diagnosis:
    """`passing` holds passing runs of the same task."""
    ending = case.ending
    if ending.passed is None:
        kind = ending.stop_reason if ending.stop_reason in KINDS else "unknown"
        return _diagnosis(Symptom(kind, None, str(ending.detail)), scaffold)
    telling = (one for one in signs(case, passing, lessons) if one.sign not in lessons.common_signs)
    symptom = _decisive(case, suspect) or next(telling, None) or _unknown(case, passing, lessons)
    return _diagnosis(garbled_name(symptom, case.trace, ending) or symptom, scaffold)


def _decisive(case: Case, suspect: str | None) -> Symptom | None:
    """A changed protected file fails the run whatever follows. Next comes whatever ended the run early."""
    return (
        earliest(broken_constraints(case.trace, case.ending))
        or cause_of_stop(case.trace, case.ending)
        or check_timed_out(case.ending)
        or (Symptom("suspect_check", None, f"the check printed: {suspect}") if suspect else None)
    )


def signs(case: Case, passing: Sequence[Case], lessons: Lessons) -> Iterator[Symptom]:
    """Yield the symptoms that a passing run may show too, the strongest first."""
    trace, ending = case.trace, case.ending
    found = contrast(case, passing, lessons)
    if case.task.same_as_solution and not ending.state_differences:
        found = None  # The state is right, however the run reached it.
    replies, files = list(bad_replies(trace, ending)), file_signs(case, passing)

    # 1. Something that the run did, and that is known to be wrong.
    done = [wrong_write(case, one, found.against) for one in found.wrong] if found else []
    done += broken_rules(case, required=True)
    if done or (found and found.missing):
        yield from _by_step([*replies, *done, *files.wrong])

    # 2. Something that had to happen, and did not.
    if found and found.missing:
        yield rejected_write(case, found, lessons) or missing_write(case, found)
    yield from _by_step(list(state_symptoms(case)))
    yield from missed_requirements(case)

    # 3. Trouble on the way, and wrong files.
    # An error cannot be the cause if the run made exactly the right writes.
    right_writes = bool(found and not (found.wrong or found.missing or case.wrote_files))
    errors = [] if right_writes else list(unrepaired_failures(case, lessons))
    misdirected = {one.step for one in files.wrong if one.kind == "wrong_action"}  # These say more.
    errors = [one for one in errors if one.step not in misdirected and _may_explain(case, one, files)]
    trouble = [*replies, *errors, *repeats(trace, ending), *files.wrong, *broken_rules(case, required=False)]
    yield from _by_step(trouble)
    undone = None if right_writes else left_undone(trace, ending, case.task, case.checkpoints)
    # A missing change says more than a file that no call named, since a program may write it.
    if undone and files.missing and undone.kind != "forgotten_work":
        lacking = files.missing[0]
        yield replace(
            undone, evidence=f"{lacking.evidence}; {undone.evidence}", right_value=lacking.right_value
        )
    yield from files.missing

    # 4. Weak leads.
    if found and right_writes and ending.stop_reason != "done":
        yield Symptom(
            "cut_off", len(trace.steps) or None, str(ending.detail) or ending.stop_reason, basis="contrast"
        )
    if found:
        for one in found.in_form:
            if form_may_matter(one, passing, lessons):
                yield wrong_write(case, one, found.against)
    if undone and not files.missing:
        yield undone
    yield from (lead.symptom for lead in files.leads)


def _may_explain(case: Case, error: Symptom, files: FileSigns) -> bool:
    """Where the check finds fault with a file, an error counts only if it bears on that file or ended the work."""
    if not (files.paths and error.step):
        return True
    failed = [call for call in case.trace.steps[error.step - 1].calls if call.result and not call.succeeded]
    if any(call.result and call.result.planned for call in failed):
        return True
    went_on = any(step.file_changes for step in case.trace.steps[error.step :])
    return not went_on or any(names(call_text(call), path) for call in failed for path in files.paths)


def _by_step(symptoms: list[Symptom]) -> list[Symptom]:
    return sorted(symptoms, key=lambda symptom: symptom.step or 10**9)


def _unknown(case: Case, passing: Sequence[Case], lessons: Lessons) -> Symptom:
    found = contrast(case, passing, lessons)
    if found and found.in_form:
        ours, _, arguments = found.in_form[0]
        next_try = f"See whether order or further keys matter in `{arguments[0]}` at step {ours.step}"
    elif found and found.wanted and not (found.wrong or found.missing):
        next_try = f"Its writes match {found.against}, so read the check and what the agent told the user"
    elif case.wrote_files and case.ending.file_changes is None:
        next_try = "Its file changes were not recorded, so try `rigsplit explain`"
    elif found or case.wrote_files:
        next_try = "Try `rigsplit explain`, or `rigsplit why` on this run"
    else:
        next_try = "Give the task a `solution` or a passing run to compare with, or try `rigsplit explain`"
    return Symptom("unknown", None, f"no step shows a fault; {outcome(case.ending)}. {next_try}")


def _diagnosis(symptom: Symptom, scaffold: Scaffold) -> Diagnosis:
    kind = KINDS[symptom.kind]
    culprit, module = kind.points_at, kind.module
    if module in scaffold.modules:
        culprit, module = "model", None
    elif scaffold.kind != "loop":  # an outside agent has none of our modules, on or off
        module = None
    return Diagnosis(
        kind=symptom.kind,
        step=symptom.step,
        points_at=symptom.points_at or culprit,
        evidence=symptom.evidence,
        module=module,
        origin_step=symptom.origin_step,
        basis=symptom.basis,
        cause=symptom.cause or kind.cause,
        wrong_value=symptom.wrong_value,
        right_value=symptom.right_value,
        safe_evidence=symptom.safe_evidence or (f"it {kind.cause}" if kind.private else symptom.evidence),
    )
