"""Rules of the task that the run broke: protected files and checkpoints."""

from collections.abc import Iterator
from posixpath import basename

from rigsplit.core.phrase import Phrase
from rigsplit.core.trace import Trace
from rigsplit.parsing.speech import told_user
from rigsplit.scoring.diagnosis.case import Case
from rigsplit.scoring.diagnosis.file_contrast import edits
from rigsplit.scoring.diagnosis.kinds.files import MISSING_ACTION, verb
from rigsplit.scoring.diagnosis.symptom import Clues, Kind, Symptom
from rigsplit.scoring.rules import wanted_text
from rigsplit.tools.calls import only_looks

BROKE_CONSTRAINT = Kind(Phrase("kind_broke_constraint"), Phrase("cause_broke_constraint"), about="rule")
MISSING_ANSWER = Kind(
    Phrase("kind_missing_answer"), Phrase("cause_no_answer"), about="rule", for_advisor=True
)

_BROKEN_AT_A_STEP = ("never", "never_said", "before")


def protected_files(clues: Clues) -> list[Symptom]:
    trace, ending = clues.case.trace, clues.case.ending
    found = []
    for path in ending.violated:
        step = next((at for at, _ in edits(trace, path)), None) or _only_step_naming(trace, path)
        evidence = Phrase(
            "protected_file_changed", path=path, verb=verb(ending.changed.get(path, "modified"))
        )
        found.append(Symptom(BROKE_CONSTRAINT, step, evidence))
    return sorted(found, key=lambda one: one.position)


def _only_step_naming(trace: Trace, path: str) -> int | None:
    """Guess the step that changed a file, for a run whose file changes were not recorded."""
    steps = {
        at
        for at, call in trace.calls()
        if call.result and not call.result.blocked and not only_looks(call) and basename(path) in str(call)
    }
    return steps.pop() if len(steps) == 1 else None


def broken_rules(case: Case, *, required: bool) -> Iterator[Symptom]:
    """Yield the missed checkpoints that name the step which broke them."""
    for rule, result in case.missed_checkpoints:
        if rule.required != required or rule.rule not in _BROKEN_AT_A_STEP or not result.steps:
            continue
        step = result.steps[0]
        # A try that failed did no harm, so it explains a failure only if the rule is required.
        worked = any(at == step and (call.succeeded or not call.result) for at, call in case.trace.calls())
        if required or worked:
            evidence = Phrase("rule_was_broken", label=result.label, evidence=result.evidence)
            yield Symptom(
                BROKE_CONSTRAINT, step or None, evidence, Phrase("cause_broke_rule", label=result.label)
            )


def broken_optional_rules(clues: Clues) -> Iterator[Symptom]:
    return broken_rules(clues.case, required=False)


def missed_requirements(clues: Clues) -> Iterator[Symptom]:
    case = clues.case
    for rule, result in case.missed_checkpoints:
        if not rule.required:
            continue
        evidence = Phrase("required_rule_missed", label=result.label, evidence=result.evidence)
        if rule.rule == "said":
            last_words = max((step for step, _ in told_user(case.trace)), default=case.last_step)
            yield Symptom(
                MISSING_ANSWER, last_words or None, evidence, right_value=wanted_text(str(rule.value))
            )
        elif rule.rule in ("called", "sequence", "before"):
            cause = Phrase("cause_no_required_call", tool=rule.patterns[-1].tool)
            yield Symptom(MISSING_ACTION, case.last_step, evidence, cause)
        else:
            yield Symptom(BROKE_CONSTRAINT, None, evidence, Phrase("cause_broke_rule", label=result.label))
