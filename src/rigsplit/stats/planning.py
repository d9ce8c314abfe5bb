"""How many tasks and repeats it takes to find a gap, with 80% power."""

from bisect import bisect_left
from dataclasses import dataclass
from math import sqrt

from rigsplit.stats.estimates import ALPHA, Array, t_quantile

POWER = 0.8
DEFAULT_GAP = 0.1


@dataclass(frozen=True)
class Variance:
    """The variance of one task's paired difference is `between + within / repeats`."""

    between: float
    within: float | None  # None without repeats: `between` then holds both parts

    def at(self, repeats: int) -> float:
        return self.between + (self.within or 0) / repeats


# The medians over the 24 pairs of scaffolds in public Terminal-Bench 2.0 results.
TERMINAL_BENCH = Variance(between=0.042586, within=0.172285)


def repeat_noise(passes: Array, repeats: Array) -> float | None:
    """Return the variance of one run about its task's pass rate, or None unless most tasks were repeated."""
    repeated = repeats > 1
    if repeated.mean() <= 0.5:
        return None
    passes, repeats = passes[repeated], repeats[repeated]
    return float((passes * (repeats - passes) / (repeats * (repeats - 1))).mean())


def split_variance(total: float, within: float | None, repeats: float) -> Variance:
    return Variance(max(0.0, total - (within or 0) / repeats), within)


def pair_variance(passes: Array, repeats: Array) -> Variance | None:
    """Estimate the variance from two cells' counts, as tasks × 2. Return None for a single task."""
    if len(passes) < 2:
        return None
    means = passes / repeats
    a, b = (repeat_noise(passes[:, side], repeats[:, side]) for side in (0, 1))
    within = None if a is None or b is None else a + b
    return split_variance(float((means[:, 0] - means[:, 1]).var(ddof=1)), within, float(repeats.mean()))


def _detectable(tasks: int, variance: float, level: float = ALPHA / 2) -> float:
    margin = t_quantile(tasks, 1 - level) * sqrt((variance + 1 / (tasks - 1)) / tasks)
    return margin + t_quantile(tasks, POWER) * sqrt(variance / tasks)


def tasks_needed(gap: float, variance: Variance, repeats: int) -> int:
    # A pilot of ties shows no variance, yet a real gap of this size would bring at least this much.
    spread = max(variance.at(repeats), gap * (1 / repeats - gap))
    return bisect_left(range(10**9), True, lo=2, key=lambda tasks: _detectable(tasks, spread) <= gap)


def smallest_detectable_gap(tasks: int, repeats: int, level: float = ALPHA / 2) -> float:
    """Return a fraction, assuming Terminal-Bench's variances. 1 means that no gap is reliably found.

    `level` is that of a one-sided test.
    """
    return 1.0 if tasks < 2 else min(1.0, _detectable(tasks, TERMINAL_BENCH.at(repeats), level))
