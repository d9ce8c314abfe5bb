# ruff: noqa: E501
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rigsplit.core.experiment import Scaffold
from rigsplit.core.messages import Message, Reply, ToolCall, ToolSpec
from rigsplit.core.task import Task
from rigsplit.core.trace import Call, Ending, Output, Step, ToolResult, Trace
from rigsplit.parsing.exact import read_exactly
from rigsplit.parsing.forgiving import forgive
from rigsplit.scoring.diagnosis import diagnose
from rigsplit.tools import TOOLS

TYPES = {"text": "string", "id": "string", "count": "integer", "loud": "boolean", "tags": "array"}
NOTE = ToolSpec(
    name="note",
    description="",
    parameters={"properties": {key: {"type": kind} for key, kind in TYPES.items()}},
)
SPECS = (TOOLS["bash"].spec, NOTE)
ARGS = {
    "text": 'it\'s "你好" <b> {x\n</think>\nObservation: )',
    "id": "007",
    "count": 3,
    "loud": True,
    "tags": ["a"],
}
JSON = json.dumps(ARGS, ensure_ascii=False)
WHOLE = json.dumps({"name": "note", "arguments": ARGS})
PYTHON = "note(" + ", ".join(f"{key}={value!r}" for key, value in ARGS.items()) + ")"


def tags(template):
    return "".join(
        template.format(
            key, value if isinstance(value, str) else json.dumps(value), json.dumps(isinstance(value, str))
        )
        for key, value in ARGS.items()
    )


def gemma(quote):
    return f"call:note{{text:{quote}{ARGS['text']}{quote},id:{quote}007{quote},count:3,loud:true,tags:[{quote}a{quote}]}}"


DSML = (
    '<｜DSML｜function_calls>\n<｜DSML｜invoke name="note">\n'
    + tags('<｜DSML｜parameter name="{}" string="{2}">{1}</｜DSML｜parameter>\n'.replace("{}", "{0}"))
    + "</｜DSML｜invoke>\n</｜DSML｜function_calls>"
)
QWEN = "<function=note>\n" + tags("<parameter={}>\n{}\n</parameter>\n") + "</function>"
GLM = tags("<arg_key>{}</arg_key>\n<arg_value>{}</arg_value>\n")


def minimax(key, value):
    if isinstance(value, list):
        value = "".join(minimax("item", one) for one in value)
    elif isinstance(value, dict):
        value = "\n".join(minimax(*pair) for pair in value.items())
    elif not isinstance(value, str):
        value = json.dumps(value)
    return f"]<]minimax[>[<{key}>{value}]<]minimax[>[</{key}>"


def minimax_call(args):
    return minimax("tool_call", {"invoke": args}).replace("<invoke>", '<invoke name="note">')


