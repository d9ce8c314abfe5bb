"""The decision goes no further than the runs."""

import pytest

from rigsplit.analysis.summary import summarize
from rigsplit.analysis.types import Answer
from rigsplit.core.experiment import Scaffold
from rigsplit.core.phrase import Phrase
from tests.support.results import passing, results, score


def decision(cells, **settings):
    return summarize(results(cells, **settings)).decision


@pytest.mark.parametrize(
    ("cells", "answer", "chosen"),
    [
        ({"a/x": passing(10), "b/x": passing(35)}, Answer.USE_MODEL, "b/x"),
        ({"a/x": passing(35), "a/y": passing(10)}, Answer.USE_SCAFFOLD, "a/x"),
        ({"a/x": passing(35), "b/y": passing(10)}, Answer.USE_BOTH, "a/x"),
        ({"a/x": passing(21), "b/x": passing(20)}, Answer.UNPROVEN_LEAD, "a/x"),
        ({"a/x": passing(35), "b/x": passing(34), "a/y": passing(5)}, Answer.SCAFFOLD_SETTLED, "a/x"),
        ({"a/x": passing(35), "a/y": passing(34), "b/x": passing(5)}, Answer.MODEL_SETTLED, "a/x"),
        ({"a/x": passing(21), "b/x": passing(20, 0.001)}, Answer.BEST_OR_CHEAPER, "a/x"),
        ({"a/x": passing(20), "b/x": passing(20, 0.001)}, Answer.TIE_BEST_IS_CHEAPER, "b/x"),
        ({"a/x": passing(20), "b/x": passing(20)}, Answer.TIE, "a/x"),
        ({"a/x": passing(30)}, Answer.ONLY_SYSTEM, "a/x"),
        ({"a/x": passing(0)}, Answer.ONLY_SYSTEM_FAILED, "a/x"),
        ({"a/x": passing(0), "b/x": passing(0)}, Answer.ALL_FAILED, "a/x"),
        ({"a/x": "1 1 1", "b/x": "0 0 0"}, Answer.TOO_FEW_TASKS, "a/x"),
        ({"a/x": "1 - " * 8, "b/x": "- 0 " * 8}, Answer.NO_SHARED_TASK, "a/x"),
        (
            {"a/x": "1 " * 8 + "1 0 0 0 " * 2, "b/x": "- " * 8 + "1 1 0 0 " * 2},
            Answer.BEHIND_ON_SHARED_TASKS,
            "a/x",
        ),
        ({"a/x": "1 0 " * 8, "b/x": "1 " + "- " * 15}, Answer.TOO_FEW_SCORED, "a/x"),
        ({"a/x": "e e", "b/x": "e -"}, Answer.NO_SCORE, "None"),
    ],
)
def test_the_answer(cells, answer, chosen):
    found = decision(cells)
    assert (found.answer, str(found.chosen)) == (answer, chosen)


def test_the_rival_that_blocks_the_choice_is_the_one_that_is_weighed():
    found = decision({"a/x": "1 - " * 8, "b/x": "1 - " * 7 + "0 -", "c/x": "- 0 " * 8})
    assert (found.answer, found.other.model) == (Answer.NO_SHARED_TASK, "c")


def test_an_unknown_cost_is_never_the_cheaper_one():
    found = decision({"a/x": passing(21), "b/x": passing(20, None)})
    assert found.answer is Answer.UNPROVEN_LEAD
    assert found.cost[1:] == (Phrase("cost_unknown_for", names=("b",)),)


@pytest.mark.parametrize(
    ("on", "off", "answer", "modules"),
    [
        (35, 10, Answer.KEEP_MODULES_ON, ["parsing"]),
        (10, 35, Answer.SWITCH_MODULE_OFF, ["parsing"]),
        (20, 21, Answer.KEEP_SCAFFOLD, []),
    ],
)
def test_an_ablation_is_answered_by_module(on, off, answer, modules):
    scaffolds = [Scaffold(name="full", modules={"parsing": {}}), Scaffold(name="less", modules={})]
    found = decision({"m/full": passing(on), "m/less": passing(off)}, scaffolds=scaffolds, ablation_of="full")
    assert (found.answer, [one.module for one in found.modules]) == (answer, modules)


@pytest.mark.parametrize(
    ("runs", "settings", "step", "command"),
    [
        ("1 -", {}, "next_run_again", ""),
        ("1 -", {"max_cost_usd": 2}, "next_raise_budget", ""),
        ("1 e", {}, "next_fix_and_run", ""),
        ([[score(False, suspect_check="jq: not found")]], {}, "next_read_check", "rigsplit show run0"),
        ("0 0", {}, "next_check_tasks", "rigsplit show run0"),
        ("1 0", {}, "next_find_fix", "rigsplit why run1"),
        ("1 1", {}, "next_read_runs", "rigsplit view --experiment trial@1"),
    ],
)
def test_the_next_step(runs, settings, step, command):
    found = decision({"a/x": runs}, **settings)
    assert (found.next_step.id, found.command) == (step, command)
