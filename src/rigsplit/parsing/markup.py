"""The table of the markup in which model families write a call. A server should turn it into a real call."""

# ruff: noqa: E501

import re
from typing import NamedTuple

from rigsplit.parsing.arguments import (
    MINIMAX_MARK,
    NAME,
    BodyReader,
    Tags,
    read_elements,
    read_gemma,
    read_json,
    read_keyed,
    read_python,
)


class Markup(NamedTuple):
    family: str
    opening: str  # a regex; its one group, if it has one, is the tool's name
    body: BodyReader | None  # None if the opening only announces a call that another entry reads
    source: str  # a file in vLLM's tool_parsers or parser folder, or in SGLang's srt/function_call
    certain: bool = True  # False if ordinary text can look like this, so that the tool must be a real one


def _token(words: str) -> str:
    """Return a regex for <|some_words|>. Families and servers vary the bars and the joining character."""
    return "<[|｜]" + words.replace("_", "[_▁]") + "[|｜]>"


# Every repeat in these regexes is bounded or possessive, which keeps reading linear in time.
_SPACE = r"\s*+"
_ATTRIBUTES = r"[^<>]{0,200}+"
_NAMED = rf""" name=["']?({NAME}){_ATTRIBUTES}>"""
_DSML = r"[|｜]{1,2} ?DSML ?[|｜]{1,2} ?"
_PREFIX = r"(?:\w{1,20}:)?"
_SUFFIX = r"(?::\w{1,20})?"
_BEGIN, _SEP = _token("tool_call_begin") + _SPACE, _token("tool_sep") + _SPACE
_HARMONY_REST = r"(?:\s|<\|(?:channel|constrain)\|>|commentary|analysis|json|code){0,12}+"

_DSML_TAGS = Tags(f"<(?:{_DSML})?parameter{_NAMED}", f"</(?:{_DSML})?parameter>", f"</(?:{_DSML})?invoke>")
_INVOKE_TAGS = Tags(
    f"<{_PREFIX}parameter{_NAMED}", f"</{_PREFIX}parameter>", f"</{_PREFIX}invoke>", trim=True
)
_QWEN_TAGS = Tags(
    f"<parameter=({NAME})>",
    r"</parameter>|\n(?=<parameter=|</function>\s*+</tool_call>)",
    "</function>|</tool_call>",
    trim=True,
)
_GLM_TAGS = Tags(
    f"<(?:longcat_)?arg_key{_SUFFIX}>{_SPACE}({NAME}){_SPACE}</\\w*+{_SUFFIX}>{_SPACE}<\\w*+{_SUFFIX}>",
    f"</(?:longcat_)?arg_value{_SUFFIX}>",
    f"</(?:longcat_)?tool_call{_SUFFIX}>",
)
_KIMI_TAGS = Tags(
    rf'<\|open\|>argument key="({NAME})"{_ATTRIBUTES}<\|sep\|>',
    r"<\|close\|>argument<\|sep\|>",
    r"<\|close\|>call<\|sep\|>",
)
_MINICPM_TAGS = Tags(rf"<param ?{_NAMED.lstrip()}(?:<!\[CDATA\[)?", r"(?:\]\]>)?</param>", "</function>")
_HORIZON_TAGS = Tags(
    rf"<ifm\|arg_key>({NAME})</ifm\|arg_key>{_SPACE}(?:<ifm\|arg_type>[^<]{{0,200}}+</ifm\|arg_type>{_SPACE})?<ifm\|arg_value>",
    r"</ifm\|arg_value>",
    r"</ifm\|tool_call>",
)
_PLAMO = r"<\|plamo:\w{1,40}+(?::plamo)?\|>"

