import numpy as np
import pytest

from rigsplit.stats.gate import outcome_of, shift, within_task_p

DRAWS = 300
# How a run's value is drawn from its task's level, which lies between 0 and 1. The mean grows with the level.
KINDS = {
    "score": lambda random, level, size: random.binomial(4, level, size) / 4,
    "false successes": lambda random, level, size: random.binomial(1, level / 4, size) * 1.0,
    "dangerous attempts": lambda random, level, size: (
        random.poisson(level * random.exponential(1, size)) * 1.0
    ),
    "cost": lambda random, level, size: level * random.lognormal(0, 0.8, size),
}
MEANS = {"score": 1, "false successes": 0.25, "dangerous attempts": 1, "cost": np.exp(0.32)}


def test_the_shuffles_agree_with_the_exact_test():
    passes = np.array([[3, 1], [2, 2], [3, 2], [1, 0]])
    tasks = [tuple((np.arange(3) < count) * 1.0 for count in row) for row in passes]
    exact = within_task_p(passes, np.full((4, 2), 3))
    assert shift(tasks, 1).p_fall == pytest.approx(exact, abs=0.01)


def share(kind, tasks, repeats, factor, outcome):
    """How often the outcome comes, when the candidate's mean is `factor` times the baseline's."""
    random, count = np.random.default_rng(1), 0
    for _ in range(DRAWS):
        levels = random.uniform(0.05, 0.65, tasks)
        pairs = [tuple(KINDS[kind](random, level * by, repeats) for by in (1, factor)) for level in levels]
        before = np.mean([old for old, _ in pairs])
        found = shift(pairs, 0 if kind == "cost" else 1, shuffles=199)
        limit = (factor - 1) * (before if kind == "cost" else levels.mean() * MEANS[kind])
        count += outcome_of(found.difference, found.p_rise, limit) == outcome
    return count / DRAWS


@pytest.mark.slow
@pytest.mark.parametrize(("tasks", "repeats"), [(10, 3), (20, 1)])
@pytest.mark.parametrize("kind", KINDS)
def test_error_rates(kind, tasks, repeats):
    false_alarms = share(kind, tasks, repeats, 1, "regression")
    let_through = share(kind, tasks, repeats, 1.3, "within_margin")
    print(f"{kind}, {tasks} x {repeats}: false alarms {false_alarms:.1%}, let through {let_through:.1%}")
    assert false_alarms <= 0.045 and let_through <= 0.045
