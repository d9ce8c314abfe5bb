"""The variables that an image's start-up files give a terminal, such as an activated conda environment.

Such images are made for agents that work in a terminal, and our shell reads no start-up file. So the
files are read once, before the agent can change them.
"""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from rigsplit.sandbox.environment import SYSTEM_PATH

_PRINT = """for name in $(compgen -e); do
    [[ ${!name} == *$'\\n'* ]] || builtin printf '%s %s=%s\\n' "$0" "$name" "${!name}" >&9
done"""
# Most .bashrc files return at once unless the shell is interactive.
PROBE = "; ".join(
    f"bash {flags} -c {shlex.quote(_PRINT)} {kind} 9>&1 </dev/null &>/dev/null"
    for kind, flags in (("image", "--norc"), ("terminal", "-i"), ("login", "-l -i"))
)
_OF_THE_TERMINAL = re.compile(r"_|PS\d|PROMPT_COMMAND|SHLVL|(OLD)?PWD|TMOUT|LS_\w+|LESS\w*|HIST\w+|PATH")


@dataclass(frozen=True)
class StartUp:
    variables: dict[str, str]  # what the files add or change, with PATH
    fallback_path: dict[str, str]  # PATH alone, with the image's folders first; empty if the files add none


def read_start_up(printed: str, stated: Mapping[str, str]) -> StartUp:
    """Read what `PROBE` printed. A variable that the task states keeps its value, though PATH may grow."""
    image, terminal, login = (
        dict(re.findall(rf"(?m)^{kind} ([A-Za-z_][A-Za-z0-9_]*)=(.*)$", printed))
        for kind in ("image", "terminal", "login")
    )
    variables = {
        name: value
        for shell in (login, terminal)
        for name, value in shell.items()
        if value != image.get(name) and name not in stated and not _OF_THE_TERMINAL.fullmatch(name)
    }
    own, of_terminal, of_login = (
        [folder for folder in shell.get("PATH", "").split(":") if folder]
        for shell in (image, terminal, login)
    )
    # /etc/profile often resets PATH, so the image's own folders are put back behind those that were added.
    usual = {*own, *SYSTEM_PATH.split(":")}
    folders = [*_leading(of_terminal, usual), *_leading(of_login, usual), *of_terminal, *own, *of_login]
    if not own or _joined(folders) == _joined(own):
        return StartUp(variables, {})
    return StartUp(variables | {"PATH": _joined(folders)}, {"PATH": _joined([*own, *folders])})


def _leading(folders: list[str], usual: set[str]) -> list[str]:
    """Return the folders that were put in front of the usual ones."""
    return folders[: next((place for place, folder in enumerate(folders) if folder in usual), None)]


def _joined(folders: list[str]) -> str:
    return ":".join(dict.fromkeys(folders))
