"""Did the candidate get worse on these very tasks? Counts are tasks × (baseline, candidate)."""

from dataclasses import dataclass
from math import comb, sqrt
from typing import Literal

import numpy as np
from scipy.special import ndtri

from rigsplit.stats.estimates import ALPHA, Array, Estimate, paired

GateOutcome = Literal["regression", "within_margin", "inconclusive"]


@dataclass(frozen=True)
class Decision:
    outcome: GateOutcome
    difference: Estimate  # candidate minus baseline, for tasks like these
    p: float  # two-sided, across tasks
    p_within: float  # one-sided, within tasks
    largest_drop: float  # the largest that is not ruled out


def decide(passes: Array, repeats: Array, max_drop: float) -> Decision:
    means = passes / repeats
    difference, p = paired(means[:, 1] - means[:, 0])
    p_within = within_task_p(passes, repeats)
    # The paired interval's low end would not do: near 100% it lets 8% of real drops through.
    largest_drop = min(1.0, _within_task_margin(means, repeats) - difference.value)
    # Each of the two tests may raise a false alarm ALPHA / 2 of the time.
    beyond_chance = difference.high < 0 or p_within <= ALPHA / 2
    outcome: GateOutcome = "inconclusive"
    if beyond_chance and -difference.value > max_drop + 1e-12:
        outcome = "regression"
    elif largest_drop <= max_drop:
        outcome = "within_margin"
    return Decision(outcome, difference, p, p_within, max(0.0, largest_drop))


def within_task_p(passes: Array, repeats: Array) -> float:
    """Return the exact chance of so few passes for the candidate, if each task's runs were shuffled."""
    chances = np.ones(1)
    for total, (old, new) in zip(passes.sum(axis=1).astype(int), repeats.astype(int), strict=True):
        ways = [comb(new, k) * comb(old, total - k) for k in range(min(new, total) + 1)]
        deals = sum(ways)
        chances = np.convolve(chances, [way / deals for way in ways])
    return min(1.0, float(chances[: int(passes[:, 1].sum()) + 1].sum()))


def _within_task_margin(means: Array, repeats: Array) -> float:
    """Return how far the difference may be off through the luck of the runs alone."""
    z = float(ndtri(1 - ALPHA / 2))
    noise = (means * (1 - means) / np.maximum(1, repeats - 1)).sum(axis=1)
    # Without repeats, all of a task's change may be luck.
    noise = np.where(repeats.min(axis=1) > 1, noise, (means[:, 1] - means[:, 0]) ** 2)
    # z² runs that might have flipped are added, so that runs which all agree do not give certainty.
    return z * sqrt(noise.sum() + (z / repeats.min()) ** 2) / len(means)
