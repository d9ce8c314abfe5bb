import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rigsplit.agent.modules.base import RunState
from rigsplit.agent.modules.parsing import Parsing, repair
from rigsplit.agent.reading import read_exactly
from rigsplit.core.experiment import Scaffold
from rigsplit.core.messages import Message, Reply, ToolCall
from rigsplit.core.trace import Call, Step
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
