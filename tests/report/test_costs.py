import csv
import io
import json
import re

import aiohttp
import pytest

from rigsplit.analysis.summary import summarize
from rigsplit.core.messages import Message, Reply, Usage
from rigsplit.core.trace import ModelCall
from rigsplit.report import render
from rigsplit.report.text.progress import Progress
from rigsplit.report.viewer.server import serving
from rigsplit.store import Slot, Writer
from tests.support.charts import charts
from tests.support.endpoint import Endpoint, say, script
from tests.support.project import sh
from tests.support.results import results, rigsplit, score
from tests.support.traces import HOSTILE, steps, store

PRICED, UNPRICED = Usage(input=100, cost_usd=0.12), Usage(input=100, cost_usd=None)
PARTIAL = PRICED + UNPRICED


def cells(**usages):
    return results({f"{name}/x": [[score(True, usage=one)] for one in used] for name, used in usages.items()})


def test_a_partial_cost_has_keys_of_its_own():
    found = cells(whole=[PRICED], partial=[PARTIAL], mixed=[PRICED, UNPRICED], none=[UNPRICED])
    report = json.loads(render(found, "json"))
    assert [(c["mean_cost_usd"], c["mean_known_cost_usd"], c["unpriced"]) for c in report["cells"]] == [
        (0.12, 0.12, False),
        (None, 0.12, True),
        (None, 0.06, True),
        (None, None, True),
    ]
    assert (report["spent_usd"], report["spent_unpriced"]) == (None, True)
    assert report["spent_known_usd"] == pytest.approx(0.36)
    row = list(csv.DictReader(io.StringIO(render(found, "csv"))))[1]
    assert (row["cost_usd"], row["known_cost_usd"], row["unpriced"]) == ("", "0.12", "True")


def test_a_partial_cost_is_marked_and_is_not_charted_beside_whole_ones():
    found = cells(whole=[PRICED], partial=[PARTIAL], none=[UNPRICED])
    table = render(found, "md").partition("## Cost against score")[2].partition("\n## ")[0]
    costs = [line.split("|")[5].strip() for line in table.splitlines() if "/x" in line]
    assert costs == ["$0.12", "$0.12 + unpriced calls", "unknown"]
    assert "400 tokens, for $0.24 + unpriced calls." in table
    chart = charts(render(found, "html"))["Mean score against cost"]
    assert {"$0.12", "$0.12 + unpriced calls", "unknown"} < set(chart.values)
    assert "only partly known, has no bar" in chart.note
    assert chart.bars == 3 + 1 + 3  # Each cell has a score and tokens, and one has a whole cost.


@pytest.mark.parametrize(
    ("usage", "shown"), [(PRICED, ["$0.12"]), (PARTIAL, ["$0.12 + unpriced calls"]), (UNPRICED, [])]
)
def test_progress_shows_the_known_cost(capsys, usage, shown):
    with Progress() as progress:
        progress.planned([Slot("t", "m", "s", 0, "", "")])
        progress.spent(usage)
    assert re.findall(r"\$[^,]*", capsys.readouterr().err) == shown


def test_the_judge_is_listed_apart_from_the_agent(project):
    project.task(checkpoints=[{"step": "is polite", "weight": 1, "judge": "The agent is polite."}])
    answers = (answer.but(usage=(900, 100)) for answer in (sh("touch done.txt"), say("Done.")))
    with (
        Endpoint(script(*answers)) as agent,
        Endpoint(script(say("VERDICT: yes").but(usage=(40, 10)))) as judge,
    ):
        price = {"input": 1000, "output": 1000}
        found = project.run(
            models=[{"name": "m", "base_url": agent.url, "price": price}],
            judge={"name": "j", "base_url": judge.url, "price": price},
            scaffolds=["bare"],
        )
    report = summarize(found)
    [cell] = report.cells
    assert (cell.mean_cost_usd, cell.other_roles["judge"].mean_cost_usd) == pytest.approx((2, 0.05))
    assert (report.spent_usd, report.spent_by_other_roles["judge"].tokens) == pytest.approx((2.05, 50))
    assert "Of those, the judge used 50 tokens, for $0.0500." in render(found, "md")
    shown = rigsplit("show", found.runs[0].id, "--db", project.db)[1]
    assert "The judge, counted apart: 50 tokens, $0.05" in shown
    assert "VERDICT: yes" in shown.partition("[judge call to j] 40 tokens in, 10 out, $0.05")[2]


@pytest.fixture
def busy_run(tmp_path):
    """A run of two steps, with a call of every kind. Return its database and its id."""

    def call(role, step, question, answer):
        reply = Reply(message=Message(role="assistant", content=answer), usage=PRICED)
        messages = (Message(role="user", content=question),)
        return ModelCall(role=role, model="helper", step=step, usage=PRICED, messages=messages, reply=reply)

    db = tmp_path / "eval.db"
    found = results({"a/x": [[score(False, usage=PARTIAL)]]})
    [run_id] = store(db, found, lambda run: (steps([("ls", "listed-files")]), {})).values()
    with Writer(db) as writer:
        for one in (
            ModelCall(role="agent", model="a", step=1),
            call("auxiliary", 1, HOSTILE, "aux-answer"),
            call("summary", 2, "a" * 9000 + "the-middle" + "z" * 9000, "summary-answer"),
            ModelCall(role="agent", model="a", step=2),
            ModelCall(role="agent", model="a", step=3, error="the-outage"),
            call("judge", None, "judge-question", "judge-answer"),
        ):
            writer.record(run_id, one)
    return db, run_id


def assert_calls_are_in_place(text):
    expected = (
        *("$0.12 + unpriced calls", "Step 1", "listed-files", "auxiliary call to helper", "100 tokens in"),
        *("aux-answer", "Step 2", "summary call to helper", "summary-answer", "Done."),
        *("Model calls after the last step", "failed agent call to a", "the-outage"),
        *("judge call to helper", "judge-question", "judge-answer"),
    )
    places = [text.index(part) for part in expected]
    assert places == sorted(places)
    assert (text.count("agent call to"), "the-middle" in text, "\x1b" in text) == (1, False, False)


def test_show_puts_each_call_at_its_step(busy_run):
    db, run_id = busy_run
    assert_calls_are_in_place(rigsplit("show", run_id, "--db", db)[1])
    assert "the-middle" in rigsplit("show", run_id, "--db", db, "--full")[1]


async def test_the_viewer_puts_each_call_at_its_step(busy_run):
    db, run_id = busy_run
    async with serving(db, 0) as address, aiohttp.ClientSession(address) as client:
        page = await (await client.get(f"/runs/{run_id}")).text()
        assert_calls_are_in_place(page)
        assert "<script>alert" not in page
        assert re.findall(r"/calls/(\d+)\?", page) == ["2", "3", "5", "6"]
        for uncut in ("calls/3", "steps/2"):
            assert "the-middle" in await (await client.get(f"/runs/{run_id}/{uncut}")).text()
        assert (await client.get(f"/runs/{run_id}/calls/1")).status == 404
