"""Changes to a scaffold, and the failures that they aim at. A search can change only what an Edit can say."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import JsonValue

from rigsplit.agent.texts import default_texts, join_paragraphs
from rigsplit.core.experiment import Scaffold
from rigsplit.core.files import File
from rigsplit.core.frozen import Frozen
from rigsplit.core.phrase import Phrase
from rigsplit.core.score import Diagnosis, Score
from rigsplit.core.task import Task
from rigsplit.core.trace import Trace


class Aim(Frozen):
    """A group of failed runs that an edit is meant to fix."""

    cause: Phrase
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


@dataclass(frozen=True)
class Failure:
    run_id: str
    task: Task
    trace: Trace
    score: Score
    diagnosis: Diagnosis

    @property
    def sign(self) -> tuple[str, Phrase]:
        return self.diagnosis.kind, self.diagnosis.cause


Group = list[Failure]


def grouped(failures: Iterable[Failure]) -> list[Group]:
    """The largest group comes first. No edit can fix a broken task or machine, so those are left out."""
    groups: dict[tuple[str, Phrase], Group] = {}
    for failure in failures:
        if failure.diagnosis.points_at not in ("task", "infrastructure"):
            groups.setdefault(failure.sign, []).append(failure)
    return sorted(groups.values(), key=len, reverse=True)


def aims_at(groups: Iterable[Group]) -> tuple[Aim, ...]:
    return tuple(
        Aim(cause=group[0].diagnosis.cause, runs=tuple(one.run_id for one in group))
        for group in groups
        if group
    )
