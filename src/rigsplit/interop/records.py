"""Reads other programs' JSON, and says what is wrong with it. A file holds one value, an array or JSON Lines."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rigsplit.core.errors import InputError, Problem
from rigsplit.util.text import brief

Reject = Callable[[Problem], None]  # is told of each record that cannot be read
Records = Iterator[tuple[int, Any]]
MAX_BYTES = 1 << 30  # of one JSON document
_SPACE = re.compile(r"\s*")
_SEPARATORS = re.compile(r"[\s,]*")
_NEXT_LINE_RECORD = re.compile(r"^[{\[]", re.M)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_MOST_BROKEN = 1000  # in one file; finding the line of each takes a pass over the text before it
_DECODER = json.JSONDecoder()


class BadField(ValueError):
    """Its message says what is wrong with a field of a record, and quotes no value."""


@contextmanager
def reading_as(what: str, file: Path) -> Iterator[None]:
    """Turn an error while reading another program's file into an InputError.

    The message quotes no value, because a value may be an API key.
    """
    try:
        yield
    except json.JSONDecodeError as error:
        problem = Problem(f"not valid JSON: {error.msg}", str(file), error.lineno, "copy it again, whole")
        raise InputError(problem) from None
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError) as error:
        cause = "a field has an unexpected type or value"
        if isinstance(error, BadField):
            cause = str(error)
        elif isinstance(error, KeyError):
            cause = f"it lacks {brief(str(error), 40)}"
        elif isinstance(error, UnicodeError):
            cause = "it is not UTF-8 text"
        elif isinstance(error, RecursionError):
            cause = "it is nested too deeply"
        elif isinstance(error, ValidationError):
            cause = brief(" ".join(map(str, [*error.errors()[0]["loc"], error.errors()[0]["msg"]])))
        raise InputError(Problem(f"cannot be read as {what}: {cause}", str(file))) from None


def check_size(size: int, file: Path) -> None:
    if size > MAX_BYTES:
        raise InputError(Problem(f"holds {size:,} bytes of JSON in one piece; the limit is 1 GB", str(file)))


def parse_json(data: bytes) -> Any:
    value = json.loads(data)
    if re.search(rb"\\u[dD][89a-fA-F]", data):  # cut output may end in half an emoji, which cannot be stored
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value


def read_json(file: Path) -> Any:
    """Return the file's JSON value, or None if the file is missing or empty."""
    if not file.is_file():
        return None
    check_size(file.stat().st_size, file)
    with reading_as("JSON", file):
        return parse_json(data) if (data := file.read_bytes()).strip() else None


def decoded(data: bytes, file: Path) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        message = "this is not UTF-8 text, so none of the file was read"
        raise InputError(
            Problem(message, str(file), line, "save it as UTF-8; if it is packed, unpack it")
        ) from None


def read_records(file: Path, reject: Reject) -> Records:
    check_size(file.stat().st_size, file)
    try:
        return split_records(decoded(file.read_bytes(), file), str(file), reject)
    except InputError as error:
        reject(*error.problems)
        return iter(())


def split_records(text: str, file: str, reject: Reject) -> Records:
    """Yield the items of a text that is one JSON array, and otherwise each of its JSON values."""
    start = _skip(_SPACE, text, 0)
    in_array = _is_one_array(text, start)
    place, line, counted = start + 1 if in_array else start, 1, 0
    broken = 0
    while (place := _skip(_SEPARATORS, text, place)) < len(text):
        line, counted = line + text.count("\n", counted, place), place
        if in_array and text[place] == "]":
            return
        try:
            value, end = _DECODER.raw_decode(text, place)
            if _SURROGATE.search(text, place, end):
                value = parse_json(text[place:end].encode())
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else "it is not valid JSON"
            following = _next_record(text, place) if in_array else _NEXT_LINE_RECORD.search(text, place + 1)
            rest = "" if following or not in_array else ", and neither can any after it"
            if isinstance(error, json.JSONDecodeError) and (not following or error.pos < following.start()):
                cause += f" (line {error.lineno}, column {error.colno})"
            reject(Problem(f"this record cannot be read{rest}: {cause}", file, line))
            broken += 1
            if following and broken == _MOST_BROKEN:
                reject(
                    Problem(f"after {broken:,} broken records, the rest of the file is not read", file, line)
                )
                return
            if not following:
                return
            place = following.end() - 1
        else:
            yield line, value
            place = end
    if in_array:
        reject(Problem("the file ends before its array does, so records may be missing", file, line))


def _skip(pattern: re.Pattern[str], text: str, place: int) -> int:
    found = pattern.match(text, place)
    return found.end() if found else place


def _is_one_array(text: str, start: int) -> bool:
    """JSON Lines may hold an array on each line. Its first line is then whole, and another one follows."""
    if not text.startswith("[", start):
        return False
    end = text.find("\n", start)
    whole_line = end > 0 and text[start:end].rstrip().endswith("]")
    more = end > 0 and text.startswith("[", _skip(_SPACE, text, end))
    return not (more and len(text[start:end].strip()) > 1) and not (
        whole_line and text[end:].strip(" \t\r\n,]")
    )


def _next_record(text: str, place: int) -> re.Match[str] | None:
    """Find the item after a broken one: the next line that opens a record at the same depth of indentation."""
    indent = text[text.rfind("\n", 0, place) + 1 : place]
    if indent.strip(" \t[,"):
        return None
    return re.compile(rf"^[ \t,]{{{len(indent)}}}[{{\[]", re.M).search(text, place + 1)
