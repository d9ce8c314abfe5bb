"""Model APIs. `APIS[spec.api](spec)` gives a `Model`."""

from typing import TYPE_CHECKING

from rigsplit.models.providers import api_key
from rigsplit.util.plugins import Registry
from rigsplit.wire import CODECS

if TYPE_CHECKING:
    from rigsplit.models.base import Model

__all__ = ["APIS", "api_key"]

APIS: "Registry[type[Model]]" = Registry(
    "models",
    {
        **dict.fromkeys(CODECS, "rigsplit.models.remote:RemoteModel"),
        "simulated": "rigsplit.models.simulated:Simulated",
    },
)
