"""Pass rates and paired differences."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, betaincinv, stdtr, stdtrit

Array = NDArray[np.float64]
ALPHA = 0.05
FEWEST_TASKS = 6  # with fewer, even a clean sweep comes by chance over 5% of the time


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def __neg__(self) -> "Estimate":
        return Estimate(-self.value, -self.high, -self.low)


def t_quantile(tasks: int, level: float = 1 - ALPHA / 2) -> float:
    return float(stdtrit(tasks - 1, level))


def pass_rate(means: Array) -> Estimate:
    """Estimate from each task's share of passes. The Beta interval adds half a task at 0 and half at 1."""
    n, rate = len(means), float(means.mean())
    if rate in (0, 1):
        margin = 1 - (ALPHA / 2) ** (1 / n)
        return Estimate(rate, max(0.0, rate - margin), min(1.0, rate + margin))
    mean = (means.sum() + 0.5) / (n + 1)
    variance = ((means @ means + 0.5) / (n + 1) - mean**2) / (n + 2)
    size = mean * (1 - mean) / variance - 1
    low, high = betaincinv(mean * size, (1 - mean) * size, [ALPHA / 2, 1 - ALPHA / 2])
    return Estimate(rate, min(rate, float(low)), max(rate, float(high)))


def pass_hat_k(passes: Array, repeats: Array) -> list[float]:
    """Return the chance that k tries of a task all pass, for k from 1 to the fewest repeats."""
    drawn = np.arange(repeats.min())
    chances = np.maximum(0, passes[:, None] - drawn) / (repeats[:, None] - drawn)
    return [float(chance) for chance in chances.cumprod(axis=1).mean(axis=0)]


def pass_at_k(passes: Array, repeats: Array) -> list[float]:
    """Return the chance that at least one of k tries passes."""
    return [1 - all_fail for all_fail in pass_hat_k(repeats - passes, repeats)]


def paired(differences: Array, limit: float = 1) -> tuple[Estimate, float]:
    """Return the mean of per-task differences, which lie within ±limit, and its two-sided p-value."""
    n, mean = len(differences), float(differences.mean())
    if n < 2:
        return Estimate(mean, -limit, limit), 1.0
    # The 1 allows for a flipping task that was not drawn, so that ties never give a zero-width interval.
    error = sqrt((((differences - mean) ** 2).sum() + 1) / (n * (n - 1)))
    margin = t_quantile(n) * error
    p = 2 * float(stdtr(n - 1, -abs(mean) / error))
    low, high = max(-limit, mean - margin), min(limit, mean + margin)
    if limit == 1:
        # This share of all tasks can go undrawn, and might go as far the other way as the drawn ones go this way.
        reversed_mean = mean * (1 - 2 * (1 - (ALPHA / 2) ** (1 / n)))
        low, high = min(low, reversed_mean), max(high, reversed_mean)
    if limit == 1 and (abs(differences) == 1).all():
        p = max(p, float(sign_test(np.array(n), np.array(mean))))
    if n < FEWEST_TASKS:
        p = max(p, 2.0 ** (1 - n))
    return (Estimate(mean, low, high) if p < ALPHA else Estimate(mean, min(low, 0.0), max(high, 0.0))), p


def sign_test(tasks: Array, mean: Array) -> Array:
    """Return the exact two-sided p where every task flips. The t test is too bold there."""
    fewer = np.rint(tasks * (1 - abs(mean)) / 2)
    return np.asarray(np.minimum(1, 2 * bdtr(fewer, tasks.astype(int), 0.5)))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust a family of p-values, so that the chance of any false finding among them stays at ALPHA."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted
