import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rigsplit.agent.modules.base import RunState
from rigsplit.agent.modules.parsing import Parsing
from rigsplit.core.experiment import Scaffold
from rigsplit.core.messages import Message, Reply, ToolCall
from rigsplit.core.trace import Call, Step
from rigsplit.parsing.arguments import repair
from rigsplit.parsing.exact import read_exactly
from rigsplit.tools import TOOLS


def read(text="", protocol="text", tools=("bash",), arguments=None, finish="stop", steps=(), forgiving=True):
    calls = () if arguments is None else (ToolCall(id="1", name=tools[0], arguments=arguments),)
    reply = Reply(message=Message(role="assistant", content=text, calls=calls), finish=finish)
    specs = tuple(TOOLS[name].spec for name in tools)
    reading = read_exactly(reply, protocol, specs)
    run = RunState("goal", 9, Scaffold(name="s", protocol=protocol), specs, None, list(steps))
    return Parsing("parsing", {}, run).read(reply, reading) if forgiving else reading


HEREDOC = "cat > a.md <<'EOF'\nHello there\n```\n你好\n```\nEOF"


@pytest.mark.parametrize(
    "command",
    [
        "ls -la",
        "A=1 env",
        "[ -f a ] && ls",
        "./run.sh",
        HEREDOC,
        'python -c "\nimport a\nX = 1\n"',
        "cd a\nls",
    ],
)
def test_a_bare_command_is_read_as_it_is(command):
    for forgiving in (False, True):
        assert [call.command for call in read(command, forgiving=forgiving).calls] == [command]


@pytest.mark.parametrize(
    "text",
    [
        "```bash\nls -la\n```",
        "Let me look.\n\n```sh\n$ ls -la\n```\nThen I am DONE",
        "<think>maybe `pwd`\n```\nrm a\n```</think>\nls -la",
        "I will list the files:\nls -la",
        "先看看目录：\nls -la\n然后再决定。",
        "Run `ls -la` to see.",
        "Look: ```bash\nls -la\n```",
        "$ ls -la",
        '{"name": "bash", "arguments": {"command": "ls -la"}}',
    ],
)
def test_a_wrapped_command_needs_the_module(text):
    assert read(text, forgiving=False).unreadable
    assert [call.command for call in read(text).calls] == ["ls -la"]


@pytest.mark.parametrize(
    "text", ["DONE.", "All files are moved.\nDONE", "**DONE**", "任务完成。DONE", "```\nDONE\n```"]
)
def test_done_among_words(text):
    assert read(text, forgiving=False).unreadable
    reading = read(text)
    assert not reading.calls and not reading.unreadable


@pytest.mark.parametrize("text", ["", "I am not DONE yet", "Shall I go on?", "<think>hmm"])
def test_it_asks_again_but_not_for_ever(text):
    assert read(text).ask_again
    bad = Step(number=1, reply=Reply(message=Message(role="assistant")), unreadable="x")
    assert read(text, steps=[bad] * 3).ask_again is None


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>\n{"name": "read_file", "arguments": {"path": "a"}}\n</tool_call>',
        'Reading.\n```json\n{"tool": "read_file", "args": {"path": "a"},}\n```',
        '[TOOL_CALLS][{"name": "read_file", "arguments": "{\\"path\\": \\"a\\"}"}]',
        "<tool_call>\n<function=read_file>\n<parameter=path>\na\n</parameter>\n</function>\n</tool_call>",
        '{"name": "read_file", "parameters": {"path": "a"}}\n<tool_response>{"name": "x", "args": {}}',
    ],
)
@pytest.mark.parametrize("protocol", ["native", "text"])
def test_calls_written_as_text(text, protocol):
    assert [(call.tool, call.args) for call in read(text, protocol, ["read_file"]).calls] == [
        ("read_file", {"path": "a"})
    ]


def test_a_final_answer_that_quotes_a_command_is_not_run():
    acted = Step(number=1, reply=Reply(message=Message(role="assistant")), calls=(Call(tool="bash"),))
    assert not read("I ran:\n```bash\nmv a b\n```\nIt worked.", "native", steps=[acted]).calls


@pytest.mark.parametrize("arguments", ['{"command": "rm -r build/ca', "{", "{}"])
def test_a_reply_that_was_cut_off_is_never_repaired(arguments):
    reading = read(protocol="native", arguments=arguments, finish="length")
    assert reading.calls[0].invalid == "unreadable_arguments" and reading.ask_again


