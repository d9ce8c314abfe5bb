"""Finds signs that a commit's message is an unfair task. They are guesses, for a person to look at."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rigsplit.core.text import brief, plural
from rigsplit.studies.make_tasks.from_git.history import Commit
from rigsplit.studies.make_tasks.from_git.new_names import untold_names

_FILLER = re.compile(
    r"an?|the|of|to|in|on|for|and|with|from|by|as|is|it|some|more|also|this|that|fix(e[sd]|ing)?|bug(s|fix)?|issues?"
    r"|close[sd]?|resolve[sd]?|see|add(s|ed|ing)?|updat(e[sd]?|ing)|improve[sd]?|chang(e[sd]?|ing)|tests?|minor|small"
    r"|clean(ups?)?|up|refactor\w*|wip|misc|feat|chore|pr|review|address|feedback|release|version|changelog|authors"
    r"|code|stuff|things|problems?|handling|support"
)
_CHINESE_FILLER = re.compile(
    "修复|修正|修改|更新|优化|问题|错误|测试|代码|添加|增加|一些|一个|若干|[的了和与]"
)
_REFERENCE = re.compile(
    r"https?://\S+|(#|\bissue[ _-]?|\bgh-)\d+|\bv?\d+\.\d+\.\d+|\b[A-Z]{2,}-\d{2,}", re.IGNORECASE
)
_CJK = re.compile("[\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af]")
# A signature, an import or a comment says what is wanted, and not how it is done.
_NOT_LOGIC = re.compile(r"""(def|async def|class|import|from|func|function|fn) |[#@*"']|//|/\*|>>>""")
_OPERATOR = re.compile(r"[=<>+*/%\[]| - |\w\(.*\)")
_STATEMENT = re.compile(r"\b(return|if|elif|while|raise)\b| [-+*/%<>=!]{1,2} ")


class Flag(NamedTuple):
    name: str  # It becomes a tag of the task.
    detail: str


def _squeezed(code: str) -> str:
    return "".join(code.split()).replace("'", '"').rstrip(":;,{")


def given_away(text: str, added: Sequence[str], removed: Sequence[str]) -> str:
    """Return how the text gives the fix away, or empty text."""
    if re.search(r"(?i)\breverts commit\b", text):
        return "it reverts a commit, which the agent can read in the history"
    if re.search(r"(?m)^\s*(@@ -\d|diff --git )", text):
        return "the text holds a diff"
    lines = [line.strip() for line in added if not _NOT_LOGIC.match(line.strip())]
    old, new, told = "\n".join(map(_squeezed, removed)), "\n".join(map(_squeezed, lines)), _squeezed(text)
    for line in lines:
        code = _squeezed(line.removeprefix("return "))
        is_code = _STATEMENT.search(line) and _OPERATOR.search(line) and len(_squeezed(line)) >= 9
        if is_code and code not in old and (_squeezed(line) in told or (len(code) >= 12 and code in told)):
            return f"the text holds the new line `{brief(line, 80)}`"
    for quoted in re.findall(r"`([^`\n]+)`", text):
        code = _squeezed(quoted)
        if len(code) >= 3 and _STATEMENT.search(quoted) and code in new and code not in old:
            return f"the text holds the new code `{brief(quoted, 80)}`"
    return ""


def too_little(text: str, added_lines: int) -> str:
    """Return why the text seems too short, or empty text. Two Chinese characters count as one word."""
    text = _CHINESE_FILLER.sub(" ", _REFERENCE.sub(" ", text)).lower()
    words = {word for word in re.findall(r"\w+", _CJK.sub(" ", text)) if not _FILLER.fullmatch(word)}
    count = len(words) + len(_CJK.findall(text)) // 2
    if count < 3 or (count < 8 and added_lines > 100):
        return f"the text has {plural(count, 'telling word')} for {plural(added_lines, 'new line')} of code"
    return ""


def flags_of(commit: Commit, fail_before: Sequence[str]) -> list[Flag]:
    added, removed = commit.code_lines
    names = ", ".join(f"`{brief(name, 60)}`" for name in untold_names(commit, fail_before)[:5])
    found = [
        Flag("gives-away-fix", given_away(commit.text, added, removed)),
        Flag("says-too-little", too_little(commit.text, len(added))),
        Flag("needs-untold-name", names and f"the tests need {names}, which the text never gives"),
    ]
    return [flag for flag in found if flag.detail]
