"""Model APIs. `APIS[spec.api](spec)` gives a `Model`."""

from typing import TYPE_CHECKING

from rigsplit.util.plugins import Registry
from rigsplit.wire import CODECS

if TYPE_CHECKING:
    from rigsplit.models.base import Model

APIS: "Registry[type[Model]]" = Registry(
    "models",
    {
        **dict.fromkeys(CODECS, "rigsplit.models.remote:RemoteModel"),
        "simulated": "rigsplit.models.simulated:Simulated",
    },
)
