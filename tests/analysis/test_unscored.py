"""Runs with no verdict count against any claim, and a stray one holds up no clear decision."""

import json
import random
from dataclasses import replace

import pytest

from rigsplit.analysis.gate import gate
from rigsplit.analysis.summary import summarize
from rigsplit.analysis.types import Answer
from rigsplit.core.experiment import Scaffold
from rigsplit.core.phrase import Phrase
from rigsplit.report import render
from rigsplit.stats.estimates import ALPHA
from tests.support.endpoint import Endpoint, say, script
from tests.support.project import sh
from tests.support.results import results, rigsplit, score

GOOD = "110 " * 30


@pytest.mark.parametrize(
    "flaky",
    [["1", "", ""] * 30, ["1"] * 30 + [""] * 60, ["1"] * 48 + [None] * 42],
    ids=["blank repeats", "blank tasks", "absent rows"],
)
def test_blanks_in_a_table_make_no_winner(tmp_path, flaky):
    rows = [(n // 3, "good", int(n % 3 < 2)) for n in range(90)]
    rows += [(n // 3, "flaky", passed) for n, passed in enumerate(flaky) if passed is not None]
    (tmp_path / "t.csv").write_text(
        "task,model,passed\n" + "".join("t{},{},{}\n".format(*row) for row in rows)
    )
    report = json.loads(rigsplit("analyze", tmp_path / "t.csv", "--format", "json")[1])
    assert (report["recommendation"] or {}).get("best") is None
    assert report["decision"]["answer"].startswith("No choice yet")
    assert "more than luck" not in report["decision"]["how_sure"]


def test_the_bounds_are_shown_and_no_pair_is_called_clear():
    found = results({"good/x": GOOD, "flaky/x": "1ee " * 30})
    report = summarize(found)
    [pair], flaky = report.comparisons, report.cells[1]
    assert (report.decision.answer, report.recommendation.best) == (Answer.ORDER_IS_OPEN, None)
    assert (pair.p, pair.difference.value) == (1, pytest.approx(1 / 3)) and pair.difference.low < -1 / 3
    assert flaky.pass_rate.low < 1 / 3 and "`flaky` passes 33% to 100%" in render(found, "md")


def test_a_system_with_no_score_at_all_could_still_be_first():
    report = summarize(results({"a/x": "1 " * 30 + "0", "b/x": "0 " * 31, "down/x": "e " * 31}))
    assert [str(cell) for cell in report.recommendation.could_overtake] == ["down/x"]


def test_no_effect_is_claimed_that_the_unscored_runs_could_remove():
    fair, flaky = "10 " * 40, "1e " * 40
    split = summarize(results({"a/x": fair, "a/y": fair, "b/x": flaky, "b/y": flaky})).attribution
    assert (split.verdict, split.model.low) == ("cannot_tell", 0) and split.model.value == pytest.approx(0.5)
    scaffolds = [Scaffold(name="full", modules={"parsing": {}}), Scaffold(name="less")]
    ablation = summarize(results({"m/full": flaky, "m/less": fair}, scaffolds=scaffolds, ablation_of="full"))
    assert (ablation.decision.answer, ablation.modules[0].p) == (Answer.KEEP_SCAFFOLD, 1)


def test_a_second_draw_supports_no_claim():
    cells = {"good/x": GOOD, "again/x": [[score(True), *[score(True, redrawn=True)] * 2]] * 30}
    report = summarize(results(cells))
    assert (report.recommendation.best, report.comparisons[0].p) == (None, 1)
    assert report.cells[1].bounds == pytest.approx((1 / 3, 1))
    assert report.warnings == (Phrase("warn_redrawn", runs=60),)
    sides = (without_ids(results({name: cells[name]})) for name in ("again/x", "good/x"))
    assert gate(*sides, max_drop=0.05).outcome == "inconclusive"


def test_an_end_that_the_agent_led_to_is_not_passed_and_names_the_setting():
    ended = score(False, stop_reason="resource_limit", detail="raise `memory`")
    found = results({"a/x": [[ended], "1", "0"]})
    assert summarize(found).cells[0].bounds == pytest.approx((1 / 3, 1 / 3))
    [warning] = json.loads(render(found, "json"))["warnings"]
    assert warning.endswith("no fault of the model: resource_limit (1). In run run0: raise `memory`")


def test_a_broken_task_is_left_out_for_all_systems_and_named():
    broken = [[score(None, stop_reason="checker_error", broken_task=True, detail="no jq")]]
    cells = {"a/x": ["1"] * 8 + broken * 8, "b/x": ["0"] * 8 + broken * 7 + ["1"]}
    report = summarize(results(cells))
    assert (report.decision.answer, report.planned, report.scored) == (Answer.USE_MODEL, 16, 16)
    assert [cell.bounds for cell in report.cells] == [(1, 1), (0, 0)]
    assert [(one.id, len(one.values["tasks"])) for one in report.warnings] == [("warn_broken_tasks", 8)]
    side, whole = (without_ids(results({"a/x": runs})) for runs in (cells["a/x"], "1 " * 16))
    assert (gate(side, side, 0.5).outcome, gate(whole, side, 0.5).needs_runs) == ("within_margin", True)
    only_broken = results({"a/x": broken, "a/y": broken, "b/x": broken, "b/y": broken})
    assert all("no jq" in render(only_broken, format) for format in ("md", "html", "json", "junit"))


def test_a_stray_error_holds_up_no_clear_decision():
    strong, weak = "111 " * 50 + "000 " * 9, "111 " * 30 + "000 " * 29
    cells = {"a/x": strong + "11e", "a/y": strong + "111", "b/x": weak + "00-", "b/y": weak + "eee"}
    assert summarize(results(cells)).attribution.verdict == "model"
    report = summarize(results({name: cells[name] for name in ("a/x", "b/x")}))
    assert (report.decision.answer, str(report.recommendation.best)) == (Answer.USE_MODEL, "a/x")


def test_errors_that_follow_failures_give_equal_systems_no_more_claims_than_chance():
    claims = {"winner": 0, "pair": 0, "regression": 0}
    for seed in range(100):
        dice = random.Random(seed)
        lost = dice.choice([0.1, 0.5, 1])

        def runs(lost, dice=dice):
            draws = ("1" if dice.random() < 0.5 else "e" if dice.random() < lost else "0" for _ in range(90))
            return ["".join(task) for task in zip(draws, draws, draws, strict=True)]

        cells = {"plain/x": runs(0), "flaky/x": runs(lost)}
        report = summarize(results(cells))
        claims["winner"] += report.decision.answer is Answer.USE_MODEL
        claims["pair"] += report.comparisons[0].p_holm < ALPHA
        sides = (without_ids(results({name: cells[name]})) for name in ("flaky/x", "plain/x"))
        claims["regression"] += gate(*sides, max_drop=0).outcome == "regression"
    assert max(claims.values()) <= 5, claims


def without_ids(found):
    return replace(found, runs=[replace(run, id=None) for run in found.runs])


def test_a_scaffold_that_sees_the_check_is_never_recommended_over_one_that_does_not(project):
    for number in range(6):
        project.task(f"job{number}", goal=f"Make done.txt, {number}.")
    scaffolds = [
        {"name": "early", "base": "full", "stop_when_solved": True},
        {"name": "plain", "base": "full"},
    ]
    with Endpoint(script(sh("touch done.txt"), sh("rm done.txt"), say("Done."))) as endpoint:
        report = summarize(project.run(endpoint, scaffolds=scaffolds))
    assert [cell.passed for cell in report.cells] == [6, 0]
    assert (report.decision.answer, report.recommendation) == (Answer.SEES_CHECK, None)
    assert report.comparisons[0].p == 1
    status, output, _ = rigsplit("compare", "--db", project.db, "#m/plain", "#m/early")
    assert (status, "stop_when_solved" in output) == (3, True)


def test_the_other_scaffolds_are_still_compared():
    scaffolds = [Scaffold(name="early", stop_when_solved=True), Scaffold(name="x"), Scaffold(name="y")]
    cells = {"m/early": "1 " * 30, "m/x": "1 " * 25 + "0 " * 5, "m/y": "0 " * 30}
    assert str(summarize(results(cells, scaffolds=scaffolds)).recommendation.best) == "m/x"
    all_see = [one.but(stop_when_solved=True) for one in scaffolds]
    assert str(summarize(results(cells, scaffolds=all_see)).recommendation.best) == "m/early"
