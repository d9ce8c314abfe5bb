import numpy as np
import pytest

from rigsplit.stats.attribution import attribute
from rigsplit.stats.estimates import paired


@pytest.mark.parametrize("tasks", range(1, 8))
def test_a_clean_sweep_shows_nothing_until_the_sign_test_would(tasks):
    difference, p = paired(np.ones(tasks))
    split = attribute(np.tile([[1.0, 1.0], [0.0, 0.0]], (tasks, 1, 1)), np.ones((tasks, 2, 2)))
    assert [difference.low > 0, p < 0.05, split.model.low > 0, split.verdict == "model"] == [tasks >= 6] * 4
