"""Scaffold modules: each fills some slots of the loop, and can be switched off by itself."""

from typing import TYPE_CHECKING

from rigsplit.util.plugins import Registry

if TYPE_CHECKING:
    from rigsplit.agent.modules.base import Module

# The loop asks them in this order.
_NAMES = ("parsing", "policy", "truncation", "history", "timeout", "tracking", "recovery")
MODULES: "Registry[type[Module]]" = Registry(
    "modules", {name: f"rigsplit.agent.modules.{name}:{name.title()}" for name in _NAMES}
)
