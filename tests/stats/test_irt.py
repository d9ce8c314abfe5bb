from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from benchmarks.adapt import held_out, load, random_error, trial
from rigsplit.stats.irt import AdaptiveTest, banks, calibrate

SWE = Path(__file__).parents[3] / "shared/data/outcomes/swe_wide.csv.gz"


def population(systems, tasks, seed=0):
    dice = np.random.default_rng(seed)
    b = dice.normal(0, 2, tasks)
    return b, (dice.random((systems, tasks)) < expit(dice.normal(0, 1.5, (systems, 1)) - b)).astype(float)


def unlabelled(tasks):
    return np.full(tasks, np.nan)


def test_calibration_recovers_difficulties_from_a_table_with_holes():
    b, outcomes = population(80, 60)
    outcomes[np.random.default_rng(1).random(outcomes.shape) < 0.3] = np.nan
    assert np.corrcoef(calibrate(outcomes)[1], b)[0, 1] > 0.93


def test_slopes_are_fitted_only_from_twenty_systems():
    outcomes = population(20, 30)[1]
    assert (calibrate(outcomes[:19])[0] == 1).all()
    assert calibrate(outcomes)[0].std() > 0.1


def test_adaptive_tasks_beat_random_ones_and_the_intervals_cover():
    outcomes = population(100, 150)[1]
    calibrated = banks(outcomes[:40], unlabelled(150))
    error, coverage, _ = np.mean([trial(calibrated, row, 15, 0) for row in outcomes[40:]], axis=0)
    assert 100 * error < 0.75 * random_error(outcomes[40:], 15)
    assert coverage >= 0.9


def test_tasks_with_a_history_do_not_speak_for_new_ones():
    history = population(25, 60)[1]
    history[:, 30:] = np.nan
    error, covered, _ = trial(banks(history, unlabelled(60)), np.repeat([1.0, 0.0], 30), 20, 0)
    assert covered and error < 0.05


@pytest.mark.parametrize(("able", "start"), [(5, [1, 2, 3, 4]), (0, [1, 1, 1, 2])])
def test_with_no_history_it_climbs(able, start):
    levels = np.tile(np.arange(5.0, 0, -1), 8)
    test, taken = AdaptiveTest(banks(np.empty((0, 40)), levels)), []
    for _ in range(4):
        task = test.next_task()
        taken.append(levels[task])
        test.record(task, float(levels[task] <= able))
    assert taken == start


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.sampled_from([0, 0.5, 1, None]), min_size=1, max_size=8), st.integers(0, 3))
def test_each_task_comes_once_and_the_interval_stays_possible(rates, systems):
    test = AdaptiveTest(banks(population(systems, len(rates))[1], unlabelled(len(rates))))
    taken = []
    while (task := test.next_task()) is not None:
        taken.append(task)
        test.record(task, rates[task])
        seen, score = [rates[one] for one in taken if rates[one] is not None], test.score()
        least, most = sum(seen) / len(rates), 1 - (len(seen) - sum(seen)) / len(rates)
        assert least - 1e-9 <= score.low <= score.value <= score.high <= most + 1e-9
    assert sorted(taken) == list(range(len(rates)))
    assert (score.low < score.high) == (None in rates)


@pytest.mark.slow
@pytest.mark.skipif(not SWE.exists(), reason="the public outcomes are not beside this checkout")
def test_thirty_tasks_predict_swe_bench_for_held_out_families():
    folds, outcomes = load(SWE)
    error, coverage, _ = held_out(folds, outcomes)
    assert error <= 2.7 and coverage >= 90
    assert random_error(outcomes, 30) == pytest.approx(6.4, abs=0.05)
