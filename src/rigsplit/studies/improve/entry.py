"""The candidate as an entry for a config's `scaffolds`, and as a diff."""

import difflib
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import LiteralScalarString

from rigsplit.agent.texts import default_texts
from rigsplit.core.experiment import Scaffold
from rigsplit.core.frozen import digest
from rigsplit.studies.improve.edits import Candidate, Edit, edited
from rigsplit.util.saving import write_file
from rigsplit.util.text import map_text


def write_files(base: Scaffold, edits: Candidate, folder: Path) -> dict[str, str]:
    """Write the candidate's new files, and return where each is. A file that the user has changed is kept."""
    files, places = edited(base, edits).files, {}
    for edit in edits:
        if edit.key != "files":
            continue
        data, attempt = files[edit.name].data, 0
        while True:
            path = (
                folder.absolute()
                / f"improved-{digest(edit.name, edit.text, attempt)[:8]}"
                / Path(edit.name).name
            )
            if not path.exists():
                write_file(path, data)
            if path.read_bytes() == data:
                break
            attempt += 1
        places[edit.name] = str(path)
    return places


def config_entry(base: Scaffold, edits: Candidate, files: dict[str, str]) -> dict[str, Any]:
    """`files` is what `write_files` returned."""
    scaffold = edited(base, edits)
    entry: dict[str, Any] = {"name": scaffold.name, "base": base.name}
    for edit in edits:
        if edit.key == "module":
            entry[edit.name] = False if edit.settings is None else edit.settings
        elif edit.key == "instructions":
            entry["instructions"] = scaffold.instructions
        else:
            entry.setdefault(edit.key, {})[edit.name] = files[edit.name] if edit.key == "files" else edit.text
    return entry


def as_yaml(entry: dict[str, Any]) -> str:
    """Return the entry as one item of a list."""
    yaml, stream = YAML(), io.StringIO()
    yaml.width = 10_000
    yaml.dump([map_text(entry, lambda text: LiteralScalarString(text) if "\n" in text else text)], stream)
    return stream.getvalue()


def _value(scaffold: Scaffold, edit: Edit) -> str:
    if edit.key == "module":
        return json.dumps(scaffold.modules.get(edit.name, False))
    if edit.key == "instructions":
        return scaffold.instructions
    if edit.key == "texts":
        return scaffold.texts.get(edit.name, default_texts()[edit.name])
    if edit.key == "files":
        return scaffold.files[edit.name].data.decode(errors="replace") if edit.name in scaffold.files else ""
    return scaffold.tool_descriptions.get(edit.name, "(the tool's own description)")


def _diff_lines(base: Scaffold, edits: Candidate) -> Iterator[str]:
    new = edited(base, edits)
    for edit in {(edit.key, edit.name): edit for edit in edits}.values():
        place = edit.name if edit.key == "module" else edit.label
        before, after = (_value(one, edit).splitlines() for one in (base, new))
        yield from difflib.unified_diff(
            before, after, f"{base.name}: {place}", f"{new.name}: {place}", lineterm=""
        )


def diff(base: Scaffold, edits: Candidate) -> str:
    return "\n".join(_diff_lines(base, edits))