@pytest.mark.parametrize(
    "text", ['{"a": "b",}', "{'a': 'b'}", '{"a": "b"}"', '"{\\"a\\": \\"b\\"}"', '{a: "b"}', '{"a": "b"']
)
def test_repairs(text):
    assert repair(text) == {"a": "b"}


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text(min_size=1), st.data())
def test_repair_never_invents_a_shorter_value(value, data):
    whole = json.dumps({"command": value}, ensure_ascii=False)
    assert repair(whole[: data.draw(st.integers(0, len(whole)))]) in (None, {"command": value})


PIECES = [
    "```",
    "bash",
    "\n",
    "{",
    "}",
    '"',
    "name",
    ":",
    "<tool_call>",
    "</think>",
    "DONE",
    " ",
    "ls",
    "\\",
    "[",
]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["native", "text"]))
def test_any_reply_is_calls_or_done_or_asked_for_again(text, protocol):
    reading = read(text, protocol)
    assert bool(reading.unreadable) == bool(reading.ask_again)
    assert not (reading.calls and reading.unreadable)


def test_a_program_with_a_capital_letter_is_not_prose():
    script = "cd /workspace\nRscript analyse.R\ntouch done.txt"
    for text in (script, f"{script}\nThat should do it.", f"I will run these:\n{script}"):
        assert [call.command for call in read(text).calls] == [script]
    assert read("Rscript analyse.R", forgiving=False).calls


# Each of these can end a script that succeeds.
COMMANDS = [
    *("cd /workspace", "Rscript analyse.R", "Xvfb :1 &", "Build all", "Make", "Deploy it now.", "touch done.txt"),
    *("数据/处理.sh", "处理 a", "echo '</think>'", 'echo "a\n</think>\nThis is it"', "echo 'a\nThe end'", HEREDOC),
    *("cat <<EOF\nThis is data.\nEOF",
      "echo a \\\nThis too", "true ||\nThen nothing", "echo `date`", "ls # it's </think>"),
    *("echo $(ls\nThis x)", "Then x; touch a", "echo '<tool_call>{\"name\": \"bash\", \"args\": {}}'", "echo DONE"),
]  # fmt: skip
WORDS = ["This lists the files.", "I'll check it next", "然后再决定。", "DONE", ""]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.lists(st.sampled_from(COMMANDS + WORDS[:1] + WORDS[2:]), max_size=5),
    st.sampled_from(COMMANDS),
    st.lists(st.sampled_from(WORDS), max_size=2),
)
def test_it_never_drops_a_command_that_would_have_run(lines, last, words):
    script = "\n".join(["cd .", *lines, last])
    text = "\n".join([script, *words])
    if read(text, forgiving=False).calls:
        assert read(script) == read(script, forgiving=False)
        assert read(text).calls[0].command.startswith(script)


@pytest.mark.parametrize("protocol", ["native", "text"])
@pytest.mark.parametrize(
    "text",
    [
        "The task is complete. Here are the addresses:\n\n```\njohn.doe@example.com\n```",
        "**part1.txt**\n```\nThis is the content of part1.txt.\n```",
        "Here is the content of clean.sh:\n```bash\nrm -r build\n```",
        "文件内容如下：\n```\nmake tea\n```",
        "```\nname,total\nann,3\n```",
        "Here is the output:\ntotal 12",
    ],
)
def test_shown_content_is_not_run(text, protocol):
    assert not read(text, protocol).calls


@pytest.mark.parametrize("protocol", ["native", "text"])
@pytest.mark.parametrize(
    "text",
    [
        "Let me see the contents of a.txt:\n```\ncat a.txt\n```",
        "Output:\n```\nx\n```\nSo:\n```sh\ncat a.txt\n```",
    ],
)
def test_a_command_in_a_fence_is_run(text, protocol):
    assert [call.command for call in read(text, protocol).calls] == ["cat a.txt"]


@pytest.mark.parametrize("lead_in", ["", "Next I will do this:\n"])
@pytest.mark.parametrize("command", ["deploy now", "A=1 deploy", "seq 1 40000"])
def test_an_announced_fence_may_hold_any_program(lead_in, command):
    assert [call.command for call in read(f"{lead_in}```\n{command}\n```").calls] == [command]
