"""Failures by cause, the advisor's opinions among them, and agreement with marks."""

import csv
import json
import re
from dataclasses import replace
from html import unescape

import aiohttp
from markdown_it import MarkdownIt

from rigsplit.analysis.summary import summarize
from rigsplit.core.explanation import Opinion
from rigsplit.core.score import Diagnosis, Mark
from rigsplit.report import render
from rigsplit.report.text import terminal
from rigsplit.report.viewer.server import serving
from rigsplit.report.wording.causes import agreement_text, group_title
from rigsplit.store import Store
from tests.support.results import results, rigsplit, score
from tests.support.traces import HOSTILE, steps, store

CENTS = "passed `refund` a `cents` that is 100 times too small"
NO_OUTCOME = score(None, stop_reason="no_outcome")


def failed(kind, cause="", points_at="model", **fields):
    return score(
        False,
        diagnosis=Diagnosis(kind=kind, cause=cause, step=1, points_at=points_at, evidence="seen", **fields),
    )


UNKNOWN = failed("unknown", points_at="unknown")


def one_cell(*scores):
    return results({"m/s": [[one] for one in scores]})


def texts(found):
    return [group_title(group) for group in summarize(found).causes]


def test_groups_come_largest_first_with_their_runs_and_basis():
    cents = failed("wrong_value", CENTS, basis="contrast")
    outage = score(None, stop_reason="provider_error", diagnosis=failed("provider_error").diagnosis)
    found = one_cell(failed("loop"), UNKNOWN, score(False), cents, cents, cents, score(True), outage)
    assert texts(found) == [
        f"3 runs {CENTS}",
        "2 runs failed for no cause that the trace shows",
        "1 run made the same call again and again",
    ]
    first, unknown, _ = json.loads(render(found, "json"))["causes"]
    assert (first["runs"], first["basis"], first["next_step"]) == (
        ["run3", "run4", "run5"],
        {"contrast": 3},
        None,
    )
    assert "rigsplit explain" in unknown["next_step"]
    group = render(found, "md").split("\n### ")[1]
    assert group.startswith(f"3 runs {CENTS}\n")
    assert all(part in group for part in ("by contrast", "run3", "run4", "run5"))


def test_only_a_long_list_merges_single_runs_and_only_within_a_kind():
    singles = [failed("wrong_value", f"passed `t` a wrong `a{n}`") for n in range(10)]
    assert len(texts(one_cell(*singles))) == 10
    extra = failed("extra_action", "called `t` needlessly")
    found = one_cell(
        *singles, extra, extra, failed("wrong_value", CENTS), failed("wrong_value", CENTS), failed("new")
    )
    assert texts(found) == [
        "10 runs wrote a wrong value, each in its own way",
        "2 runs called `t` needlessly",
        f"2 runs {CENTS}",
        "1 run failed with `new`",
    ]
    assert summarize(found).causes[0].merged == [one.diagnosis.cause for one in singles]


def test_the_terminal_keeps_the_unknown_group_and_counts_the_rest():
    known = [failed("loop", f"did {n}") for n in range(7)] * 2
    text = terminal.failures(summarize(one_cell(*known, UNKNOWN)).causes)
    assert ("did 4" in text, "did 5" in text, "rigsplit explain" in text) == (True, False, True)
    assert text.endswith("2 more groups, with 4 runs.")


def test_a_cause_stays_text():
    found = one_cell(failed("wrong_value", f"`{HOSTILE}` [a](b) *c* `<b>` \\`d` ``e\n# f"))
    page = MarkdownIt("commonmark").render(render(found, "md"))
    assert not re.search(r"<(script|img|a|em|b)\b|\x1b", page)
    assert page.count("<h1>") == 1
    assert not re.search(r"<script>alert|<img|\x1b", render(found, "html"))


def test_agreement_counts_unknown_and_undiagnosed_runs_apart():
    scores = [
        failed("loop"),
        failed("loop", points_at="user"),
        failed("loop"),
        UNKNOWN,
        score(True),
        NO_OUTCOME,
    ]
    found = one_cell(*scores, failed("loop"))
    assert summarize(found).agreement is None
    for place, problem in enumerate(["model", "user", "task", "model", "task", "model"]):
        found.runs[place] = replace(found.runs[place], mark=Mark(problem=problem))
    counts = summarize(found).agreement
    assert (counts.marked, counts.compared, counts.agreed, counts.unknown, counts.undiagnosed) == (
        6,
        3,
        2,
        1,
        2,
    )
    assert "in 2 of 3 runs (67%)" in agreement_text(counts)
    assert re.search(r"\| task +\| model +\| 1 ", render(found, "md"))


async def test_opinions_fill_only_gaps_and_are_labelled_everywhere(tmp_path):
    db = tmp_path / "eval.db"
    found = one_cell(failed("wrong_value", CENTS), UNKNOWN, UNKNOWN, NO_OUTCOME, score(True), UNKNOWN)
    ids = list(store(db, found, lambda run: (steps([("ls", "ok")]), {})).values())
    opinion = Opinion(
        verdict="fault", advisor="a", step=1, kind="loop", points_at="user", cause="Wrong order"
    )
    with Store(db) as opened:
        for run_id in ids[:5]:
            opened.save_opinion(run_id, "key", opinion)
        opened.save_opinion(ids[5], "key", Opinion(verdict="void", advisor="a"))
        opened.save_mark(ids[1], Mark(problem="user"))
        data, table, page = (render(opened.results(), name, opened) for name in ("json", "csv", "html"))
    groups = json.loads(data)["causes"]
    assert {group["text"]: group["runs"] for group in groups} == {
        "2 runs, in the advisor's opinion: Wrong order": ids[1:3],
        f"1 run {CENTS}": ids[:1],
        "1 run failed for no cause that the trace shows": ids[5:],
        "1 run with no outcome, in the advisor's opinion: Wrong order": ids[3:4],
    }
    bases = [row["basis"] for row in csv.DictReader(table.splitlines())]
    assert bases == ["trace", "advisor", "advisor", "advisor", "", "trace"]
    assert all(f'href="#run-{run_id}"' in page.partition('id="tasks"')[0] for run_id in ids[:4])
    assert unescape(page).count("broke here, in the advisor's opinion") == 3
    shown = [rigsplit("show", run_id, "--db", db)[1] for run_id in ids]
    assert ["Opinion: loop" in text for text in shown] == [False, True, True, True, False, False]

    async with serving(db, 0) as address, aiohttp.ClientSession(address) as client:
        for group in groups:
            listing = await (await client.get(f"/?cause={group['id']}")).text()
            assert re.findall(r'id="open-(\w+)"', listing) == group["runs"]
    assert "agree with the advisor's opinion in 1 of 1 run" in unescape(listing)
    assert "agree with the diagnosis" not in listing


async def test_logs_with_no_outcome_say_so_and_can_be_reviewed(tmp_path):
    db, log = tmp_path / "eval.db", tmp_path / "chat.json"
    log.write_text(json.dumps([{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]))
    assert rigsplit("import", log, "--db", db)[0] == 0
    text = rigsplit("report", "--db", db)[1]
    assert "These logs have no outcome" in text
    assert "rigsplit run" not in text
    async with (
        serving(db, 0) as address,
        aiohttp.ClientSession(address, headers={"Origin": address}) as client,
    ):
        [run_id] = re.findall(r'id="open-(\w+)"', await (await client.get("/?review=any&mark=none")).text())
        page = await (await client.post(f"/runs/{run_id}/mark", data={"problem": "user"})).text()
    assert all(part in page for part in ("No outcome", "hello", "Marked as a user problem"))
