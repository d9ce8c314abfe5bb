"""Outside agents that talk to the task's user and call its tools, in real sandboxes."""

import asyncio
import json

import pytest

from rigsplit.core.trace import Step, Trace
from rigsplit.parsing.speech import told_user
from rigsplit.run.replay import continued
from rigsplit.run.worker import Worker
from rigsplit.store import Store
from tests.support.endpoint import Endpoint, call, error, in_order, say, script
from tests.support.project import sql

PRELUDE = r"""
import json, os, socket

def post(url, body):
    _, _, address, path = url.split("/", 3)
    data = json.dumps(body).encode()
    with socket.create_connection(("127.0.0.1", int(address.split(":")[1]))) as link:
        link.sendall(b"POST /%s HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (path.encode(), len(data), data))
        return json.loads(link.makefile("rb").read().partition(b"\r\n\r\n")[2])

def mcp(method, **params):
    return post(os.environ["RIGSPLIT_MCP_URL"], {"id": 1, "method": method, "params": params})["result"]

def use(name, **args):
    return mcp("tools/call", name=name, arguments=args)["content"][0]["text"]

def tell(text):
    return post(os.environ["RIGSPLIT_USER_URL"], {"text": text})

def ask(messages, **body):
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    return post(url, {"messages": messages, **body})["choices"][0]["message"]

def converse(prefix=""):
    messages = json.load(open(os.environ["RIGSPLIT_MESSAGES_FILE"]))
    tools = [
        {"name": prefix + one["name"], "description": one["description"], "parameters": one["inputSchema"]}
        for one in mcp("tools/list")["tools"]
    ]
    while True:
        messages.append(said := ask(messages, tools=[{"type": "function", "function": one} for one in tools]))
        for one in reversed(said.get("tool_calls", ())):
            text = use(one["function"]["name"][len(prefix):], **json.loads(one["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": one["id"], "content": text})
        if not said.get("tool_calls"):
            if (user := tell(said["content"]))["ended"]:
                return
            messages.append({"role": "user", "content": user["text"]})
"""
SHOP = '''
PAID = {"A7": 0}

def refund(id: str, cents: int) -> str:
    """Pay money back."""
    PAID[id] += cents
    return "refunded"

def hand_over() -> str:
    """Call a person."""
    return "called"
'''
REFUNDED = 'grep -q \'"A7":15}\' "$RIGSPLIT_TOOL_STATE/PAID.json"'


@pytest.fixture
def run(project):
    def run(code, model=None, task=None, scaffold=None, **settings):
        (project.folder / "agent.py").write_text(PRELUDE + code)
        (project.folder / "shop.py").write_text(SHOP)
        keys = {"tools": ["refund", "hand_over"], "user": {"script": ["是 A7。"]}} | (task or {})
        project.task(goal="Refund me.", check=REFUNDED, **keys)
        mine = {"name": "mine", "command": "python3 -S /agent.py", "mounts": {"agent.py": "/agent.py"}}
        tools = [{"python": "shop.py", "state": "PAID", "host": True, "ends_run": ["hand_over"]}]
        return project.once(model or script(say("Hello.")), mine | (scaffold or {}), tools=tools, **settings)

    return run


def calls(trace):
    return [(number, one.tool, one.succeeded) for number, one in trace.calls()]


def turns(trace):
    return [(step.number, turn.told, turn.answer) for step in trace.steps for turn in step.user_turns]


@pytest.mark.parametrize("prefix", ["mcp__shop__", "shop_"])
def test_a_conversation_with_faults_and_state(run, prefix):
    def refund(id):
        return call(f"{prefix}refund", id=id, cents=15)

    earlier = [{"role": "user", "content": "你好 'x' $HOME"}, {"role": "assistant", "content": "Hi."}]
    task = {
        "context": "Be fair.",
        "messages": earlier,
        "user": {"script": ["Yes, A7. ###STOP###"]},
        "faults": [{"call": {"tool": "refund", "args": {"id": "A7"}}, "error": "the bank is busy"}],
        "checkpoints": [{"step": "paid", "weight": 1, "called": {"tool": "refund"}}],
    }
    model = in_order(say("Which?"), refund("A7"), refund("B1") + refund("A7"), say("Paid."))
    score, trace = run(f"converse({prefix!r})", model, task, {"instructions": "Be brief."})
    assert (score.passed, score.stop_reason, score.checkpoint_score) == (True, "done", 1)
    assert calls(trace) == [(2, "refund", False), (3, "refund", False), (3, "refund", True)]
    busy, _, paid = (one for _, one in trace.calls())
    assert (busy.result.planned, busy.shown) == (True, "the bank is busy")
    assert [(change.before, change.after) for change in paid.result.changes] == [(0, 15)]
    assert turns(trace) == [(1, "Which?", "Yes, A7."), (4, "Paid.", "")]
    sent = [message.content for message in trace.sent(1)]
    assert sent == ["Be fair.\n\nBe brief.", "你好 'x' $HOME", "Hi.", "Refund me."]
    assert (trace.steps[0].note, trace.ending.notices) == ("", ())


