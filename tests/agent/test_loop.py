import json

import pytest

from tests.support.endpoint import call, raw_call, say, script, turn
from tests.support.project import commands, last_result, sh

FINISH = "touch done.txt"


def test_the_check_runs_however_the_agent_stopped(project):
    project.task(max_turns=2)
    score, _ = project.once(commands(FINISH, "ls", "pwd"))
    assert (score.stop_reason, score.turns, score.passed) == ("max_turns", 2, True)


@pytest.mark.parametrize(
    ("keys", "line", "stop"),
    [
        ({}, "date; date +%s%N; cat /proc/sys/kernel/random/uuid", ("loop_detected", 3)),
        ({}, "echo x >> n; wc -l n", ("max_turns", 5)),
        ({"loop_match": "calls", "loop_limit": 2}, "echo x >> n; wc -l n", ("loop_detected", 2)),
        ({"loop_limit": 0}, "ls", ("max_turns", 5)),
    ],
)
def test_the_loop_breaker(project, keys, line, stop):
    project.task(max_turns=5, **keys)
    score, _ = project.once(script(sh(line)))
    assert (score.stop_reason, score.turns) == stop


def test_calls_that_differ_only_in_their_ids_are_no_loop(project):
    project.task()
    score, _ = project.once(commands(*(f"touch {n}23e4567-e89b-12d3-a456-426614174000" for n in range(4))))
    assert score.stop_reason == "done"


def test_a_reply_that_comes_after_the_deadline_is_not_acted_on(project):
    project.task(timeout_seconds=0.2)
    score, trace = project.once(script(sh(FINISH).but(delay=0.4)))
    assert (score.stop_reason, score.passed, score.timed_out) == ("timeout", False, True)
    assert trace.steps[0].calls[0].result is None


@pytest.mark.parametrize(("limits", "turns"), [({"tokens": 250}, 3), ({"tokens": 0}, 0)])
def test_junk_replies_count_against_the_budget(project, limits, turns):
    project.task(loop_limit=0)
    score, _ = project.once(script(raw_call("bash", "junk").but(usage=(90, 10, 0))), run_limits=limits)
    assert (score.stop_reason, score.turns, score.usage.tokens) == ("budget", turns, 100 * turns)


def test_invalid_calls_go_back_to_the_model_and_are_counted_by_kind(project):
    project.task(tools=["write_file"])
    bad = [
        call("teleport"),
        call("write_file", path="a"),
        call("write_file", path=1, content=""),
        call("write_file", path="a", content="", mode="w"),
        raw_call("write_file", "]["),
    ]
    score, _ = project.once(script(*bad, call("write_file", path="done.txt", content=""), say("ok")))
    assert score.passed
    kinds = ["unknown_tool", "missing_argument", "wrong_type", "unexpected_argument", "unreadable_arguments"]
    assert score.invalid_calls == dict.fromkeys(kinds, 1)
    assert "'content' is a required property" in json.loads(last_result(project.requests[2]))["error"]


def test_huge_arguments_stay_in_the_trace_but_not_in_history(project):
    project.task(tools=["write_file"], check="test $(wc -c < big) = 300000")
    score, trace = project.once(script(call("write_file", path="big", content="x" * 300_000), say("ok")))
    assert score.passed and len(trace.steps[0].reply.message.calls[0].arguments) > 300_000
    assert len(json.dumps(project.requests[1])) < 5000


def test_the_text_protocol_with_a_shell(project):
    project.task()
    text = {"name": "t", "base": "bare", "protocol": "text"}
    score, _ = project.once(script(say("echo hi"), say(FINISH), say("DONE")), text)
    assert (score.passed, score.stop_reason, score.turns) == (True, "done", 3)
    assert "tools" not in project.requests[0]
    assert project.requests[1]["messages"][-1] == {"role": "user", "content": "exit code: 0\nhi\n"}
    assert project.once(script(say(f"```\n{FINISH}\n```")), text)[0].stop_reason == "format_error"


def test_the_text_protocol_with_named_tools_and_a_prompt_of_ones_own(project):
    project.task(tools=["write_file"])
    reply = say('{"tool": "write_file", "args": {"path": "done.txt", "content": ""}}')
    score, _ = project.once(
        script(say("Hm."), reply, say("DONE")),
        {"name": "t", "protocol": "text", "system_prompt": "Be brief."},
    )
    assert score.passed
    assert project.requests[0]["messages"][0]["content"].startswith(
        'Be brief.\n\nThe tools:\n{"name":"write_file"'
    )


def test_stop_when_solved(project):
    project.task()
    score, _ = project.once(commands("ls", FINISH, "rm done.txt"), {"name": "s", "stop_when_solved": True})
    assert (score.passed, score.turns, score.stop_reason) == (True, 2, "done")


def test_a_refusal_is_scored(project):
    project.task()
    score, _ = project.once(script(say("No.").but(finish="refusal")))
    assert (score.passed, score.stop_reason, score.diagnosis.points_at) == (False, "refusal", "model")


def test_stand_ins_become_real_again(project):
    setup = "cat /proc/sys/kernel/random/uuid > id; date -Iseconds > when; echo 2024-03-01T08:00:02 >> when"
    project.task(check="cmp id copy", scripts={"setup.sh": setup}, normalize=True)

    def copier(body):
        return [
            sh("cat id when"),
            sh(f"echo '{[*last_result(body).split(), '', '', '', ''][3]}' > copy"),
            say("ok"),
        ][turn(body)]

    score, trace = project.once(copier)
    first, second = (step.calls[0] for step in trace.steps[:2])
    assert score.passed
    assert first.shown == "exit code: 0\n<id-1>\n<timestamp-1>\n2024-03-01T08:00:02\n"
    assert first.result.data[:36] in second.real_args["command"] and "<id-1>" in second.command