MINICPM = '<function name="note">' + tags('<param name="{}">{}</param>') + "</function>"
SAMPLES = {
    "dsml": DSML,
    "dsml with spaces": DSML.replace("DSML｜", "DSML｜ "),
    "dsml with plain bars": DSML.replace("｜", "|"),
    "dsml with json": f'<｜DSML｜invoke name="note">\n{JSON}\n</｜DSML｜invoke>',
    "deepseek v3": f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>note\n```json\n{JSON}\n```<｜tool▁call▁end｜>",
    "deepseek v3.1": f"<｜tool▁call▁begin｜>note<｜tool▁sep｜>{JSON}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "kimi k2": f"<|tool_call_begin|>functions.note:0<|tool_call_argument_begin|>{JSON}<|tool_call_end|>",
    "kimi k3": '<|open|>call tool="note" index="1"<|sep|>'
    + tags('<|open|>argument key="{}"<|sep|>{}<|close|>argument<|sep|>')
    + "<|close|>call<|sep|><|close|>tools<|sep|>",
    "harmony": f"<|channel|>commentary to=functions.note <|constrain|>json<|message|>{JSON}<|call|>",
    "harmony, name first": f"<|start|>assistant to=functions.note<|channel|>commentary json<|message|>{JSON}",
    "harmony, no tokens": f"assistantcommentary to=functions.note json{JSON}",
    "glm": f"<tool_call>note\n{GLM}</tool_call>",
    "hunyuan": f"<tool_calls>\n<tool_call>note<tool_sep>\n{GLM}</tool_call>\n</tool_calls>",
    "qwen3-coder": f"<tool_call>\n{QWEN}\n</tool_call>",
    "qwen3-coder, unclosed values": f"<tool_call>\n{QWEN}\n</tool_call>".replace("</parameter>\n", ""),
    "seed": f"<seed:tool_call>\n{QWEN}\n</seed:tool_call>",
    "minimax": '<minimax:tool_call><invoke name="note">'
    + tags('<parameter name="{}">{}</parameter>')
    + "</invoke></minimax:tool_call>",
    "minimax m3": minimax_call(ARGS),
    "minicpm": MINICPM.replace(ARGS["text"], f"<![CDATA[{ARGS['text']}]]>"),
    "minicpm, spaces dropped": MINICPM.replace(" name=", "name="),
    "k2 horizon": "<ifm|tool_calls><ifm|tool_call>note"
    + tags("<ifm|arg_key>{}</ifm|arg_key><ifm|arg_type>any</ifm|arg_type><ifm|arg_value>{}</ifm|arg_value>")
    + "</ifm|tool_call></ifm|tool_calls>",
    "apertus": f'<|tools_prefix|>[{{"note": {JSON}}}]<|tools_suffix|>',
    "plamo": "<|plamo:begin_tool_request:plamo|><|plamo:begin_tool_name:plamo|>note<|plamo:end_tool_name:plamo|>"
    + f"<|plamo:begin_tool_arguments:plamo|><|plamo:constrain|>json<|plamo:msg|>{JSON}<|plamo:end_tool_arguments:plamo|>",
    "muse": 'to=note<|message|><atem:function_calls><atem:invoke name="note">'
    + tags('<atem:parameter name="{}">{}</atem:parameter>')
    + "</atem:invoke></atem:function_calls><|eom|>",
    "step": '<｜tool_call_begin｜>function<｜tool_sep｜><steptml:invoke name="note">'
    + tags('<steptml:parameter name="{}">{}</steptml:parameter>')
    + "</steptml:invoke>",
    "hermes": f"<tool_call>\n{WHOLE}\n</tool_call>",
    "mistral": f"[TOOL_CALLS]note[ARGS]{JSON}",
    "mistral, older": f"[TOOL_CALLS] [{WHOLE}]",
    "granite": f"<|tool_call|>[{WHOLE}]",
    "llama": "<|python_tag|>" + WHOLE.replace("arguments", "parameters"),
    "llama, function tag": f"<function=note>{JSON}</function>",
    "pythonic": f"[{PYTHON}]",
    "llama 4": f"<|python_start|>[{PYTHON}]<|python_end|>",
    "gemma 4": "<|tool_call>" + gemma('<|"|>') + "<tool_call|>",
    "gemma 4, short": "<|tool_call>" + gemma('<|"|>').removeprefix("call") + "<tool_call|>",
    "functiongemma": f"<start_function_call>{gemma('<escape>')}<end_function_call>",
}
each_sample = pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)


def said(content="", reasoning="", calls=()):
    return Reply(message=Message(role="assistant", content=content, calls=calls), reasoning=reasoning)


def read(reply, protocol="native", tools=SPECS):
    exact = read_exactly(reply, protocol, tools)
    reading = forgive(reply, exact, tools, native=protocol == "native", has_acted=False)
    return str(reading.unreadable or "") or [(call.tool, call.args) for call in reading.calls]


def diagnosis(*steps, scaffold=None, **ending):
    fields = {"stop_reason": "done", "check": Output(exit_code=1), "tools": SPECS} | ending
    trace = Trace(steps=steps, ending=Ending(**fields))
    found = diagnose(trace, Task(id="t", description="Do it."), scaffold or Scaffold(name="bare"), [], None)
    return found.kind, found.points_at


@each_sample
def test_a_call_runs_wherever_it_landed(sample):
    for reply in (
        said(sample),
        said(f"I'll write it {{now.\n{sample}"),
        said(f"<think>Hmm.</think>{sample}"),
        said(reasoning=f"A note is needed.\n{sample}\n"),
        said("Let me write the note.", reasoning=sample),
        said(f"<think>\n{sample}\n</think>"),
    ):
        assert read(reply) == read(reply, "text") == [("note", ARGS)]
    assert read(said(f"{sample}\n{sample}")) == [("note", ARGS)] * 2


@each_sample
def test_a_call_that_was_only_an_idea_does_not_run(sample):
    assert read(said("The note is there already.", reasoning=sample)) == []
    assert read(said(f"<think>{sample}</think>The note is there already.")) == []
    assert read(said(reasoning=f"{sample}\nNo, that would be wrong.")) in ([], "it holds a broken call")


