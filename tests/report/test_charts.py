"""What the charts and tables hold. test_charts_browser.py tests how they are laid out."""

import random

import pytest

from rigsplit.report import render
from rigsplit.report.html.figures import Axis, distinct
from rigsplit.report.html.tables import Entry, pieces
from rigsplit.report.wording.blocks import Table
from rigsplit.stats.estimates import Estimate
from tests.support.charts import charts
from tests.support.results import results


def passing(count, tasks=20):
    return "1 " * count + "0 " * (tasks - count)


def drawn(cells):
    return charts(render(results(cells), "html"))


def test_charts_of_many_cells_put_the_leaders_first_and_say_what_they_cut():
    found = drawn({f"m{n}/x": passing(n) for n in range(14)})
    ranking, pairs = found["Pass rate, highest first"], found["Changing the model, for each scaffold"]
    assert ranking.labels == [f"m{n}" for n in range(13, 1, -1)]
    assert ranking.values[0].startswith("65% (")
    assert "The best 12 of 14 systems" in ranking.note
    assert pairs.labels[:2] == ["m13 minus m12", "m13 minus m11"]
    assert "8 of 91 comparisons" in pairs.note


@pytest.mark.parametrize("order", [("m1", "m2"), ("m2", "m1")])
def test_a_lead_is_positive_whichever_cell_is_listed_first(order):
    passes = {"m1": 16, "m2": 4}
    chart = drawn({f"{model}/x": passing(passes[model]) for model in order})
    pair = chart["Changing the model, for each scaffold"]
    assert pair.labels == ["m1 minus m2"]
    assert pair.values[0].startswith("+60 (+")


def test_the_factor_that_matters_more_is_drawn_as_ahead():
    chart = drawn({"a/x": passing(2), "a/y": passing(18), "b/x": passing(2), "b/y": passing(18)})
    moves = chart["What moves the pass rate"]
    assert moves.values[moves.labels.index("Scaffold minus model")].startswith("+")


def test_cells_that_share_no_model_or_scaffold_are_ranked_and_not_tiled():
    found = drawn({"a/x": "0 1", "b/y": "1 1", "c/z": "e e"})
    assert found["Pass rate, highest first"].labels == ["b / y", "a / x"]
    assert "Pass rate by model and scaffold" not in found


def test_names_that_look_alike_get_different_labels():
    names = ["a b", "a  b", "a b (2)", "a\u200b b", "\uff41 b", "c"]
    assert distinct(names) == ["a b", "a  b (2)", "a b (2) (2)", "a\u200b b (3)", "\uff41 b (4)", "c"]


def test_an_axis_holds_zero_and_every_interval_with_few_ticks():
    chance = random.Random(17)
    for _ in range(500):
        size = chance.choice([0, 0.001, 0.05, 0.3, 1])
        low, value, high = sorted(chance.uniform(-size, size) for _ in range(3))
        axis = Axis.around([Estimate(value, low, high)], "")
        assert 0 in axis.ticks
        assert 2 <= len(axis.ticks) <= 6
        assert axis.ticks[0] <= 100 * low <= 100 * high <= axis.ticks[-1]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("9% (2 to 30)", 9),
        ("-16 (-23 to -9)", -16),
        ("+1,200 (+3 to +9)", 1200),
        ("$0.12 + unpriced calls", 0.12),
        ("<0.001", 0.001),
        ("3/4 (1 unscored)", 0.75),
        ("0/0", None),
        ("n/a", None),
        ("20240402_rag", None),
    ],
)
def test_a_cell_is_sorted_by_its_number(text, value):
    assert Entry(text).value == value


@pytest.mark.parametrize("width", [1, 2, 9, 10, 30])
def test_a_wide_table_is_split_and_keeps_every_column(width):
    header = [f"c{n}" for n in range(width)]
    headers = [[one.text for one in rows[0]] for rows in pieces(Table(header, [range(width)]))]
    assert all(names[0] == "c0" and len(names) <= 9 for names in headers)
    assert [name for names in headers for name in names[1:]] == header[1:]