def test_what_the_agents_own_code_does_is_recorded_in_order(run):
    code = """
tell("Welcome.")
use("bash", command="touch made")
hello = ask([{"role": "user", "content": "Greet."}])["content"]
ask([{"role": "user", "content": "Is that polite?"}])
tell(hello)
use("refund", id="A7", cents=15)
use("hand_over")
use("refund", id="A7", cents=1)
"""
    task = {"user": {"script": ["Hi.", "A7"]}, "tools": ["refund", "hand_over", "bash"]}
    score, trace = run(code, in_order(say("Hello."), say("It is.")), task)
    assert (score.passed, score.stop_reason, trace.ending.changed) == (True, "done", {})
    assert calls(trace) == [(1, "bash", False), (2, "refund", True), (2, "hand_over", True)]
    assert told_user(trace) == [(0, "Welcome."), (1, "Hello.")]


def test_calls_are_kept_when_the_model_is_never_asked(run):
    score, trace = run('use("refund", id="A7", cents=15)')
    assert (score.passed, calls(trace)) == (True, [(1, "refund", True)])
    assert "no reply from the model" in str(trace.ending.notices[-1])


def test_an_agent_that_ignores_the_task_gets_notices(run):
    earlier = [{"role": "user", "content": "Earlier."}, {"role": "assistant", "content": "Yes."}]
    _, trace = run('ask([{"role": "user", "content": "Hi."}])', task={"messages": earlier})
    variables = [str(notice).partition("$RIGSPLIT_")[2] for notice in trace.ending.notices]
    assert variables == ["USER_URL", "MCP_URL", "MESSAGES_FILE"]


def test_replies_that_were_never_posted_were_not_said(run):
    rules = [{"step": rule, "weight": 0.5, rule: "Hello"} for rule in ("said", "never_said")]
    score, _ = run('ask([{"role": "user", "content": "Hi."}])', task={"checkpoints": rules})
    assert [one.held for one in score.checkpoints] == [False, True]


@pytest.mark.parametrize(("answer", "reason"), [("Thanks! ###STOP###", "done"), ("Thanks!", "max_turns")])
def test_a_goodbye_at_the_last_turn_is_no_cut_off(run, answer, reason):
    score, _ = run("converse()", task={"max_turns": 1, "user": {"script": [answer]}})
    assert score.stop_reason == reason


def test_an_earlier_goodbye_does_not_excuse_running_out_of_turns(run):
    model = script(say("Which?"), call("refund", id="A7", cents=1))
    score, _ = run("converse()", model, {"max_turns": 2, "user": {"script": ["A7. ###STOP###"]}})
    assert score.stop_reason == "max_turns"


@pytest.mark.parametrize(("answers", "reason", "kept"), [(9, "max_turns", 4), (1, "unanswered_question", 2)])
def test_an_agent_that_keeps_posting_is_stopped(run, answers, reason, kept):
    code = 'assert "error" in tell(None)\nwhile True: tell("Hello?")'
    score, trace = run(code, task={"max_turns": 2, "user": {"script": ["Yes?"] * answers}})
    assert (score.passed, score.stop_reason, len(trace.ending.opening_turns)) == (False, reason, kept)


@pytest.mark.slow
def test_the_users_time_and_tokens_are_not_the_agents(run):
    with Endpoint(script(say("###STOP###").but(delay=7, usage=(9000, 9000)))) as user:
        task = {"user": {"instructions": "Your order is A7."}, "timeout_seconds": 6}
        model = {"name": "customer", "base_url": user.url}
        score, trace = run("converse()", task=task, user=model)
    assert (score.stop_reason, turns(trace)) == ("done", [(1, "Hello.", "")])
    assert trace.ending.usage.tokens < 9000


def test_the_users_outage_leaves_the_run_unscored(run, project):
    with Endpoint(script(error(401))) as user:
        model = {"name": "customer", "base_url": user.url}
        score, _ = run("converse()", task={"user": {"instructions": "Your order is A7."}}, user=model)
    assert (score.passed, score.stop_reason) == (None, "provider_error")
    assert "Your order" not in json.dumps(project.requests)


def test_a_replay_takes_the_users_turns_from_the_record(run, project):
    with Endpoint(in_order(say("It is A7."), say("###STOP###"))) as user:
        model = {"name": "customer", "base_url": user.url}
        _, trace = run("converse()", task={"user": {"instructions": "Your order is A7."}}, user=model)
    assert [one.step for one in trace.model_calls if one.role == "user"] == [1, 2]
    with Store(project.db) as store:
        spec = store.run_spec(sql(project.db, "select id from runs")[0][0])
    events = []
    # Both endpoints are closed by now, so only the record can answer.
    ending = asyncio.run(Worker().run(continued(spec, trace), events.append))
    steps = {event.number: event for event in events if isinstance(event, Step)}
    assert (ending.stop_reason, ending.drifted_at, len(turns(trace))) == ("done", None, 2)
    assert turns(Trace(steps=tuple(steps.values()))) == turns(trace)
