"""Model APIs. `APIS[spec.api](spec)` gives a `Model`."""

from typing import TYPE_CHECKING

from rigsplit.core.plugins import Registry
from rigsplit.models.providers import api_key

if TYPE_CHECKING:
    from rigsplit.models.base import Model

__all__ = ["APIS", "api_key"]

APIS: "Registry[type[Model]]" = Registry(
    "models",
    {
        "openai": "rigsplit.models.chat:ChatCompletions",
        "openai-responses": "rigsplit.models.responses:Responses",
        "anthropic": "rigsplit.models.anthropic:AnthropicMessages",
        "simulated": "rigsplit.models.simulated:Simulated",
    },
)
