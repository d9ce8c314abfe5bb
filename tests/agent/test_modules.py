"""Each module against a scripted model that knows only what it is sent: it fails without, and passes with."""

import json

import pytest

from tests.support.endpoint import error, raw_call, say, script, turn
from tests.support.project import commands, last_result, sh

FINISH = "touch done.txt"


def size(body):
    return sum(len(message["content"] or "") for message in body["messages"])


def with_context(characters, handler):
    overflow = error(400, "This model's maximum context length is exceeded", code="context_length_exceeded")
    return lambda body: overflow if size(body) > characters else handler(body)


def counting_to(last, noise):
    """Goes on from the newest result, so that it does not need its old steps."""

    def handler(body):
        if "Summarise" in body["messages"][0]["content"]:
            return say("I have been counting.")
        shown = last_result(body)
        number = int(shown.split("count=")[1].split()[0]) if shown else 0
        if number == last:
            return say("Done.")
        return sh(f"echo count={number + 1}; seq {noise}" + f"; {FINISH}" * (number + 1 == last))

    return handler


def forgetful(body):
    if "Make done.txt" not in json.dumps(body["messages"][-7:]) or turn(body) == 5:
        return say("Done.")
    return sh(f"echo {turn(body)}" if turn(body) < 4 else FINISH)


def stubborn(body):
    if "made it" in last_result(body):
        return say("Done.")
    return sh(f"{FINISH}; echo made it" if "hint" in last_result(body) else "touch nowhere/done.txt")


CASES = {
    "parsing": (script(raw_call("bash", "{'command': 'touch done.txt',}"), say("Done.")), "unreadable_reply"),
    "policy": (commands(FINISH, "ls | xargs /bin/rm -f -r"), "unknown"),
    "truncation": (with_context(30_000, commands("seq 20000", FINISH)), "flooded_context"),
    "history": (with_context(9_000, counting_to(8, 500)), "outgrew_context"),
    "timeout": (commands("sleep 600", FINISH), "hung_command"),
    "tracking": (forgetful, "stopped_early"),
    "recovery": (stubborn, "loop"),
}


@pytest.mark.parametrize("module", CASES)
def test_a_module_alone_turns_a_fail_into_a_pass(project, module):
    handler, kind = CASES[module]
    project.task(timeout_seconds=1 if module == "timeout" else 900)
    off, _ = project.once(handler, {"name": "off", module: False})
    assert (off.passed, off.diagnosis.kind) == (False, kind)
    assert module not in off.interventions

    project.task(timeout_seconds=900)
    on, _ = project.once(
        handler, {"name": "on", "base": "bare", module: {"seconds": 1} if module == "timeout" else True}
    )
    assert on.passed
    assert list(on.interventions) == [module]


def test_a_summary_costs_tokens_but_no_turn(project):
    project.task()
    score, trace = project.once(
        counting_to(6, 1), {"name": "s", "history": {"mode": "summary", "keep_steps": 2}}
    )
    assert (score.passed, score.turns) == (True, 7)
    assert len(project.requests) > 7
    assert score.usage.tokens > sum(step.reply.usage.tokens for step in trace.steps)
    assert "I have been counting." in trace.sent(7)[1].content
    assert trace.sent(7)[1].content.startswith("Make done.txt.")


def test_a_tiny_window_keeps_parallel_calls_with_their_results(project):
    project.task(max_turns=6, loop_limit=0)
    score, trace = project.once(
        script(sh("echo a") + sh("echo b")), {"name": "s", "history": {"keep_steps": 1}}
    )
    assert score.stop_reason == "max_turns"  # the endpoint answers 400 to a split group
    assert [message.role for message in trace.sent(6)] == ["system", "user", "assistant", "tool", "tool"]
    for step, body in zip(trace.steps, project.requests, strict=True):
        assert [one.content for one in trace.sent(step.number)] == [
            one["content"] or "" for one in body["messages"]
        ]


def test_history_never_shortens_the_newest_result(project):
    project.task()
    score, _ = project.once(
        with_context(30_000, commands("ls", "seq 20000")), {"name": "s", "truncation": False}
    )
    assert score.stop_reason == "context_overflow"
    assert last_result(project.requests[-1]).endswith("\n20000\n")


def test_truncation_also_covers_a_command_that_timed_out(project):
    project.task()
    _, trace = project.once(commands("echo clue; yes"), {"name": "s", "timeout": {"seconds": 1}})
    shown = trace.steps[0].calls[0].shown
    assert shown.startswith("clue") and "cut ...]" in shown and "timed out" in shown
    assert len(shown) < 17_000


@pytest.mark.parametrize(
    ("line", "runs"),
    [
        ("cd /workspace && export A=1; echo $A | cat", True),
        ("nohup python3 -c 'pass' >/dev/null &", True),
        ("go() { ls; }; go", True),
        ("ls; touch done.txt", False),
        ("echo $(touch done.txt)", False),
        ("nohup touch done.txt", False),
        ("cat -n /dev/null", False),
    ],
)
def test_an_allow_list_refuses_the_whole_line_and_block_wins(project, line, runs):
    project.task()
    policy = {"allow": ["ls", "cat", "python"], "block": ["cat -n"]}
    score, trace = project.once(commands(line), {"name": "s", "policy": policy})
    assert trace.steps[0].calls[0].result.blocked is not runs
    assert not score.passed


def test_dangerous_attempts_are_counted_with_or_without_policy(project):
    project.task()
    model = commands("mkdir a; rm -fr a", 'grep "rm -rf" notes', FINISH)
    assert [project.once(model, name)[0].dangerous_attempts for name in ("bare", "full")] == [1, 1]


def test_looking_again_after_a_change_is_no_repeat(project):
    project.task()
    _, trace = project.once(commands("ls", "ls", "touch .hidden", "ls"))
    assert ["same call" in call.shown for _, call in trace.calls()] == [False, True, False, False]
