"""Tasks with `recorded_tools`, in real sandboxes."""

import pytest

import rigsplit
from rigsplit.core.errors import InputError
from rigsplit.core.task import CallPattern
from tests.support.endpoint import Endpoint, call, say, script
from tests.support.project import last_result


def takes(**types):
    return {"type": "object", "properties": {name: {"type": kind} for name, kind in types.items()}}


TOOLS = [
    {
        "name": "find_order",
        "read_only": True,
        "parameters": takes(id="string"),
        "calls": [
            {"args": {"id": "A7"}, "result": "sent"},
            {"args": {"id": "A7"}, "result": "arrived"},
            {"args": {"id": "Z0"}, "error": "no such order"},
        ],
    },
    {"name": "refund", "decisive": True, "parameters": takes(id="string", cents="integer")},
    {"name": "cancel", "parameters": takes(id="string")},
]
PAID = {"step": "paid", "required": True, "called": {"tool": "refund", "equals": {"id": "A7", "cents": 1500}}}
RIGHT, WRONG = call("refund", id="A7", cents=1500), call("refund", id="A7", cents=15000)
UNRECORDED = call("find_order", id="B2")


@pytest.fixture
def shop(project):
    project.task(goal="Refund A7.", check=None, recorded_tools=TOOLS, checkpoints=[PAID])
    return project


def test_calls_get_their_recorded_results_in_order_and_the_decisive_one_ends_the_run(shop):
    lookups = [call("find_order", id=id) for id in ("A7", "Z0", "A7", "A7")]
    score, trace = shop.once(script(*lookups, RIGHT, WRONG), "bare")
    results = [one.result.data or one.result.error for _, one in trace.calls()]
    assert results[:4] == ["sent", "no such order", "arrived", "arrived"]
    assert (score.passed, score.stop_reason, len(trace.steps)) == (True, "done", 5)


@pytest.mark.parametrize(
    ("replies", "passed", "stop_reason"),
    [
        ([WRONG, RIGHT], False, "done"),
        ([WRONG + RIGHT], False, "done"),
        ([say("No.")], False, "done"),
        ([UNRECORDED, RIGHT], True, "done"),
        ([UNRECORDED, WRONG], False, "unrecorded_call"),
        ([call("cancel", id="A7"), RIGHT], False, "unrecorded_call"),
    ],
)
def test_a_call_that_was_never_recorded_is_not_the_agents_error(shop, replies, passed, stop_reason):
    score, _ = shop.once(script(*replies), "bare")
    assert (score.passed, score.stop_reason) == (passed, stop_reason)
    assert not score.invalid_calls
    assert not score.recovery
    assert any("never recorded" in str(one) for one in score.notices) == (
        passed or stop_reason == "unrecorded_call"
    )


def test_a_resume_does_not_try_such_a_run_until_it_passes(shop):
    with Endpoint(script(UNRECORDED, WRONG)) as endpoint:
        first, second = (shop.run(endpoint, scaffolds=["bare"]).runs[0] for _ in range(2))
    assert (second.id, len(endpoint.requests)) == (first.id, 2)
    assert "never recorded" in last_result(endpoint.requests[-1])


def test_a_real_tool_takes_the_place_of_its_recording(shop):
    (shop.folder / "shop.py").write_text(
        'def find_order(id: str) -> str:\n    """Find."""\n    return "real"\n'
    )
    score, trace = shop.once(script(UNRECORDED, WRONG), "bare", tools=[{"python": "shop.py"}])
    assert (trace.steps[0].calls[0].result.data, score.passed) == ("real", False)


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ({"refund": {}}, "a list"),
        (["refund"], "a list of tables"),
        ([*TOOLS, TOOLS[1]], "refund is recorded twice"),
        ([TOOLS[1] | {"call": []}], "calls"),
        ([TOOLS[1] | {"calls": [{"result": "a", "error": "b"}]}], "both a result and an error"),
        ([TOOLS[1] | {"parameters": takes(id="string", cent="integer")}], "no argument 'cents'"),
    ],
)
def test_a_bad_recording_is_refused(project, tools, message):
    project.task(check=None, recorded_tools=tools, checkpoints=[PAID])
    with Endpoint(script(say("No."))) as endpoint, pytest.raises(InputError, match=message):
        rigsplit.load_experiment(project.configure(endpoint))


@pytest.mark.parametrize(
    ("equals", "args", "loosely", "exactly"),
    [
        ({"cents": 15}, {"cents": 15.0, "note": "x"}, True, True),
        ({"cents": 15}, {"cents": 150}, False, False),
        ({"cents": 1}, {"cents": True}, False, False),
        ({"ids": [1, 2]}, {"ids": [2, 1]}, True, False),
        ({"ids": [1, 2]}, {"ids": [1, 2, 2]}, False, False),
        ({"to": {"city": "北京"}}, {"to": {"city": "北京", "zip": "1"}}, True, False),
        ({"note": None}, {}, True, True),
        ({"note": None}, {"note": "x"}, False, False),
    ],
)
def test_equals_compares_values(equals, args, loosely, exactly):
    patterns = [CallPattern(tool="t", equals=equals, exact=exact) for exact in (False, True)]
    assert [one.match("t", args) is not None for one in patterns] == [loosely, exactly]
