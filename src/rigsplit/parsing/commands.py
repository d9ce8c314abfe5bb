"""Tells a shell command from the words and the code fences around it."""

import re
from collections.abc import Iterator
from itertools import takewhile

from rigsplit.parsing.exact import is_prose

_QUOTED = re.compile(r"""\\.|'[^']*+'|"(?:[^"\\]|\\.)*+"|`[^`]*+`|(?<!\S)#[^\n]*+""", re.S)
_HEREDOC = re.compile(r"""<<-?[ \t]*+\\?["']?([^\s"';|&<>)]*+)""")
# No program has one of these names, so a script that ends with such a line would fail.
_SENTENCE = re.compile(
    r"(?:I|We|You|It|This|That|These|The|Then|Now|Next|Let|Note|After|Once|Here|Please|If|Done|DONE|Explanation)"
    r"(?:[ ,:.!'’]|\Z)|[^\x00-\x7f][^\s=/]*[。：！？，]"
)
_FENCE_LINE = re.compile(r"```[ \t]*+([\w+-]*+)\Z")
_SHELLS = ("bash", "sh", "shell", "zsh", "console")
_COMMAND = re.compile(
    r"(?:\$ |\.{1,2}/|/(?:usr/)?s?bin/|\[ |[\w.-]++ (?:--?[a-zA-Z]|[^\n]*?(?:&&|<<|2>))"
    r"|(?:awk|bash|cat|cd|chmod|cp|curl|cut|date|diff|echo|env|export|find|for|git|go|grep|head|if|jq|ln|ls|make"
    r"|mkdir|mv|node|npm|pip3?|printf|pwd|pytest|python3?|rm|Rscript|sed|sh|sort|sqlite3|sudo|tail|tar|tee|touch"
    r"|tr|uniq|unzip|wc|wget|which|while|zip)(?:\s|\Z))"
)
_ASKS_TO_RUN = re.compile(
    r"(?i)\b(?:run|execute|command|try|let me|let's|I will|I'll|next)\b|运行|执行|命令|让我|我来|先|接下来"
)
_PROGRAM = re.compile(r"[a-z_][\w./-]*+(?:\s|\Z)|\w++=")
_SHOWS_CONTENT = re.compile(
    r"(?i)\b(?:here(?: is|'s| are)|below is)\b.*\b(?:contents?|output|results?)\b"
    r"|\b(?:contains|reads|looks? like(?: this)?|(?:contents?|output|result)(?: is| was| will be)):\Z"
    r"|\A\W*(?:contents?|output|result|[\w/-]+\.\w+)\W*\Z|(?:内容|输出|结果)(?:如下|是|为)"
)


def without_quotes(script: str) -> str:
    """Blank out the quoted text and the comments of a script, keeping every other character in its place."""
    return _QUOTED.sub(lambda quoted: " " * (len(quoted[0]) - 1) + "_", script)


def without_closing_words(script: str) -> str:
    """Drop the sentences that follow a script. Any line that the shell could have run stays."""
    lines, end = without_quotes(script).split("\n"), len(script)
    while len(lines) > 1:
        start = end - len(lines[-1])
        is_sentence = _SENTENCE.match(script[start:end]) and not re.search(r"[;|&]|\A[^()]*+\)", lines[-1])
        if lines[-1].strip() and not is_sentence:
            break
        lines.pop()
        end = start - 1
    kept = script[:end].rstrip()
    markers = _HEREDOC.findall(kept)
    if kept.endswith(("|", "&&")) or (markers and kept.rpartition("\n")[2] != markers[-1]):
        return script  # The sentences are part of the command.
    return kept


def _shows_content(lead_in: str) -> bool:
    lead_in = lead_in.strip()[-200:]
    return bool(_SHOWS_CONTENT.search(lead_in)) and not re.search(r"(?i)\bcommand\b|命令", lead_in)


def _fences(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield the words before each code fence, its language and its body."""
    lead_in, language = "", None
    body: list[str] = []
    for line in text.split("\n"):
        bare = line.rstrip()
        if language is None:
            if opening := _FENCE_LINE.search(bare):
                lead_in, language, body = bare[: opening.start()].strip() or lead_in, opening[1].lower(), []
            else:
                lead_in = bare or lead_in
        elif bare.endswith("```"):
            yield lead_in, language, "\n".join([*body, bare.removesuffix("```")]).strip()
            lead_in, language = "", None
        else:
            body.append(line)


def fenced_command(text: str) -> str | None:
    """Return the first fence that holds a command, and not a file's content or a program's output."""
    for lead_in, language, body in _fences(text):
        if _shows_content(lead_in):
            continue
        first = next((line for line in body.split("\n") if line.strip() and not line.startswith("#")), "")
        announced = _ASKS_TO_RUN.search(lead_in) if lead_in else _PROGRAM.match(first)
        is_command = _COMMAND.match(first) or (announced and not is_prose(first))
        if language in _SHELLS or (not language and is_command):
            return body.removeprefix("$ ")
    return None


def command_in_prose(text: str) -> str | None:
    lines = [re.sub(r"^(?:\$|(?:Command|Action|命令)[:：])\s*", "", line) for line in text.splitlines()]
    start = next((index for index, line in enumerate(lines) if line.strip() and not is_prose(line)), None)
    if start is not None and "```" not in text:
        if _shows_content("\n".join(lines[:start]).strip().rpartition("\n")[2]):
            return None
        script = "\n".join(lines[start:])
        if "<<" not in script:  # Otherwise later lines of prose may be the command's data.
            commands = takewhile(_may_be_command, without_quotes(script).split("\n"))
            script = script[: len("\n".join(commands))]
        return without_closing_words(script).strip("`\n ")
    quoted: list[str] = re.findall(r"(?<!`)(?:```|`)([^`\n]++)`", text)
    if len(quoted) == 1 and re.search(
        r"(?i)\b(run|execute)\b|[:：]\s*`(?!``\w*\n)|^`(?!``\w*\n)|运行|执行", text
    ):
        return quoted[0]
    return None


def _may_be_command(line: str) -> bool:
    return not is_prose(line) or bool(_COMMAND.match(line) and not _SENTENCE.match(line))
