"""The decision with which every format opens."""

import json

import pytest

from rigsplit.analysis.summary import summarize
from rigsplit.core.experiment import Scaffold
from rigsplit.core.messages import Usage
from rigsplit.report import render
from rigsplit.report.text import terminal
from tests.support.results import results, rigsplit, score


def passing(count, cost=0.002, tasks=40, start=0):
    """Return one run for each task, of which `count` pass, from the task `start` on."""
    usage = Usage(input=900, output=100, cost_usd=cost)
    return [[score(start <= task < start + count, usage=usage)] for task in range(tasks)]


def decision(cells, **settings):
    return summarize(results(cells, **settings)).decision


DEAR_AND_CHEAP = {
    "strong/full": passing(34, 0.032),
    "weak/full": passing(32, 0.0032, start=4),
    "strong/bare": passing(14, 0.02),
    "weak/bare": passing(8, 0.002),
}


@pytest.mark.parametrize(
    ("cells", "answer"),
    [
        ({"a/x": passing(10), "b/x": passing(35)}, "Use the model `b`."),
        ({"a/x": passing(35), "a/y": passing(10)}, "Use the scaffold `x`."),
        ({"a/x": passing(35), "b/y": passing(10)}, "Use the model `a` with the scaffold `x`."),
        (
            {"a/x": passing(21), "b/x": passing(20)},
            "Use `a` for now: it did best, but its lead is not proven.",
        ),
        (
            {"a/x": passing(20), "b/x": passing(20, 0.001)},
            "Use `b` for now: it ties with `a`, and costs less.",
        ),
        ({"a/x": passing(20), "b/x": passing(20)}, "Use `a` or `b` for now: they tie"),
        ({"a/x": passing(30)}, "`a/x` passes 75% of the time. It is the only system here"),
        ({"a/x": passing(0), "b/x": passing(0)}, "No system can be recommended: every scored run failed."),
        ({"a/x": "1 1 1", "b/x": "0 0 0"}, "No choice yet: it takes 6 tasks"),
        ({"a/x": "1 - " * 8, "b/x": "- 0 " * 8}, "No choice yet: `a` and `b` have no scored task in common."),
        (
            {"a/x": "1 " * 8 + "1 0 0 0 " * 2, "b/x": "- " * 8 + "1 1 0 0 " * 2},
            "No choice yet: `a` has the highest",
        ),
        ({"a/x": "1 0 " * 8, "b/x": "1 " + "- " * 15}, "No choice yet: too few systems have a score"),
        ({"a/x": "e e", "b/x": "e -"}, "No run has a score"),
    ],
)
def test_the_answer_goes_no_further_than_the_runs(cells, answer):
    assert decision(cells).answer.startswith(answer)


def test_a_cheaper_system_that_is_not_shown_to_be_worse_comes_with_its_largest_loss():
    report = json.loads(render(results(DEAR_AND_CHEAP), "json"))["recommendation"]
    assert report["best"] == {"model": "strong", "scaffold": "full"}
    cheaper = report["cheaper"][0]
    assert (cheaper["model"], cheaper["scaffold"], cheaper["cost_ratio"]) == ("weak", "full", 0.1)
    assert 0.05 + 0.13 < cheaper["largest_loss"] < 0.05 + 1.5 * 0.135  # The plain margin is 0.133.
    for words in (
        "Use the scaffold `full`: with `strong` for the highest pass rate seen, or with `weak` to pay 90% less.",
        "`strong/full` passes 85% at $0.0320 a run. `weak/full` passes 80% at $0.0032 a run.",
        f"`weak/full` could be up to {cheaper['largest_loss'] * 100:.0f} points worse.",
    ):
        assert words in report["text"]


def test_a_cheaper_system_that_is_clearly_worse_is_not_offered():
    found = decision({"a/x": passing(35, 0.01), "b/x": passing(10, 0.001)})
    assert found.answer == "Use the model `a`."
    assert "`b` costs 90% less, but is clearly worse: by 62 points here" in found.cost


def test_an_unknown_cost_is_never_the_cheaper_one():
    report = summarize(results({"a/x": passing(21), "b/x": passing(20, None)}))
    assert report.recommendation.cheaper == []
    assert "The cost is unknown for `b`." in report.decision.cost
    assert "No other system costs less" not in report.decision.cost


def test_a_lead_that_is_clear_between_two_may_be_luck_among_many():
    leaders = {"best/x": passing(28), "m0/x": passing(21)}
    assert decision(leaders).answer == "Use the model `best`."
    found = decision(leaders | {f"m{n}/x": passing(21) for n in range(1, 12)})
    assert "its lead is not proven" in found.answer
    assert "among 13 a lead of this size could be luck" in found.how_sure


def test_one_lucky_run_does_not_make_a_system_the_best():
    report = summarize(results({"lucky/x": "1" + " -" * 39, "a/x": passing(30), "b/x": passing(10)}))
    assert report.decision.answer == "Use the model `a`."
    assert "Left out, with a score on too few tasks: `lucky`." in report.decision.how_sure


def test_one_cell_has_no_recommendation():
    assert json.loads(render(results({"a/x": "1 0"}), "json"))["recommendation"] is None


@pytest.mark.parametrize(
    ("on", "off", "answer"),
    [
        (35, 10, "Keep `parsing` switched on."),
        (10, 35, "Switch `parsing` off"),
        (20, 21, "Keep `full` as it is"),
    ],
)
def test_an_ablation_is_answered_by_module(on, off, answer):
    scaffolds = [Scaffold(name="full", modules={"parsing": {}}), Scaffold(name="less", modules={})]
    found = decision({"m/full": passing(on), "m/less": passing(off)}, scaffolds=scaffolds, ablation_of="full")
    assert found.answer.startswith(answer)


def test_every_format_opens_with_the_same_rows_and_none_says_as_good():
    found = results(DEAR_AND_CHEAP)
    for text in (terminal.first_screen(summarize(found)), render(found, "md"), render(found, "html")):
        labels = [
            "Use the scaffold",
            "How sure",
            "Cost",
            "Fails most",
            "rigsplit why run",
            "Model or scaffold",
        ]
        opening = text[text.index(labels[0]) :]
        places = [opening.index(label) for label in [*labels, "The scaffold is the prompts"]]
        assert places == sorted(places)
        assert "as good" not in opening


def test_analyze_prints_the_decision_when_the_report_goes_to_a_file(tmp_path):
    rows = "".join(f"t{n},a,1\nt{n},b,0\n" for n in range(12))
    (tmp_path / "table.csv").write_text("task,model,passed\n" + rows)
    status, output, errors = rigsplit("analyze", tmp_path / "table.csv", "--output", tmp_path / "report.md")
    assert status == 0
    assert "Use the model `a`." in output + errors
