"""Calls that failed and were never made good. Most errors are harmless, and those are not blamed."""

import re
from collections.abc import Iterator

from rigsplit.core.phrase import Phrase
from rigsplit.core.trace import Call
from rigsplit.parsing.written_calls import real_name
from rigsplit.scoring.diagnosis.case import Case, works_on_files
from rigsplit.scoring.diagnosis.file_contrast import call_names
from rigsplit.scoring.diagnosis.kinds.replies import UNREADABLE_REPLY
from rigsplit.scoring.diagnosis.learning import writes
from rigsplit.scoring.diagnosis.symptom import Clues, Kind, Symptom
from rigsplit.scoring.diagnosis.values import shown
from rigsplit.tools.calls import only_looks, reactions, unresolved, works_on
from rigsplit.tools.shell_line import commands
from rigsplit.util.text import brief, brief_end

IGNORED_ERROR = Kind(Phrase("kind_ignored_error"), Phrase("cause_ignored_error"), module="recovery")
BAD_ARGUMENTS = Kind(Phrase("kind_bad_arguments"), Phrase("cause_bad_arguments"))
MADE_UP_TOOL = Kind(Phrase("kind_made_up_tool"), Phrase("cause_made_up_tool"))
TOOL_BROKE = Kind(Phrase("kind_tool_broke"), Phrase("cause_tool_broke"), "task")
BLOCKED_COMMAND = Kind(Phrase("kind_blocked_command"), Phrase("cause_blocked_command"), "scaffold")
HUNG_COMMAND = Kind(
    Phrase("kind_hung_command"), Phrase("cause_hung_command"), "scaffold", "timeout", about="call"
)

_NOT_FOUND = 127  # the shell's exit code for a missing program
_CHECKERS = re.compile(r"pytest|tox|jest|ruff|flake8|pylint|mypy|black|eslint|shellcheck")
_TRIAL_SCRIPT = re.compile(r"repro|(?<![a-z])(?:py|unit)?tests?(?![a-z])|debug", re.I)
_INTERPRETERS = re.compile(r"python[\d.]*|node|ruby|perl|bash|sh|go|cargo|npm|make|.*\.(?:sh|py)")


def failure(case: Case, number: int, call: Call) -> Symptom:
    """Return the kind of symptom that suits the way in which the call failed."""
    assert call.result
    code, data = call.result.exit_code, call.result.data
    error: Phrase | str = brief(call.result.error or (data if isinstance(data, str) else shown(data)), 200)
    if code is not None and not call.result.error:
        error = Phrase("call_exit", code=code, printed=brief_end(str(data or ""), 160))
    evidence = Phrase("call_failed_with", call=brief(str(call)), error=error)
    if call.invalid == "unknown_tool" and real_name(call.tool, case.ending.tools):
        return UNREADABLE_REPLY.seen(number, Phrase("tool_name_garbled", name=brief(call.tool)))
    if call.invalid == "unknown_tool":
        return MADE_UP_TOOL.seen(number, evidence)
    if call.invalid:
        return BAD_ARGUMENTS.seen(number, evidence, Phrase("cause_bad_arguments_of", tool=call.tool))
    if call.result.tool_broke:
        return TOOL_BROKE.seen(number, evidence)
    if call.result.blocked:
        return BLOCKED_COMMAND.seen(number, evidence)
    if call.result.timed_out:
        return HUNG_COMMAND.seen(number, evidence)
    # An agent whose last call failed has often told the user so, which is not the same as ignoring it.
    if case.stopped_after(call):
        return IGNORED_ERROR.seen(number, evidence, Phrase("cause_stopped_after", name=_what_failed(call)))
    return IGNORED_ERROR.seen(number, evidence, Phrase("cause_ignored_error_of", name=_what_failed(call)))


def _programs(call: Call) -> list[str]:
    return [one.program for one in commands(call.command or "") if not one.wraps]


def _what_failed(call: Call) -> str:
    """Return the program that failed, or the tool's name if a line of several programs does not show which."""
    programs = [name for name in dict.fromkeys(_programs(call)) if name not in ("cd", "echo", "export")]
    printed = str(call.result.data or "")[-2000:] if call.result else ""
    suspects = [name for name in programs if f"{name}: " in printed] or programs
    return suspects[0] if len(suspects) == 1 else call.tool


def broken_tools(clues: Clues) -> Iterator[Symptom]:
    """What an agent left undone after a tool broke for good is not held against it."""
    for number, call in unresolved(clues.case.trace.calls()):
        if call.result and call.result.tool_broke and not clues.made_the_right_writes:
            yield failure(clues.case, number, call)


def unrepaired_failures(clues: Clues) -> Iterator[Symptom]:
    if clues.made_the_right_writes:
        return
    case, lessons = clues.case, clues.lessons

    def reads(call: Call) -> bool:
        named = not works_on_files(call.tool, call.args)
        looks_up = call.tool in lessons.lookups or not writes(call.tool, case, lessons)
        return only_looks(call) or (named and looks_up)

    calls = case.trace.calls()
    adapted = {id(call) for _, call, reaction in reactions(calls) if reaction == "adapted"}
    later_writes = [(at, call) for at, call in calls if call.succeeded and not reads(call)]
    for number, call in unresolved(calls):
        assert call.result
        went_on = any(at > number and works_on(call, other) for at, other in later_writes)
        # Looking for something that is not there is no error, unless the task made that call fail.
        harmless = (reads(call) or _only_tried(call, went_on)) and not (call.result.planned or call.invalid)
        survived = (call.result.blocked or call.result.timed_out) and went_on
        if not (harmless or survived or (id(call) in adapted and went_on)) and _may_explain(
            clues, number, call
        ):
            yield failure(case, number, call)


def _may_explain(clues: Clues, number: int, call: Call) -> bool:
    """Where a file is known to be wrong, an error counts only if it bears on that file or ended the work."""
    assert call.result
    paths = [one.path for one in clues.files if one.sure]
    went_on = any(step.file_changes for step in clues.case.trace.steps[number:])
    return not (paths and went_on) or call.result.planned or any(call_names(call, path) for path in paths)


def _only_tried(call: Call, went_on: bool) -> bool:
    """Return whether the call tried a checker that is not installed, or showed a bug before the work on it."""
    assert call.result
    programs = _programs(call)
    checks = any(_CHECKERS.fullmatch(program) for program in programs)
    if call.result.exit_code == _NOT_FOUND:
        return checks or went_on
    runs_script = any(_INTERPRETERS.fullmatch(program) for program in programs)
    return went_on and (checks or (runs_script and bool(_TRIAL_SCRIPT.search(call.command or ""))))
