"""A file by its content, as tasks and scaffolds bring it."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import GetPydanticSchema, SerializationInfo, ValidationInfo
from pydantic_core import core_schema

from rigsplit.core.frozen import Frozen


@dataclass(frozen=True, eq=False)
class Content:
    """Bytes that stay on disk until they are needed."""

    sha256: str
    read: Callable[[], bytes] = field(repr=False)

    @classmethod
    def of(cls, data: "bytes | Content") -> "Content":
        return data if isinstance(data, Content) else cls(hashlib.sha256(data).hexdigest(), lambda: data)

    def __bytes__(self) -> bytes:
        return self.read()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, bytes | Content) and self.sha256 == Content.of(other).sha256

    def __hash__(self) -> int:
        return hash(self.read())  # as for the bytes that it equals

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (self.read(),)  # another process cannot reach the place where it is kept


def _validate(value: Any, as_bytes: Callable[[Any], bytes], info: ValidationInfo) -> Any:
    if isinstance(value, dict) and info.context:
        return info.context["open_content"](value)
    return value if isinstance(value, Content) else as_bytes(value)


def _serialize(value: bytes | Content, as_bytes: Callable[[bytes], Any], info: SerializationInfo) -> Any:
    if info.context and "refer_to_content" in info.context:
        return info.context["refer_to_content"](Content.of(value))
    return as_bytes(bytes(value))


# In JSON this is base64 text. A caller that keeps contents elsewhere puts two functions in pydantic's context:
# `refer_to_content` gives what is written in their place, and `open_content` turns that back into a Content.
Data = Annotated[
    bytes | Content,
    GetPydanticSchema(
        lambda kind, handler: core_schema.with_info_wrap_validator_function(
            _validate,
            core_schema.bytes_schema(),
            serialization=core_schema.wrap_serializer_function_ser_schema(
                _serialize, schema=core_schema.bytes_schema(), info_arg=True
            ),
        )
    ),
]


class File(Frozen):
    content: Data
    executable: bool = False

    @property
    def data(self) -> bytes:
        return bytes(self.content)