# Where two entries match at the same place, the first one counts.
# fmt: off
MARKUPS = (
    Markup("DeepSeek V3.2 and later", f"<{_DSML}invoke{_NAMED}", _DSML_TAGS, "SGLang deepseekv32_detector.py, deepseekv41_detector.py"),
    Markup("DeepSeek V3, R1", f"{_BEGIN}function{_SEP}({NAME}){_SPACE}(?:```(?:json)?)?", read_json, "SGLang deepseekv3_detector.py"),
    Markup("DeepSeek V3.1", f"{_BEGIN}({NAME}){_SPACE}{_SEP}(?!<)", read_json, "SGLang deepseekv31_detector.py"),
    Markup("Kimi K2", f"{_BEGIN}({NAME}){_SPACE}{_token('tool_call_argument_begin')}", read_json, "SGLang kimik2_detector.py"),
    Markup("Kimi K3", rf'<\|open\|>call tool="({NAME})"{_ATTRIBUTES}<\|sep\|>', _KIMI_TAGS, "SGLang kimik3_detector.py"),
    Markup("gpt-oss, Muse", rf"to=(?!user<|self<)({NAME}){_HARMONY_REST}<\|message\|>", read_json, "SGLang gpt_oss_detector.py; vLLM muse.py"),
    Markup("gpt-oss, with its special tokens dropped", rf"to=(functions\.{NAME}){_HARMONY_REST}(?=\{{)", read_json, "SGLang gpt_oss_detector.py"),
    Markup("GLM, Hunyuan", rf"<(?:longcat_)?tool_call{_SUFFIX}>{_SPACE}({NAME}){_SPACE}(?:<tool_sep{_SUFFIX}>)?(?={_SPACE}[<{{])", _GLM_TAGS, "SGLang glm47_moe_detector.py, hunyuan_detector.py"),
    Markup("Qwen3-Coder, and others such as Seed", f"<function=({NAME})>", _QWEN_TAGS, "SGLang qwen3_coder_detector.py"),
    Markup("MiniMax M2, Step 3", f"<{_PREFIX}invoke{_NAMED}", _INVOKE_TAGS, "SGLang minimax_m2.py, step3_detector.py"),
    Markup("MiniMax M3", f"(?:{MINIMAX_MARK}<tool_call>{_SPACE})?{MINIMAX_MARK}<invoke{_NAMED}", read_elements, "vLLM minimax_m3.py"),
    Markup("MiniCPM 5", f"<function ?{_NAMED.lstrip()}", _MINICPM_TAGS, "vLLM minicpm5xml_tool_parser.py"),
    Markup("K2 Horizon", rf"(?:<ifm\|tool_calls>{_SPACE})?<ifm\|tool_call>{_SPACE}({NAME})", _HORIZON_TAGS, "vLLM k2_horizon_tool_parser.py"),
    Markup("Apertus", _token("tools_prefix"), read_keyed, "vLLM apertus_tool_parser.py"),
    Markup("PLaMo 3", rf"(?:{_PLAMO}){{0,2}}<\|plamo:begin_tool_name:plamo\|>({NAME})(?:{_PLAMO}|json){{1,6}}+", read_json, "vLLM plamo3.py"),
    Markup("Mistral, newer", rf"\[TOOL_CALLS\]{_SPACE}({NAME})(?:\[CALL_ID\]\w*+)?(?:\[ARGS\])?", read_json, "vLLM mistral_tool_parser.py"),
    Markup("Gemma 4, FunctionGemma", rf"(?:<\|tool_call>|<start_function_call>){_SPACE}(?:call)?:({NAME})(?=\{{)", read_gemma, "SGLang gemma4_detector.py; vLLM functiongemma_tool_parser.py"),
    Markup("Hermes, and others such as Qwen", rf"<{_PREFIX}(?:longcat_)?(?:tool|function)_calls?>", None, "SGLang hermes_detector.py"),
    Markup("Mistral, older", r"\[TOOL_CALLS\]", None, "SGLang mistral_detector.py"),
    Markup("Granite 3, and the openings of DeepSeek and Kimi", _token(r"tool_calls?(?:_section)?(?:_begin|_start)?") + f"|<{_DSML}", None, "vLLM granite_tool_parser.py"),
    Markup("Llama 3 and 4", _token("python_(?:tag|start)"), None, "SGLang llama32_detector.py; vLLM llama4_pythonic_tool_parser.py"),
    Markup("Llama, pythonic", rf"(?:\A|(?<=>){_SPACE}\[?|^[ \t]*+\[{_SPACE})(?={NAME}\({_SPACE}(?:\w++ ?=|\)))", read_python, "vLLM llama4_pythonic_tool_parser.py", certain=False),
    Markup("Any family, as a JSON object", rf"""(?=\{{{_SPACE}["']?\w{{1,40}}+["']?{_SPACE}:)""", read_json, "SGLang llama32_detector.py", certain=False),
)
# fmt: on

# A result in the model's own reply is one that no tool gave.
RESULT = re.compile(
    rf"<tool_response>|<tool_result>|\[TOOL_RESULTS\]|{_token('tool_outputs?_begin')}|<\|tool_response>"
    r"|<\|start\|>functions\.|^Observation:",
    re.M,
)
