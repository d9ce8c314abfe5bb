"""One change to a scaffold. What cannot be written as an Edit cannot be changed by a search."""

from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import JsonValue

from rigsplit.agent.texts import default_texts, join_paragraphs
from rigsplit.core.experiment import Scaffold
from rigsplit.core.files import File
from rigsplit.core.frozen import Frozen


class Aim(Frozen):
    """A group of failed runs that an edit is meant to mend."""

    cause: str
    runs: tuple[str, ...]


class Edit(Frozen):
    key: Literal["module", "instructions", "tool_descriptions", "texts", "files"]
    name: str = ""  # of the module, the tool, the text or the file
    text: str = ""
    replaces: bool = False  # Instructions are otherwise added to the scaffold's own.
    settings: dict[str, JsonValue] | None = None  # None switches the module off
    aims: tuple[Aim, ...] = ()

    @property
    def label(self) -> str:
        if self.key == "module":
            return f"{self.name} {'off' if self.settings is None else 'on'}"
        return f"{self.key} {self.name}".strip()

    def applied_to(self, scaffold: Scaffold) -> Scaffold:
        if self.key == "instructions":
            return scaffold.but(
                instructions=join_paragraphs(None if self.replaces else scaffold.instructions, self.text)
            )
        if self.key == "tool_descriptions":
            return scaffold.but(tool_descriptions=scaffold.tool_descriptions | {self.name: self.text})
        if self.key == "files":
            return scaffold.but(files=scaffold.files | {self.name: File(content=f"{self.text}\n".encode())})
        if self.key == "texts":
            texts = scaffold.texts | {self.name: self.text}
            return scaffold.but(
                texts={name: text for name, text in texts.items() if text != default_texts()[name]}
            )
        assert self.name != "policy"
        modules = {name: settings for name, settings in scaffold.modules.items() if name != self.name}
        if self.settings is not None:
            modules[self.name] = self.settings
        return scaffold.but(modules=modules)


Candidate = tuple[Edit, ...]
UNCHANGED: Candidate = ()


def edited(scaffold: Scaffold, edits: Sequence[Edit]) -> Scaffold:
    for edit in edits:
        scaffold = edit.applied_to(scaffold)
    return scaffold.but(name=f"{scaffold.name}-improved") if edits else scaffold


def merged(candidates: Iterable[Candidate]) -> Candidate:
    """Join candidates. Where two set the same thing, the earlier one wins."""
    kept: dict[tuple[str, str], Edit] = {}
    for candidate in candidates:
        for edit in candidate:
            adds = edit.key == "instructions" and not edit.replaces
            kept.setdefault((edit.key, edit.text if adds else edit.name), edit)
    return tuple(sorted(kept.values(), key=lambda edit: not edit.replaces))


def label_of(candidate: Candidate) -> str:
    return ", ".join(edit.label for edit in candidate) or "unchanged"
