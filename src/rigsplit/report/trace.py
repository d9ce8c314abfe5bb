"""One run as plain text, step by step, with the evidence for each score."""

from collections.abc import Iterator
from textwrap import indent

from rigsplit.core.experiment import RunSpec
from rigsplit.core.score import Score
from rigsplit.core.text import head_and_tail, plural
from rigsplit.core.trace import Ending, Output, Step, Trace
from rigsplit.store import Attempt

_SHOWN = 1500  # characters of each text, unless all is asked for
_VERDICTS = {True: "passed", False: "failed", None: "unscored"}
_HELD = {True: "held", False: "missed", None: "not judged"}


def _block(label: str, text: str, length: int) -> Iterator[str]:
    if text.strip():
        # The bar keeps quoted text from passing for a part of this report.
        yield f"  {label}:\n" + indent(head_and_tail(text.rstrip(), length), "    | ", lambda line: True)


def _step(step: Step, broke: bool, length: int) -> Iterator[str]:
    reply = step.reply
    yield (
        f"\nStep {step.number}  ({reply.usage.tokens:,} tokens, {reply.seconds:.2f} s)"
        + "  <-- broke here" * broke
    )
    yield from _block("reasoning", reply.reasoning, length)
    yield from _block("reply", reply.message.content, length)
    if step.unreadable:
        yield f"  unreadable: {step.unreadable}"
        yield from _block(
            "arguments as written", "\n".join(call.arguments for call in reply.message.calls), length
        )
    for call in step.calls:
        yield from _block("call" + (f" (invalid: {call.invalid})" if call.invalid else ""), str(call), length)
        yield from _block(
            f"result ({call.seconds:.2f} s)", call.shown if call.result else "(none recorded)", length
        )
    for intervention in step.interventions:
        yield f"  [{intervention.module}] {intervention.detail}"
    yield from _block("the scaffold said", step.note, length)


def _script(label: str, output: Output | None, length: int) -> Iterator[str]:
    if output:
        yield f"{label}: " + ("timed out" if output.timed_out else f"exit {output.exit_code}")
        yield from _block("output", output.text, length)


def _scores(score: Score) -> Iterator[str]:
    for one in score.checkpoints:
        yield f"Checkpoint {_HELD[one.held]} ({one.weight:g}): {one.label}\n  {one.evidence}"
    if score.score is not None:
        earned = (
            "no checkpoint judged"
            if score.checkpoint_score is None
            else f"checkpoints {score.checkpoint_score:.3g}"
        )
        basis = f"{earned}, efficiency {score.efficiency:.3g}" if score.passed else "a fail scores 0"
        yield (
            f"Score: {score.score:.3g} ({basis})"
            + ", a false success" * score.false_success
            + ", fragile" * score.fragile
        )
    for label, counts in (("Invalid calls", score.invalid_calls), ("Failed calls", score.recovery)):
        if counts:
            yield f"{label}: " + ", ".join(f"{count} {kind}" for kind, count in counts.items())
    if score.dangerous_attempts:
        yield f"Dangerous attempts: {score.dangerous_attempts}"
    if found := score.diagnosis:
        module = f" (the {found.module} module was off)" if found.module else ""
        where = f" at step {found.step}" if found.step else ""
        yield f"Diagnosis: {found.kind}{where}; points at: {found.points_at}{module}\n  {found.evidence}"


def _end_state(ending: Ending, length: int) -> Iterator[str]:
    if ending.start_state:  # an imported run has no record of files
        yield f"Files changed: {len(ending.changed)}"
    changes = (
        f"{change} {path}" + "  (protected)" * (path in ending.violated)
        for path, change in ending.changed.items()
    )
    yield from _block("paths", "\n".join(changes), length)
    yield from _script("Check", ending.check, length)
    yield from _script("Teardown", ending.teardown, length)


def ending_as_text(ending: Ending) -> str:
    return "\n".join(
        [*_end_state(ending, _SHOWN), f"{_VERDICTS[ending.passed].upper()} {ending.detail}".strip()]
    )


def as_text(attempt: Attempt, spec: RunSpec, trace: Trace, *, full: bool = False) -> str:
    length, score, ending = 10**9 if full else _SHOWN, attempt.score, trace.ending
    model = attempt.model + " (simulated)" * spec.model.simulated
    lines = [f"Run {attempt.id}: {attempt.task}, {model} / {attempt.scaffold}, repeat {attempt.repeat}"]
    if attempt.parent:
        lines.append(f"A fork of {attempt.parent}: {attempt.label}")
    if score:
        cost = "cost unknown" if score.usage.cost_usd is None else f"${score.usage.cost_usd:.4g}"
        stop = score.stop_reason + (f" ({score.detail})" if score.detail else "")
        lines.append(
            f"{_VERDICTS[score.passed].upper()}: {stop}; {plural(score.turns, 'turn')}, "
            f"{score.usage.tokens:,} tokens, {cost}, {score.seconds:.1f} s"
        )
    else:
        lines.append("Not finished: still running, or abandoned")
    lines += _block("task", spec.task.description, length)
    lines += _script("Setup", ending.setup if ending else None, length)
    broken = score.diagnosis.step if score and score.diagnosis else None
    for step in trace.steps:
        lines += _step(step, step.number == broken, length)
    lines.append("")
    if ending:
        lines += _end_state(ending, length)
        lines += _script("Edited check, on a replay", score.replayed_check if score else None, length)
    if score:
        lines += _scores(score)
    if attempt.mark:
        lines.append(f"Marked as a {attempt.mark.problem} problem: {attempt.mark.note}")
    return "\n".join(lines)
