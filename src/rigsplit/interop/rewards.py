"""Chooses which reward decides an imported run, and turns that reward into a pass or a fail."""

from collections import defaultdict
from collections.abc import Sequence
from math import isfinite

from rigsplit.core.errors import UNSCORED, InputError, Problem
from rigsplit.core.phrase import Phrase
from rigsplit.core.text import brief
from rigsplit.core.trace import Ending, Output
from rigsplit.interop.trials import Trial, list_names


def deciding_rewards(trials: Sequence[Trial], wanted: Sequence[str]) -> dict[str, list[str]]:
    """Return, for each group of tasks, the names of the rewards that may decide a run, best first."""
    by_group: dict[str, set[str]] = defaultdict(set)
    for trial in trials:
        by_group[trial.group] |= trial.rewards.keys()
    known = set().union(*by_group.values())
    if unknown := set(wanted) - known:
        raise InputError(
            Problem(f"no run has the reward {min(unknown)}", fix=f"use one of {list_names(known)}")
        )
    chosen = {}
    for trial in trials:
        found = by_group[trial.group]
        chosen[trial.group] = _choose(found, wanted)
        if found and not chosen[trial.group]:
            message = f"{trial.group} has several rewards: {list_names(found)}"
            raise InputError(Problem(message, trial.file, fix="say which decides a run, with --reward NAME"))
    return chosen


def _choose(found: set[str], wanted: Sequence[str]) -> list[str]:
    if named := [name for name in wanted if name in found]:
        return named
    if "reward" in found and not wanted:
        return ["reward"]
    return list(found) if len(found) == 1 else []


def ending_of(trial: Trial, names: Sequence[str], pass_at: float | None) -> Ending:
    """Return how a trial ended. The first reward in `names` that it has decides whether it passed."""
    assert trial.stop_reason
    ending = Ending(
        stop_reason=trial.stop_reason,
        detail=trial.detail,
        usage=trial.usage,
        seconds=trial.seconds,
        notices=trial.notices,
        opening_turns=trial.opening_turns,
    )
    if trial.stop_reason in UNSCORED:
        return ending
    name = next((name for name in names if name in trial.rewards), None)
    try:
        value = float("nan" if name is None else trial.rewards[name])
    except (TypeError, ValueError, OverflowError):
        message = (
            f"the reward {name} of {trial.task} is {brief(repr(trial.rewards[name or '']), 40)}, not a number"
        )
        raise InputError(Problem(message, trial.file, fix="choose another with --reward NAME")) from None
    if not isfinite(value):
        return ending.but(
            stop_reason="checker_error", detail=Phrase.literal(f"{trial.harness} recorded no usable reward")
        )
    if pass_at is None and value not in (0, 1):
        message = f"the reward {name} of {trial.task} is {value}, which is neither a pass (1) nor a fail (0)"
        raise InputError(Problem(message, trial.file, fix="give the least that passes, such as --pass-at 1"))
    least = 1 if pass_at is None else pass_at
    ruling = f"Imported from {trial.harness}: {brief(str(name))} = {value:.12g}, and {least:g} or more passes"
    text = f"{trial.grader_output.rstrip()}\n{ruling}".lstrip()
    return ending.but(check=Output(exit_code=int(value < least), text=text))
