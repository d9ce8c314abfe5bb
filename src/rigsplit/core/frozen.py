"""The base of every spec and record, and its content hash."""

import hashlib
import json
from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    """Stored as JSON, so a field added later needs a default."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        defer_build=True,
    )

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def digest(self, *without: str) -> str:
        # Defaults are left out, so that a new field does not make stored runs look stale.
        return digest(self.model_dump(mode="json", exclude_defaults=True, exclude=set(without)))


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]
