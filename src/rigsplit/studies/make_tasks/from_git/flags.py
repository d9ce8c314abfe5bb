"""Finds signs that a commit's message is an unfair task. They are guesses, for a person to look at."""

import ast
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from rigsplit.config.tasks.python_project import syntax_tree
from rigsplit.studies.make_tasks.from_git.history import Commit
from rigsplit.util.git import GitError
from rigsplit.util.text import brief, plural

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
_DEFINITION = re.compile(r"\b(?:func(?: \(.*?\))?|function|fn|def|class|struct|type|export const) +(\w+)")
_WELL_KNOWN = {name for kind in (dict, list, set, str, type) for name in dir(kind)}
_Function = ast.FunctionDef | ast.AsyncFunctionDef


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


def flags_of(commit: Commit, fail_before: Sequence[str]) -> dict[str, str]:
    """Return the reason for each flag, by the name that becomes a tag of the task."""
    added, removed = commit.code_lines
    names = ", ".join(f"`{brief(name, 60)}`" for name in _untold_names(commit, fail_before)[:5])
    found = {
        "gives-away-fix": given_away(commit.text, added, removed),
        "says-too-little": too_little(commit.text, len(added)),
        "needs-untold-name": names and f"the tests need {names}, which the text never gives",
    }
    return {name: detail for name, detail in found.items() if detail}


def _offered(tree: ast.Module) -> Iterator[str]:
    """Yield the names by which other code can reach something in this module."""
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name
            case ast.arg():
                yield node.arg
            case ast.Attribute(ctx=ast.Store()):
                yield node.attr
            case ast.Constant(value=str(text)) if text.isidentifier():  # It may be the key of an option.
                yield text
        if isinstance(node, ast.Module | ast.ClassDef):
            for statement in node.body:
                if isinstance(statement, ast.Assign | ast.AnnAssign):
                    names = (one for one in ast.walk(statement) if isinstance(one, ast.Name))
                    yield from (name.id for name in names if isinstance(name.ctx, ast.Store))


def _used(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Attribute():
                yield node.attr
            case ast.keyword(arg=str(name)):
                yield name
            case ast.alias(name=str(name)) | ast.ImportFrom(module=str(name)):
                yield from name.split(".")


def _messages(tree: ast.Module) -> Iterator[str]:
    """Yield the fixed texts of the errors and warnings that the code gives."""
    for node in ast.walk(tree):
        warns = isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "warn"
        if warns or isinstance(node, ast.Raise | ast.Assign):
            yield from _phrases(node)


def _phrases(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and len(node.value.split()) >= 3:
            yield node.value.strip()


def _without_other_tests(tree: ast.Module, deciding: set[str]) -> ast.Module:
    """Empty the tests that do not decide the task. With no names, as for a whole command, all are kept."""
    for node in ast.walk(tree):
        if (
            isinstance(node, _Function)
            and node.name.startswith("test")
            and deciding
            and node.name not in deciding
        ):
            node.body, node.decorator_list = [], []
    return tree


def _is_in_parent(commit: Commit, text: str) -> bool:
    try:
        commit.repository.run("grep", "-qwF", "-e", text, commit.parent)
    except (GitError, ValueError):
        return False
    return True


def _untold_names(commit: Commit, fail_before: Sequence[str]) -> list[str]:
    def tree(at: str, path: str) -> ast.Module:
        return syntax_tree(commit.repository.read_text(at, path))

    code = [path for path in commit.code if path.endswith(".py")]
    new, old = [tree(commit.id, path) for path in code], [tree(commit.parent, path) for path in code]
    offered = {name for one in new for name in _offered(one)} - {
        name for one in old for name in _offered(one)
    }
    for path in set(code) - set(commit.paths_before):
        offered |= set(PurePosixPath(path).with_suffix("").parts)
    other_code, _ = commit.changed_lines([path for path in commit.code if path not in code])
    offered |= set(_DEFINITION.findall("\n".join(other_code)))

    deciding = {test.partition("[")[0].rpartition("::")[2] for test in fail_before if "::" in test}
    test_files = [path for path in commit.tests if path.endswith(".py")]
    tests = [_without_other_tests(tree(commit.id, path), deciding) for path in test_files]
    other_tests, _ = commit.changed_lines([path for path in commit.tests if path not in test_files])
    used = {name for one in tests for name in _used(one)} | set(re.findall(r"\w+", " ".join(other_tests)))

    messages = "\n".join(message for one in new for message in _messages(one))
    phrases = {phrase for one in tests for phrase in _phrases(one) if phrase in messages}
    told = set(re.findall(r"\w+", commit.text.lower(), re.ASCII))
    untold = [name for name in sorted(offered & used - _WELL_KNOWN) if name.lower() not in told]
    untold += [phrase for phrase in sorted(phrases) if phrase.lower() not in commit.text.lower()]
    return [name for name in untold if not (name.startswith("__") or _is_in_parent(commit, name))]
