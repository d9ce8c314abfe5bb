import numpy as np
import pytest
from scipy.stats import binom

from rigsplit.stats.attribution import attribute
from rigsplit.stats.best import p_values, paired_gaps
from rigsplit.stats.estimates import paired


@pytest.mark.parametrize("tasks", range(1, 8))
def test_a_clean_sweep_shows_nothing_until_the_sign_test_would(tasks):
    difference, p = paired(np.ones(tasks))
    split = attribute(np.tile([[1.0, 1.0], [0.0, 0.0]], (tasks, 1, 1)), np.ones((tasks, 2, 2)))
    assert [difference.low > 0, p < 0.05, split.model.low > 0, split.verdict == "model"] == [tasks >= 6] * 4


@pytest.mark.parametrize("tasks", range(6, 16))
def test_the_paired_difference_keeps_its_word_where_every_task_flips(tasks):
    differences = [np.array([1.0] * wins + [-1.0] * (tasks - wins)) for wins in range(tasks + 1)]
    found = list(map(paired, differences))

    def chance(rate, holds):
        return sum(binom.pmf(wins, tasks, rate) for wins, one in enumerate(found) if holds(*one))

    assert chance(0.5, lambda _, p: p < 0.05) <= 0.05
    for rate in np.linspace(0.5, 0.99, 50):
        assert chance(rate, lambda one, _, true=2 * rate - 1: one.low <= true <= one.high) >= 0.89
    shares = (np.array([one > 0, one < 0], float).T for one in differences)
    assert [p_values(paired_gaps(one))[0, 1] for one in shares] == pytest.approx([p for _, p in found])
