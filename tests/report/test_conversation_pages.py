"""A conversation in `show`, the HTML report and the viewer's search."""

from html import unescape

from rigsplit.core.changes import Change
from rigsplit.core.messages import Message
from rigsplit.core.task import Task, User
from rigsplit.core.trace import UserTurn
from rigsplit.report import render
from rigsplit.report.text.trace import as_text
from rigsplit.report.viewer.runs import Filters, RunList
from rigsplit.store.browse import Browser
from tests.support.results import results, score
from tests.support.traces import steps, store

TASK = Task(
    id="lamp",
    description="<b>hello",
    context="<b>rules",
    messages=(Message(role="user", content="<b>before"),),
    user=User(instructions="<b>hidden"),
)


def conversation(run):
    acting, speaking = steps([("refund", "ok")])
    [call] = acting.calls
    change = Change(path=("DB", "A7", 0), kind="modified", before="<b>paid", after=None)
    acting = acting.but(calls=(call.but(result=call.result.but(changes=(change,))),))
    speaking = speaking.but(user_turns=(UserTurn(told="Done.", answer="<b>谢谢", ended=True),))
    return [acting, speaking], {"opening_turns": (UserTurn(told="<b>welcome", answer="<b>early"),)}


def test_every_part_is_shown_under_its_label_and_found(tmp_path):
    found = results({"m/bare": [[score(False)]]}, tasks=[TASK])
    [run_id] = store(tmp_path / "eval.db", found, conversation).values()
    with Browser(tmp_path / "eval.db") as db:
        page = render(db.results(), "html", db)
        shown = as_text(db.attempt(run_id), db.run_spec(run_id), db.trace(run_id))
        for words, anchor in (("谢谢", "#step-2"), ("EARLY", "#task"), ("<b>hidden", "#task")):
            listing = RunList(db, db.revision(), Filters(q=words))
            assert listing.match(listing.runs[0]).anchor == anchor
    expected = [
        *("context", "<b>rules", "hidden from the agent", "<b>hidden", "earlier messages", "<b>before"),
        *("the user said", "<b>hello", "the agent told the user", "<b>welcome", "the user said", "<b>early"),
        *('modified db.a7.0: "<b>paid" → null', "the user said, and left", "<b>谢谢"),
    ]
    for text in (shown, unescape(page)):
        rest = text.lower()
        for part in expected:
            assert part in rest
            rest = rest.partition(part)[2]
    assert not [part for part in expected if part.startswith("<b>") and part in page]
