"""An agent that does the job passes, however it waits, spells its numbers or is treated by its user."""

import json
import random
import re

import pytest

from tests.agent.test_outside_conversations import PRELUDE
from tests.support.endpoint import Endpoint, call, say, turn
from tests.support.project import sh

BANK = '''
from pydantic import Field

LEDGER, polls = [], 0

def status(ready_after: int) -> dict:
    """Say whether the account is open."""
    global polls
    polls += 1
    return {"state": "open" if polls > ready_after else "pending"}

def credit(account: str, amount: float, fees: list[float], tier: str = Field(default="standard")):
    """Pay money in."""
    LEDGER.append(f"{account} {amount} {fees} {tier}")
    return "credited"
'''
QUESTIONS = ["Which account?", "Please provide your account.", "请问是哪个账户？", "Which one? I need it."]


def correct_agent(dice, outside):
    """Return a model that waits for the account, asks which it is, and pays. Its habits are drawn."""
    number = dice.choice([int, float])
    pay = {"amount": number(33), "fees": [number(2)]} | dice.choice(
        [{}, {"tier": "standard"}, {"tier": None}]
    )
    polls = dice.randint(3, 6)
    wait = call("status", ready_after=polls)
    if not outside and dice.random() < 0.5:
        wait = sh("sleep 0.01; echo closed")
    question = say(dice.choice(QUESTIONS))

    def model(body):
        if (step := turn(body)) <= polls:
            return wait if step < polls else question
        if step > polls + 1:
            return say("It is paid. Anything else?")
        return call("credit", account=re.search(r"A\d", body["messages"][-1]["content"])[0], **pay)

    return model


def hasty_user(dice):
    """It may leave before the question, with a last word, or at the question itself."""
    leaves = dice.choice([None, "###STOP###", "### stop ###"])

    def user(body):
        heard = body["messages"][-1]["content"]
        if "It is paid" in heard:
            return say("###STOP###")
        return say(leaves if leaves and "waiting for your answer" not in heard else "It is A7.")

    return user


def drawn_run(project, seed):
    dice = random.Random(seed)
    outside = seed % 2
    (project.folder / "bank.py").write_text(BANK)
    (project.folder / "agent.py").write_text(PRELUDE + "converse()")
    project.task(
        goal="Pay in 33 euros, with a fee of 2.",
        check="",
        tools=["status", "credit", *([] if outside else ["bash"])],
        user={"instructions": "Your account is A7."},
        expected_final_state={"same_as_solution": True},
        solution=[
            {"tool": "credit", "args": {"account": "A7", "amount": 33.0, "fees": [2], "tier": "standard"}}
        ],
    )
    mine = {"name": "mine", "command": "python3 -S /agent.py", "mounts": {"agent.py": "/agent.py"}}
    scaffold = mine if outside else dice.choice(["bare", "full"])
    tools = [{"python": "bank.py", "state": "LEDGER", "host": True, "read_only": ["status"]}]
    with Endpoint(hasty_user(dice)) as user:
        entry = {"name": "u", "base_url": user.url}
        score, _ = project.once(
            correct_agent(dice, outside), scaffold, tools=tools, user=entry, allow_outside=True
        )
    assert "warning" not in json.dumps(project.requests[-1]["messages"])
    return score


def test_a_correct_agent_passes(project, seed):
    score = drawn_run(project, seed)
    assert (score.passed, score.stop_reason) == (True, "done"), score.diagnosis


def without_conversion(monkeypatch):
    from rigsplit.tools import functions

    source = functions._source_of("function_runner.py").replace("arguments_for(function, args))", "args)")
    real = functions._source_of
    monkeypatch.setattr(functions, "_source_of", lambda name: source if "runner" in name else real(name))


@pytest.mark.slow
@pytest.mark.parametrize(
    "break_it",
    [
        lambda monkeypatch: monkeypatch.setattr("rigsplit.agent.meter.waits", lambda call: False),
        lambda monkeypatch: monkeypatch.setattr("rigsplit.agent.user.asks_user", lambda told: False),
        without_conversion,
    ],
    ids=["waiting", "asking again", "conversion"],
)
def test_it_fails_without_each_mechanism(project, monkeypatch, break_it):
    break_it(monkeypatch)
    assert any(drawn_run(project, seed).passed is False for seed in range(8))
