"""Did a number that each run has, such as its cost, rise on these very tasks?"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
from scipy.special import ndtri

from rigsplit.stats.estimates import ALPHA, Array, Estimate
from rigsplit.stats.gate import GateOutcome

Pair = tuple[Array, Array]  # one task's runs: the baseline's values, and the candidate's
SHUFFLES = 9999


@dataclass(frozen=True)
class Shift:
    difference: Estimate  # candidate minus baseline; the interval covers only the luck of the runs
    p_rise: float  # one-sided
    p_fall: float


def shift(tasks: Sequence[Pair], least_unit: float, shuffles: int = SHUFFLES) -> Shift:
    """Compare the sides task by task. One run could differ by `least_unit`, even if none was seen to."""
    # Costs and counts have long tails, so a run as large as the largest seen is always thought possible.
    unit = max(least_unit, *(float(side.max()) for task in tasks for side in task))
    observed = float(np.mean([new.mean() - old.mean() for old, new in tasks]))
    shuffled = _shuffled_differences(tasks, shuffles)
    tie = 1e-9 * unit
    # The observed deal counts as one of the shuffles, which keeps the test valid for any number of them.
    p_rise = (1 + int((shuffled >= observed - tie).sum())) / (1 + shuffles)
    p_fall = (1 + int((shuffled <= observed + tie).sum())) / (1 + shuffles)
    margin = _margin(tasks, unit)
    return Shift(Estimate(observed, observed - margin, observed + margin), p_rise, p_fall)


def outcome_of(harm: Estimate, p: float, tolerated: float) -> GateOutcome:
    """Decide as for the pass rate. `harm` is the change, with the sign that makes a worse one positive."""
    if p <= ALPHA / 2 and harm.value > tolerated + 1e-12:
        return "regression"
    return "within_margin" if harm.high <= tolerated else "inconclusive"


def _shuffled_differences(tasks: Sequence[Pair], shuffles: int) -> Array:
    """Deal each task's runs out to the two sides at random. The seed is fixed, so a gate never flickers."""
    random, total = np.random.default_rng(0), np.zeros(shuffles)
    for old, new in tasks:
        runs = np.sort(np.concatenate([old, new]))
        if runs[0] != runs[-1]:
            deals = random.permuted(np.tile(runs, (shuffles, 1)), axis=1)
            total += deals[:, len(old) :].mean(axis=1) - deals[:, : len(old)].mean(axis=1)
    return total / len(tasks)


def _margin(tasks: Sequence[Pair], unit: float) -> float:
    z, noise = float(ndtri(1 - ALPHA / 2)), 0.0
    for old, new in tasks:
        if min(len(old), len(new)) > 1:
            noise += old.var(ddof=1) / len(old) + new.var(ddof=1) / len(new)
        else:  # without repeats, all of a task's change may be luck
            noise += (new.mean() - old.mean()) ** 2
    fewest = min(len(side) for task in tasks for side in task)
    # z² runs that might have differed are added, so that runs which all agree do not give certainty.
    return z * sqrt(noise + (z * unit / fewest) ** 2) / len(tasks)
