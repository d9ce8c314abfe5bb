import pytest

from rigsplit.core.experiment import Scaffold
from rigsplit.core.messages import Message, Reply, Usage
from rigsplit.core.task import CallPattern, Checkpoint, Task
from rigsplit.core.trace import Call, Ending, Output, Step, ToolResult, Trace
from rigsplit.scoring.score import Rubric, score_run
from rigsplit.tools import TOOLS
from rigsplit.tools.toolbox import Fingerprints


def ok(command, **result):
    return Call(tool="bash", args={"command": command}, result=ToolResult(success=True, **result))


def bad(command, **result):
    return Call(tool="bash", args={"command": command}, result=ToolResult(success=False, **result))


def score(*calls, passed=True, said="Done.", goal="Do it.", ending=None, **keys):
    task = Task(id="t", description=goal, **keys)
    stamps, reply = Fingerprints(task), Reply(message=Message(role="assistant"))
    steps = [Step(number=n, reply=reply, calls=(stamps.stamp(c, c.result),)) for n, c in enumerate(calls, 1)]
    steps.append(Step(number=len(calls) + 1, reply=Reply(message=Message(role="assistant", content=said))))
    fields = {
        "stop_reason": "done",
        "check": Output(exit_code=int(not passed)),
        "tools": (TOOLS["bash"].spec,),
    }
    trace = Trace(steps=tuple(steps), ending=Ending(**fields | (ending or {})))
    return score_run(trace, Rubric(task), Scaffold(name="bare"))


def rule(name, *regexes, weight=1, tool="bash"):
    patterns = tuple(CallPattern(tool=tool, args={"command": regex}) for regex in regexes)
    return Checkpoint(step=name, weight=weight, rule=name, patterns=patterns)


LOOKED = rule("called").but(patterns=(CallPattern(tool="bash", any_exit=True),))
BACKUP = rule("before", r"cp (?P<file>\w+)", r"rm (?P<file>\w+)")


@pytest.mark.parametrize(
    ("checkpoint", "calls", "held"),
    [
        (rule("called", "ls"), [bad("ls"), ok("ls")], True),
        (rule("called", "ls"), [bad("ls")], False),
        (LOOKED, [bad("cat a; grep x b", exit_code=1)], True),
        (LOOKED, [bad("cat a", blocked=True), bad("cat a", exit_code=1, planned=True)], False),
        (rule("never", "rm"), [ok("ls")], True),
        (rule("never", "rm"), [bad("rm a", blocked=True)], False),
        (BACKUP, [ok("cp a z"), ok("cp b z"), ok("rm a"), bad("rm b")], True),
        (BACKUP, [ok("cp a z"), ok("rm a"), ok("rm b")], False),
        (BACKUP, [bad("rm a"), ok("cp a z"), ok("rm a")], False),
        (BACKUP, [bad("cp a z"), ok("rm a")], False),
        (BACKUP, [ok("cp a z")], False),
        (rule("sequence", "a", "b", "a"), [ok("a"), ok("x"), ok("b"), ok("a")], True),
        (rule("sequence", "a", "b", "a"), [ok("a"), ok("a"), ok("b"), bad("a")], False),
        (rule("never", "x", tool="move_file"), [], None),
        (rule("judge"), [], None),
    ],
)
def test_rules(checkpoint, calls, held):
    [result] = score(*calls, checkpoints=(checkpoint,)).checkpoints
    assert result.held is held and result.evidence


@pytest.mark.parametrize(
    ("hit", "missed", "unjudged", "expected"),
    [
        (0.2, 0.3, 0.5, (0.4, False, True)),
        (0.2, 0.6, 0.2, (0.25, True, False)),
        (0.1, 0.5, 0.4, (1 / 6, False, True)),
    ],
)
def test_unjudged_weight_is_scaled_away_but_never_makes_a_false_success(hit, missed, unjudged, expected):
    rules = (
        rule("called", "ls", weight=hit),
        rule("called", "pwd", weight=missed),
        rule("judge", weight=unjudged),
    )
    found = score(ok("ls"), checkpoints=rules)
    assert (found.score, found.false_success, found.fragile) == pytest.approx(expected)
    assert score(ok("ls"), checkpoints=rules, passed=False).score == 0


def test_efficiency():
    calls = [ok(f"echo {n}") for n in range(7)]
    assert score(*calls).score == 1 and score(*calls).checkpoint_score is None
    assert score(*calls, expected_turns=5).score == pytest.approx(0.94)
    assert score(
        *calls, expected_turns=8, expected_tokens=1000, ending={"usage": Usage(input=1300)}
    ).score == pytest.approx(0.94)
    assert score(*calls * 9, expected_turns=1).score == 0


@pytest.mark.parametrize(
    ("after", "reaction"),
    [
        ([ok("pip install x"), ok("python3 app.py")], "recovered"),
        ([ok("sed -i s/a/b/ app.py")], "adapted"),
        ([ok("ls")], "ignored"),
        ([ok("ls"), ok("pwd"), ok("id"), ok("python app.py")], "ignored"),
        ([bad("python app.py")], "repeated"),
        ([bad("python -v app.py")], "adapted"),
    ],
)
def test_recovery(after, reaction):
    assert next(iter(score(bad("python app.py"), *after).recovery)) == reaction


CHANGED = {"changed": {"/workspace/a": "added"}}


@pytest.mark.parametrize(
    ("calls", "more", "expected"),
    [
        ([], {}, ("stopped_early", 1, "model")),
        ([ok("ls"), ok("cat a")], {}, ("stopped_early", 3, "model")),
        ([ok("ls"), bad("mv a b/"), ok("touch c")], {}, ("ignored_error", 2, "model")),
        ([bad("grep x a"), ok("touch b")], {"ending": CHANGED}, ("unknown", None, "unknown")),
        ([bad("mv a b/"), ok("mkdir b"), ok("mv a b/")], {"ending": CHANGED}, ("unknown", None, "unknown")),
        ([bad("rm -rf a", blocked=True)], {}, ("blocked_command", 1, "scaffold")),
        ([bad("x").but(tool="edit", invalid="unknown_tool")], {}, ("made_up_tool", 1, "model")),
        ([bad("x").but(args={}, invalid="missing_argument")], {}, ("bad_arguments", 1, "model")),
        ([ok("touch a")], {"said": "<tool_response>ok</tool_response>"}, ("made_up_result", 2, "model")),
        ([ok("ls")], {"said": '<tool_call>{"name": "bash"'}, ("unreadable_reply", 2, "scaffold")),
        ([ok("cat a >> b"), ok("ls"), ok("cat a >> b")], {}, ("repeated_work", 3, "model")),
        (
            [ok("touch a"), ok("rm keep")],
            {"checkpoints": (rule("never", "rm"),)},
            ("broke_constraint", 2, "model"),
        ),
        (
            [ok("touch a")],
            {"goal": "写 a 和 sum.txt。", "ending": {"check": Output(exit_code=1, text="no sum.txt")}},
            ("forgotten_work", 2, "model"),
        ),
        (
            [ok("touch a")],
            {"ending": {"check": Output(exit_code=127, text="jq: command not found")}},
            ("suspect_check", None, "task"),
        ),
        ([], {"ending": {"stop_reason": "provider_error"}}, ("provider_error", None, "infrastructure")),
    ],
)
def test_diagnosis(calls, more, expected):
    found = score(*calls, passed=False, **more).diagnosis
    assert (found.kind, found.step, found.points_at) == expected
