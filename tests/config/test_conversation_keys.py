import pytest

from rigsplit.config.experiment import load_experiment
from rigsplit.core.errors import InputError

REQUIRED = "checkpoints: [{step: told, said: '15', required: true}]\n"
ASKED = "description: Hello.\n"
CALL = "  - {role: assistant, tool_calls: [{id: c1, function: {name: bash, arguments: {command: ls}}}]}\n"


def load(folder, text):
    (folder / "task.yaml").write_text(text, encoding="utf-8")
    return load_experiment(tasks=[folder], need_models=False).tasks[0]


def test_a_run_can_start_from_a_tools_result(tmp_path):
    start = "messages:\n  - {role: system, content: Be kind.}\n  - {role: user, content: 007}\n"
    result = "  - {role: tool, tool_call_id: c1, content: [{type: text, text: 你好}]}\n"
    task = load(tmp_path, f"{REQUIRED}context: Be brief.\n{start}{CALL}{result}")
    assert (task.description, task.context) == ("", "Be brief.\n\nBe kind.")
    assert [one.content for one in task.messages] == ["007", "", "你好"]
    assert task.messages[1].calls[0].arguments == '{"command": "ls"}'
    assert task.runnable
    assert task.checkpoints[0].weight == 1


def test_the_context_and_the_users_secrets_stay_out_of_the_workspace(tmp_path):
    text = f"{REQUIRED}context_file: policy.md\nuser: {{instructions: Your order is A7.}}\n"
    files = {"task.md": "Hello.", "policy.md": "\ufeffNo refunds.\r\n", "task.yaml~": text, "data": "1"}
    for name, content in files.items():
        (tmp_path / name).write_text(content, encoding="utf-8")
    task = load(tmp_path, text)
    assert (task.context, list(task.files)) == ("No refunds.", ["data"])


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (ASKED + "user: {instructions: a, script: [b]}", 3, "exactly one of"),
        (ASKED + "user: gpt", 3, "must be a table"),
        (ASKED + "user:\n  script:\n    - Order: A7", 5, "read as a table"),
        (ASKED + "context: a\ncontext_file: b", 4, "both context and context_file"),
        (ASKED + "context_file: lost.md", 3, "no such file"),
        (ASKED + "messages:\n" + CALL, 4, "has no result"),
        (ASKED + "messages:\n  - {role: tool, tool_call_id: x, content: a}", 4, "answers no call"),
        (ASKED + "messages:\n  - {role: robot, content: a}", 4, "role must be"),
        ("messages: [{role: assistant, content: Hi.}]", 1, "description is missing"),
        (ASKED + "expected_final_state: {same_as_solution: true}", 3, "needs a solution"),
        (ASKED + "solution: [{tool: bash, say: Hi.}]", 3, "both a call and"),
        (ASKED + "wrong_solutions: [[]]", 3, "has no calls"),
        (ASKED + "user: {script: [a]}\nenvironment: {mounts: {.: /data}}", 4, "task.yaml"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, line, words):
    with pytest.raises(InputError) as error:
        load(tmp_path, REQUIRED + text)
    [problem] = error.value.problems
    assert words in problem.message
    assert problem.line == line
