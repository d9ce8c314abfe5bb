"""Keeps the head and tail of long output."""

from typing import Any

from pydantic import PositiveInt
from pydantic_core import to_json

from rigsplit.agent.modules.base import Module
from rigsplit.core.frozen import Frozen
from rigsplit.core.text import head_and_tail
from rigsplit.core.trace import Call


class Truncation(Module):
    class Settings(Frozen):
        max_chars: PositiveInt = 16_000

    def show(self, call: Call, view: dict[str, Any]) -> dict[str, Any]:
        for key in ("data", "error"):
            text = view[key] if isinstance(view[key], str) else to_json(view[key] or "").decode()
            if view[key] and len(text) > self.settings.max_chars:
                self.intervene(f"cut {len(text):,} characters to {self.settings.max_chars:,}")
                view = view | {key: head_and_tail(text, self.settings.max_chars)}
        return view
