"""Reads text, YAML and JSON files, within limits of size and nesting."""

import re
import warnings
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, SequenceNode
from ruamel.yaml.composer import Composer, MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from rigsplit.config.node import Loading, Node
from rigsplit.util.text import brief

MAX_TEXT_BYTES = 1 << 20
MAX_DEPTH = 40
MAX_VALUES = 20_000  # this limit and the next apply after YAML aliases are expanded
MAX_CHARACTERS = 8 << 20
_CAUSES = {
    r"\A\s*```": "remove the Markdown fence (```) around it",
    r"^[ -]*\w+:[\xa0\u3000]|^ *[\xa0\u3000]": "replace no-break and full-width spaces with plain ones",
    r"^[ -]*[a-z_]+：": "write `key: value`, with an ASCII colon and a space",
    r"(^|[,{] )\s*//": "start comments with #, not //",
    r"^ *\t+[^\s\"{}\[\]]": "indent with spaces, not tabs",
}
_BULKY = "keep bulky data in a file of its own"
_QUOTE = "check the indentation and brackets; put text that holds `: `, `#`, `*` or `\\` in 'single quotes'"


def read_text(path: Path, loading: Loading) -> str | None:
    """The text with no BOM and with plain newlines, or None after a problem."""
    place = loading.node(None, path)
    try:
        if not path.is_file():
            place.problem("is not a file" if path.exists() else "no such file")
        elif (size := path.stat().st_size) > MAX_TEXT_BYTES:
            place.problem(f"is {size:,} bytes, over the limit of 1 MB", _BULKY)
        elif "\0" in (text := path.read_text(encoding="utf-8-sig")):
            place.problem("is not UTF-8 text: it holds NUL bytes, as UTF-16 does", "save it as UTF-8")
        else:
            return text
    except UnicodeDecodeError as error:
        place.line = error.object.count(b"\n", 0, error.start) + 1
        place.problem("is not UTF-8 text (it may be GBK, UTF-16 or Windows-1252)", "save it as UTF-8")
    except OSError as error:
        place.problem(f"cannot be read: {error.strerror}")
    return None


def read_document(path: Path, loading: Loading) -> Node | None:
    text = read_text(path, loading)
    return None if text is None else parse(text, path, loading)


def parse(text: str, path: Path, loading: Loading) -> Node | None:
    """Parse YAML 1.2, which includes JSON. No message quotes the file, because it may hold an API key."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _CountingComposer
    yaml.max_depth = MAX_DEPTH
    place = loading.node(None, path)
    try:
        with warnings.catch_warnings(action="ignore"):
            documents = [each for each in yaml.compose_all(text) if each.value != ""]
        if len(documents) > 1:
            place.line = documents[1].start_mark.line + 1
            place.problem("a second YAML document starts here", "give each a file of its own")
            return None
        return _Converter(yaml, path, loading).convert(documents[0], "", 0) if documents else place
    except MaxDepthExceededError:
        place.problem(f"is nested more than {MAX_DEPTH} levels deep, or has an alias that holds itself")
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place.line = mark.line + 1 if mark else None
        start = f" ({error.context} on line {error.context_mark.line + 1})" if error.context_mark else ""
        fix = next((fix for cause, fix in _CAUSES.items() if re.search(cause, text, re.MULTILINE)), _QUOTE)
        place.problem(f"not valid YAML or JSON: {brief(str(error.problem))}{start}", fix)
    except ReaderError as error:
        place.line = text.count("\n", 0, error.position) + 1
        place.problem(f"holds the control character U+{error.character:04X}", "remove it")
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        place.problem(f"not valid YAML or JSON: {brief(str(error))}")
    except _TooLarge:
        place.problem(f"holds over {MAX_VALUES:,} values or 8 MB, with its aliases expanded", _BULKY)
    return None


class _TooLarge(Exception):
    pass


class _CountingComposer(Composer):
    """Stops early, since parsing a megabyte of short values takes many seconds."""

    values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.values += 1
        if self.values > MAX_VALUES:
            raise _TooLarge
        return super().compose_node(parent, index)


class _Converter:
    def __init__(self, yaml: YAML, path: Path, loading: Loading) -> None:
        self.yaml, self.path, self.loading = yaml, path, loading
        self.values = self.characters = 0

    def convert(self, source: Any, name: str, depth: int) -> Node:
        node = Node(None, self.loading, self.path, source.start_mark.line + 1, name)
        self.values += 1
        self.characters += len(source.value)
        if depth > MAX_DEPTH:
            raise MaxDepthExceededError
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS:
            raise _TooLarge
        kind = str(source.tag).removeprefix("tag:yaml.org,2002:")
        if kind not in ("map", "seq", "str", "int", "float", "bool", "null", "timestamp", "merge", "value"):
            node.problem(f"the YAML tag {brief(kind, 40)!r} is not supported", "put the text in quotes")
        elif isinstance(source, MappingNode):
            node.value = self._table(source, depth + 1)
        elif isinstance(source, SequenceNode):
            node.value = [self.convert(item, name, depth + 1) for item in source.value]
        else:
            # JSON spells an emoji as two surrogates, which YAML leaves apart.
            node.spelling = source.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            node.value = node.spelling
            if kind in ("int", "float", "bool", "null"):
                try:
                    node.value = self.yaml.constructor.construct_object(source)
                except (ValueError, LookupError):
                    node.value = node.spelling  # such as 0x_, which only looks like a number
        return node

    def _table(self, source: MappingNode, depth: int) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        entries: dict[str, Node] = {}
        for key_source, value_source in source.value:
            key = self.convert(key_source, "", depth)
            item = self.convert(value_source, key.spelling or "", depth)
            item.line = key.line
            if key.spelling is None:
                key.problem("a key is a list or a table", "put text that starts with { or [ in quotes")
            elif str(key_source.tag).endswith(":merge"):
                for other in item.items():
                    merged = other.table() | merged
            elif key.spelling in entries:
                first = entries[key.spelling].line
                key.problem(f"duplicate key {key}, first given on line {first}", "keep one of them")
            else:
                entries[key.spelling] = item
        return merged | entries
