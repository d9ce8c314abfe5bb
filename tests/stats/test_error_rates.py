"""Seeded simulations with a known truth. `pytest -s -m ""` on this file prints the rates."""

from math import sqrt

import numpy as np
import pytest
from scipy.special import expit

from rigsplit.stats.attribution import attribute
from rigsplit.stats.estimates import paired, pass_rate
from rigsplit.stats.gate import decide
from rigsplit.stats.planning import pair_variance, tasks_needed

DRAWS = 600
SIZES = [
    (10, 1),
    (30, 3),
    *(pytest.param(*size, marks=pytest.mark.slow) for size in [(10, 3), (30, 1), (100, 1), (100, 3)]),
]
sizes = pytest.mark.parametrize(("tasks", "repeats"), SIZES)


class Population:
    """Tasks of varied difficulty, each of which suits some cells more than others."""

    def __init__(self, abilities):
        self.random = np.random.default_rng(0)
        shape = np.shape(abilities)
        difficulty = self.random.normal(0, 1.5, (100_000, *[1] * len(shape)))
        self.chances = expit(np.array(abilities) - difficulty + self.random.normal(0, 0.7, (100_000, *shape)))
        self.rates = self.chances.mean(axis=0)

    def draws(self, tasks, repeats):
        for _ in range(DRAWS):
            passes = self.random.binomial(repeats, self.chances[self.random.integers(100_000, size=tasks)])
            yield passes * 1.0, np.full(passes.shape, float(repeats))


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


def swap_effect(rates):
    return sqrt(2 * rates.var(ddof=1))


def share(name, hits):
    print(f"\n{name}: {np.mean(hits):.1%}", end="")
    return np.mean(hits)


@sizes
@pytest.mark.parametrize("abilities", [[-4, -3], [0, 0], [2, 0.5]])
def test_rates_and_differences_cover_the_truth(tasks, repeats, abilities):
    population = Population(abilities)
    means = [passes / runs for passes, runs in population.draws(tasks, repeats)]
    first, second = population.rates
    assert share("rate covered", [covers(pass_rate(x[:, 0]), first) for x in means]) >= 0.9
    assert (
        share("difference covered", [covers(paired(x[:, 0] - x[:, 1])[0], first - second) for x in means])
        >= 0.9
    )


@sizes
@pytest.mark.parametrize("levels", [([0] * 8, [0, 0]), ([-0.7, 0.7],) * 2, ([-1, 0, 1],) * 2])
def test_a_true_tie_seldom_gets_a_verdict(tasks, repeats, levels):
    population = Population(np.add.outer(*levels))
    splits = [attribute(*draw) for draw in population.draws(tasks, repeats)]
    assert share("false verdict", [split.verdict != "cannot_tell" for split in splits]) <= 0.07
    if any(levels[0]):
        truth = swap_effect(population.rates.mean(axis=1))
        assert share("effect covered", [covers(split.model, truth) for split in splits]) >= 0.9


def test_a_large_effect_gets_the_right_verdict():
    population = Population(np.add.outer([-1.2, 1.2], [0, 0.3]))
    splits = [attribute(*draw) for draw in population.draws(30, 3)]
    assert share("right verdict", [split.verdict == "model" for split in splits]) >= 0.9


@pytest.mark.parametrize("repeats", [1, 3])
def test_the_advised_number_of_tasks_finds_the_gap(repeats):
    population = Population([0.5, -0.5])
    variance = pair_variance(*next(population.draws(5000, repeats)))
    tasks = tasks_needed(population.rates[0] - population.rates[1], variance, repeats)
    found = [paired((passes / runs) @ [1, -1])[1] < 0.05 for passes, runs in population.draws(tasks, repeats)]
    assert 0.72 <= share("pair power", found) <= 0.88


@pytest.mark.parametrize("repeats", [1, 3])
def test_the_advised_number_of_tasks_gives_a_verdict(repeats):
    population = Population(np.add.outer([-0.8, 0.8], [-0.4, 0.4]))
    gap = swap_effect(population.rates.mean(axis=1)) - swap_effect(population.rates.mean(axis=0))
    tasks = tasks_needed(gap, attribute(*next(population.draws(5000, repeats))).variance, repeats)
    verdicts = [attribute(*draw).verdict for draw in population.draws(tasks, repeats)]
    assert 0.7 <= share("verdict power", [verdict == "model" for verdict in verdicts]) <= 0.9


@pytest.mark.parametrize(
    ("tasks", "repeats"), [(15, 3), (40, 1), pytest.param(50, 5, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(("low", "high"), [(0.5, 0.5), (0.1, 0.9), (0.98, 1)])
@pytest.mark.parametrize("drop", [0, 0.1])
def test_the_gate_seldom_errs_either_way(tasks, repeats, low, high, drop):
    random, chances = np.random.default_rng(0), np.linspace(low, high, tasks)[:, None] - [0, drop]
    runs = np.full(chances.shape, float(repeats))
    outcomes = [
        decide(random.binomial(repeats, chances) * 1.0, runs, drop).outcome for _ in range(DRAWS // 2)
    ]
    name, wrong = ("missed drop", "within_margin") if drop else ("false alarm", "regression")
    assert share(name, [outcome == wrong for outcome in outcomes]) <= 0.05
