"""Diffs, the marked steps and the end state's differences; where runs part; whose tools an agent had."""

import re
from html import unescape

import pytest

from rigsplit.analysis.parting import parting
from rigsplit.analysis.summary import summarize
from rigsplit.core.changes import Change, FileChange
from rigsplit.core.experiment import Scaffold
from rigsplit.core.messages import ToolSpec
from rigsplit.core.phrase import Phrase
from rigsplit.core.score import Diagnosis
from rigsplit.core.task import Task
from rigsplit.core.trace import Trace, UserTurn
from rigsplit.store import Store
from tests.support.results import results, rigsplit, score
from tests.support.traces import steps, store


def edited(run):
    first, second, last = steps([("look", "ok"), ("edit", "ok")])
    files = (
        FileChange(
            path="<i>账单.txt", kind="modified", diff="@@ -1 +1 @@\n-<i>old\n+<i>new\x1b[2J\n", cut=True
        ),
        FileChange(kind="omitted", count=7),
    )
    differences = (
        Change(path=("DB", "<i>A7", "cents"), kind="modified", before=1500, after=15),
        Change(path=("DB", "B2"), kind="removed", before="<i>kept"),
        Change(kind="omitted", after=3),
    )
    return [first, second.but(file_changes=files), last], {"state_differences": differences}


def test_a_run_shows_its_diffs_and_both_values_as_text(tmp_path):
    db, values = tmp_path / "eval.db", {"wrong_value": "<i>euros", "right_value": "<i>cents"}
    found = Diagnosis(kind="wrong_value", step=2, origin_step=1, points_at="model", evidence="", **values)
    [run_id] = store(db, results({"m/s": [[score(False, diagnosis=found)]]}), edited).values()
    shown, page = (
        rigsplit("show", run_id, "--db", db)[1],
        rigsplit("report", "--db", db, "--format", "html")[1],
    )
    assert "<i>" not in page
    for text in (shown, unescape(re.sub(r"<[^>]+>", " ", page.partition('class="timeline"')[2]))):
        assert "\x1b" not in text
        _, first, second, last = re.split(r"Step \d", text)
        assert ("the mistake came in here" in first, "broke here" in first) == (True, False)
        expected = [
            "broke here",
            "<i>账单.txt (the diff is cut)",
            "-<i>old",
            "+<i>new\\x1b[2J",
            "7 more paths",
        ]
        assert [part for part in [*expected, *values.values()] if part not in second] == []
        assert "5 differences from the solution's end state, of which 2 were kept" in last
        assert re.search(r'DB.<i>A7.cents\D+15\D+1500\s+DB.B2\D+\(absent\)\D+"<i>kept"', last)


def test_runs_part_where_the_user_answered_differently():
    def talk(*answers):
        acting, speaking = steps([("look", "ok")])
        turns = tuple(UserTurn(told="Which order?", answer=answer) for answer in answers)
        return Trace(steps=(acting, speaking.but(user_turns=turns)))

    assert parting(talk("A7"), talk("A7")) is None
    assert parting(talk("A7"), talk("B2")) == (2, Phrase("parted_user_answer"))
    assert parting(talk("A7"), talk()) == (2, Phrase("parted_one_spoke"))


@pytest.mark.parametrize(
    ("offered", "own"), [(["refund"], False), (["refund", "search"], True), (["bash"], True), ([], True)]
)
def test_an_outside_agent_with_only_the_tasks_tools_has_none_of_its_own(tmp_path, offered, own):
    found = results(
        {"m/loop": "1", "m/agent": "1"},
        scaffolds=[Scaffold(name="loop"), Scaffold(name="agent", command="agent")],
        tasks=[Task(id="t", description="", tools=("bash", "refund"))],
    )
    tools = tuple(ToolSpec(name=name, description="", parameters={}) for name in offered)
    store(tmp_path / "eval.db", found, lambda run: ([], {"tools": tools}))
    with Store(tmp_path / "eval.db") as opened:
        report = summarize(opened.results(), store=opened)
    assert [cell.own_tools for cell in report.cells] == [False, own]
    assert report.comparisons[0].same_tools != own
    assert any(warning.id == "warn_different_tools" for warning in report.warnings) == own