@each_sample
def test_half_a_call_never_runs_with_half_a_value(sample):
    for end in range(len(sample)):
        calls = read(said(sample[:end]))
        if isinstance(calls, list):
            assert all(value == ARGS[key] for _, args in calls for key, value in args.items()), sample[:end]


@each_sample
def test_without_parsing_the_model_is_not_blamed(sample):
    failed = Call(tool="bash", args={"command": "mv a b/"}, result=ToolResult(success=False))
    first = Step(number=1, reply=said(), calls=(failed,))
    for reply in (said(sample), said(reasoning=sample)):
        assert diagnosis(first, Step(number=2, reply=reply)) == ("unreadable_reply", "scaffold")


@pytest.mark.parametrize("text", ['[bash(command="ls")]', '[TOOL_CALLS]bash[ARGS]{"command": "ls"}'])
def test_markup_is_not_a_shell_command(text):
    assert read(said(text), "text", SPECS[:1]) == [("bash", {"command": "ls"})]
    ran = Call(tool="bash", args={"command": text}, result=ToolResult(success=False))
    assert diagnosis(Step(number=1, reply=said(text), calls=(ran,))) == ("unreadable_reply", "scaffold")


@pytest.mark.parametrize(
    ("name", "tool", "blamed"),
    [
        *(
            (name, "bash", ("unreadable_reply", "scaffold"))
            for name in (
                "bash<|channel|>commentary",
                "functions.bash",
                "bash:0",
                "functions.bash:12",
                "bashjson",
                " Bash\n",
            )
        ),
        *((name, name, ("made_up_tool", "model")) for name in ("rebash", "bash_history", "files.note")),
    ],
)
def test_a_garbled_name(name, tool, blamed):
    reply = said(calls=(ToolCall(id="1", name=name, arguments='{"command": "ls"}'),))
    assert read(reply) == [(tool, {"command": "ls"})]
    refused = Call(tool=name, invalid="unknown_tool", result=ToolResult(success=False))
    assert diagnosis(Step(number=1, reply=reply, calls=(refused,))) == blamed


def test_nested_elements_get_the_types_of_their_schema():
    row = {"type": "object", "properties": NOTE.parameters["properties"]}
    tool = NOTE.but(parameters={"properties": {"rows": {"type": "array", "items": row}}})
    args = {"rows": [ARGS, {"id": "1", "count": 1, "text": "", "tags": []}]}
    assert read(said(minimax_call(args)), tools=(tool,)) == [("note", args)]


def test_each_call_in_a_list_keyed_by_tool_runs():
    text = f'<|tools_prefix|>[{{"note": {JSON}}}, {{"bash": {{"command": "ls"}}}}]<|tools_suffix|>'
    assert read(said(text)) == [("note", ARGS), ("bash", {"command": "ls"})]


def test_a_message_to_the_user_is_no_call():
    assert (
        read(said(f"to=self<|message|>{WHOLE}? No.<|eom|><|start|>assistant to=user<|message|>Done.")) == []
    )


def test_a_copy_of_a_tools_definition_is_no_call():
    assert read(said(json.dumps({"type": "function", "function": NOTE.model_dump()}))) == []


def test_a_made_up_result_is_one_kind_with_and_without_parsing():
    step = Step(number=1, reply=said("<tool_response>\n{}\n</tool_response>"))
    full, asked_again = Scaffold(name="full", modules={"parsing": {}}), step.but(unreadable="x")
    assert diagnosis(step) == ("made_up_result", "model")
    assert diagnosis(asked_again, scaffold=full, stop_reason="format_error") == ("made_up_result", "model")
    assert diagnosis(asked_again, Step(number=2, reply=said("Done.")), scaffold=full)[0] == "made_up_result"


def test_a_check_that_timed_out_is_named():
    slow = Call(tool="bash", args={"command": "make"}, result=ToolResult(success=False, timed_out=True))
    step = Step(number=1, reply=said(), calls=(slow,))
    assert diagnosis(step, check=Output(exit_code=None, timed_out=True)) == ("check_timed_out", "unknown")


PIECES = [sample[start : start + 40] for sample in SAMPLES.values() for start in range(0, len(sample), 40)]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_mixed_up_markup_gives_calls_that_can_be_stored(text):
    calls = read(said(text))
    assert json.loads(json.dumps(calls, allow_nan=False)) == (
        calls if isinstance(calls, str) else [list(call) for call in calls]
    )
