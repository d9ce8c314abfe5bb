"""Allow and block lists, applied to every command of the parsed line. A guard rail: the sandbox is the wall."""

from typing import Annotated

from pydantic import StringConstraints

from rigsplit.agent.modules.base import Module
from rigsplit.core.frozen import Frozen
from rigsplit.core.trace import Call
from rigsplit.tools.shell_line import DANGEROUS, Command, blocked_by, commands, functions

Rule = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_HARMLESS = frozenset(
    "cd echo export pwd printf true false test [ : set unset read wait exit return shift break continue "  # noqa: SIM905
    "pushd popd type jobs disown".split()
)
_TRANSPARENT = frozenset({"nohup", "setsid", "env", "time", "timeout", "nice", "command", "exec", "stdbuf"})


class Policy(Module):
    class Settings(Frozen):
        allow: tuple[Rule, ...] | None = None
        block: tuple[Rule, ...] = DANGEROUS

    def refuse(self, call: Call) -> str | None:
        if call.command is None:
            return None
        if rule := blocked_by(call.command, self.settings.block):
            reason = f"`{rule}` is not permitted"
        elif self.settings.allow is not None and (stranger := self._not_allowed(call.command)):
            reason = f"`{stranger}` is not among the allowed commands ({', '.join(self.settings.allow)})"
        else:
            return None
        self.intervene(f"blocked: {reason}")
        return f"blocked by policy: {reason}. Nothing on this line was run."

    def _not_allowed(self, line: str) -> str | None:
        known = _HARMLESS | functions(line)

        def allowed(command: Command) -> bool:
            if command.program in known or (command.wraps and command.program in _TRANSPARENT):
                return True
            return any(map(command.matches, self.settings.allow))

        return next((command.program for command in commands(line) if not allowed(command)), None)
