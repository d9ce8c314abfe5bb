from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom, fisher_exact

from rigsplit.stats.confirmation import passes_more

groups = st.integers(0, 30).flatmap(lambda runs: st.tuples(st.integers(0, runs), st.just(runs)))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(groups, groups)
def test_it_agrees_with_scipy(one, other):
    table = [[one[0], one[1] - one[0]], [other[0], other[1] - other[0]]]
    assert passes_more(*one, *other) == pytest.approx(fisher_exact(table, alternative="greater").pvalue)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.8])
def test_equal_groups_differ_at_most_one_time_in_twenty(rate):
    chances = binom.pmf(range(9), 8, rate)
    alarms = [
        chances[a] * chances[b] for a, b in product(range(9), repeat=2) if passes_more(a, 8, b, 8) <= 0.05
    ]
    assert 0 < sum(alarms) <= 0.05
