import pytest

import rigsplit
from tests.support.endpoint import Endpoint
from tests.support.project import commands
from tests.support.results import rigsplit as command

LABEL = "get_order is called before refund"


def read(project, label, **rule):
    project.task(checkpoints=[{"step": label, "weight": 1, **rule}])
    experiment = rigsplit.load_experiment(project.configure(), need_models=False)
    return experiment.tasks[0].checkpoints[0].rule, list(map(str, experiment.task_warnings))


@pytest.mark.parametrize(
    "label",
    [
        *(LABEL, "refund was called after get_order.", "The agent calls get_order before refund"),
        *(
            "get_order 在 refund 之前被调用",
            "refund在get_order之后被调用。",
            "先调用 get_order，再调用 refund",
        ),
        *("在 refund 之前调用 get_order", "refund is called", "refund 被调用", "调用了 refund"),
        *("refund is never called", "does not call refund", "refund 未被调用", "没有调用refund"),
        *("bash is called twice", "先调用 get_order 查询订单"),
    ],
)
def test_a_judged_label_that_speaks_of_calls_gets_a_hint(project, label):
    rule, [note] = read(project, label)
    assert rule == "judge" and label in note and "question for the judge" in note and "`never: TOOL`" in note


def test_a_rule_on_a_tool_that_the_task_lacks_is_named(project):
    rule, [note] = read(project, "get_order is called before bash")
    assert (
        rule == "before" and "the rule `before: [get_order, bash]`" in note and "no tool get_order," in note
    )


@pytest.mark.parametrize(
    "label",
    [
        "bash is called",
        "Nothing is called",
        "The new file is called notes",
        "它先看了目录",
        "正确的工具 被调用",
    ],
)
def test_an_ordinary_label_gets_no_note(project, label):
    assert not read(project, label)[1]


def test_a_written_rule_ends_the_note(project):
    assert read(project, LABEL, before=["get_order", "refund"]) == ("before", [])
    assert read(project, LABEL, judge=LABEL) == ("judge", [])


def test_the_bundled_tasks_get_no_note(project):
    assert not rigsplit.load_experiment(project.configure(tasks=["builtin"]), need_models=False).task_warnings


@pytest.mark.parametrize(("words", "times"), [(["validate"], 1), (["run"], 2)])
def test_both_commands_give_one_note_for_all_tasks(project, monkeypatch, words, times):
    """`run` gives its warnings before the runs, and again with the verdict."""
    for name in ("a", "b"):
        project.task(name, checkpoints=[{"step": LABEL, "weight": 1}])
    monkeypatch.chdir(project.folder)
    with Endpoint(commands("touch done.txt")) as endpoint:
        _, _, errors = command(*words, "--config", str(project.configure(endpoint)))
    assert errors.count("question for the judge") == times
