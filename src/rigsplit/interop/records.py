"""Reads other programs' JSON, and says what is wrong with it. A file holds one value, an array or JSON Lines."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from pydantic import ValidationError

from rigsplit.core.errors import InputError, Problem
from rigsplit.util.text import brief

Reject = Callable[[Problem], None]  # is told of each record that cannot be read
Records = Iterator[tuple[int, Any]]
MAX_BYTES = 1 << 30  # of one file
MAX_RECORD = 128 << 20  # of one JSON value that is read whole, which takes several times that in memory
_SPLIT_IT = "write one record a line, as `jq -c '.data[]'` does; for Inspect, `inspect log convert --to eval`"
_CHUNK = 1 << 20
_LOOK_BEHIND = 500  # characters; enough for a record's indentation
_EDGE = 12  # characters; the longest token that is no string or number, an escaped emoji
_SPACE = re.compile(r"\s*")
_SEPARATORS = re.compile(r"[\s,]*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_MOST_BROKEN = 1000  # in one file
_DECODER = json.JSONDecoder()


class _TooLarge(Exception):
    pass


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
    if size > MAX_RECORD:
        raise InputError(
            Problem(f"holds {size:,} bytes of JSON in one piece; the limit is 128 MB", str(file))
        )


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


def check_text(stream: BinaryIO, file: Path) -> None:
    """Raise InputError unless all of the stream is UTF-8."""
    decoder, line = codecs.getincrementaldecoder("utf-8")(), 1
    try:
        while data := stream.read(_CHUNK):
            line += decoder.decode(data).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        message = "this is not UTF-8 text, so none of the file was read"
        raise InputError(
            Problem(message, str(file), line, "save it as UTF-8; if it is packed, unpack it")
        ) from None


def read_records(file: Path, reject: Reject) -> Records:
    if (size := file.stat().st_size) > MAX_BYTES:
        raise InputError(Problem(f"holds {size:,} bytes; the limit is 1 GB", str(file), fix="split the file"))
    try:
        with file.open("rb") as data:
            check_text(data, file)
    except InputError as error:
        reject(*error.problems)
        return
    # The file may still be written to, and then ends in half a character.
    with file.open(encoding="utf-8-sig", errors="replace", newline="\n") as stream:
        yield from split_records(stream, str(file), reject)


class _Window:
    """The part of a text that is being read, so that only one record at a time is in memory."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.text, self.place, self.line = "", 0, 1
        self._cut_from_line = 0  # how much of the window's first line was dropped

    def grow(self) -> bool:
        """Read on, and drop what lies behind. Return False at the end of the stream."""
        if (held := len(self.text) - self.place) > MAX_RECORD:
            raise _TooLarge
        if not (more := self._stream.read(max(_CHUNK, min(held, MAX_RECORD - held)))):
            return False
        drop = max(0, self.place - _LOOK_BEHIND)
        self._cut_from_line = self._column(drop) - 1
        self.text, self.place = self.text[drop:] + more, self.place - drop
        return True

    def move_to(self, place: int) -> None:
        self.line += self.text.count("\n", self.place, place)
        self.place = place

    def skip(self, pattern: re.Pattern[str]) -> str:
        """Move past the pattern, and return the next character, or nothing at the end."""
        while True:
            self.move_to(_skip(pattern, self.text, self.place))
            if self.place < len(self.text) or not self.grow():
                return self.text[self.place : self.place + 1]

    def value(self) -> Any:
        """Read one JSON value. What ends or breaks off at the window's edge may go on beyond it."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.place)
            except json.JSONDecodeError as error:
                at_edge = error.pos > len(self.text) - _EDGE or error.msg.startswith("Unterminated string")
                if not (at_edge and self.grow()):
                    raise
                continue
            if end <= len(self.text) - _EDGE or not self.grow():
                if _SURROGATE.search(self.text, self.place, end):
                    value = parse_json(self.text[self.place : end].encode())
                self.move_to(end)
                return value

    def distance_to_next(self, in_array: bool) -> int | None:
        """Find the record after a broken one: the next line that opens one at the same depth of indentation."""
        indent = self.text[self.text.rfind("\n", 0, self.place) + 1 : self.place] if in_array else ""
        if indent.strip(" \t[,"):
            return None
        opening = re.compile(rf"^[ \t,]{{{len(indent)}}}[{{\[]", re.M)
        while not (found := opening.search(self.text, self.place + 1)):
            if not self.grow():
                return None
        return found.end() - 1 - self.place

    def position(self, place: int) -> str:
        line = self.line + self.text.count("\n", self.place, place)
        return f"line {line}, column {self._column(place)}"

    def _column(self, place: int) -> int:
        newline = self.text.rfind("\n", 0, place)
        return place - newline + (self._cut_from_line if newline < 0 else 0)


def split_records(stream: TextIO, file: str, reject: Reject) -> Records:
    """Yield the items of a text that is one JSON array, and otherwise each of its JSON values."""
    in_array = _is_one_array(stream)
    stream.seek(0)
    window = _Window(stream)
    try:
        yield from _records(window, in_array, file, reject)
    except _TooLarge:
        message = "this record is over the limit of 128 MB, so neither it nor any after it was read"
        reject(Problem(message, file, window.line, _SPLIT_IT))


def _records(window: _Window, in_array: bool, file: str, reject: Reject) -> Records:
    broken = 0
    if in_array:
        window.skip(_SPACE)
        window.move_to(window.place + 1)
    line = 1
    while start := window.skip(_SEPARATORS):
        line = window.line
        if in_array and start == "]":
            window.move_to(window.place + 1)
            if in_array := window.skip(_SEPARATORS) == "[":  # Files that were joined go on with more records.
                window.move_to(window.place + 1)
            continue
        try:
            value = window.value()
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else "it is not valid JSON"
            wrong_at = error.pos - window.place if isinstance(error, json.JSONDecodeError) else None
            following = window.distance_to_next(in_array)
            if wrong_at is not None and (following is None or wrong_at < following):
                cause += f" ({window.position(window.place + wrong_at)})"
            rest = "" if following or not in_array else ", and neither can any after it"
            reject(Problem(f"this record cannot be read{rest}: {cause}", file, line))
            broken += 1
            if following and broken == _MOST_BROKEN:
                reject(
                    Problem(f"after {broken:,} broken records, the rest of the file is not read", file, line)
                )
                return
            if not following:
                return
            window.move_to(window.place + following)
        else:
            yield line, value
    if in_array:
        reject(Problem("the file ends before its array does, so records may be missing", file, line))


def _skip(pattern: re.Pattern[str], text: str, place: int) -> int:
    found = pattern.match(text, place)
    return found.end() if found else place


def _is_one_array(stream: TextIO) -> bool:
    """JSON Lines may hold an array on each line. Its first line is then whole, and another one follows."""
    first = ""
    while not first and (piece := stream.readline(_CHUNK)):
        first = piece.lstrip()
    if not first.startswith("["):
        return False
    while not first.endswith("\n") and (piece := stream.readline(_CHUNK)):
        first = first[-_LOOK_BEHIND:] + piece  # Only the line's end matters, and it may be the whole file.
    first, rest = first.strip(), stream.read(max(_CHUNK, _LOOK_BEHIND))
    if rest.lstrip().startswith("[") and len(first) > 1:
        return False
    return not (first.endswith("]") and rest.strip(" \t\r\n,]"))
