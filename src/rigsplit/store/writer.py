"""Writes revisions and runs. Each step is durable at once, and each run has one owner at a time."""

import json
import os
import secrets
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import psutil

from rigsplit.core.experiment import Experiment
from rigsplit.core.files import Content
from rigsplit.core.frozen import Frozen, digest
from rigsplit.core.messages import Usage
from rigsplit.core.phrase import Phrase
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.score import Score
from rigsplit.core.task import Task
from rigsplit.core.trace import Ending, Event, Step, Trace, Untouched
from rigsplit.core.version import HARNESS_VERSION
from rigsplit.store.reader import PHRASE, SPEC_TYPES, Revision, Slot, Store, plan_digest

Purpose = Literal["experiment", "fork", "adaptive", "improve"]
# One insert into this view stores a call and adds it to its run's totals. Neither is kept in the file.
# The budget of `run` counts those totals, so what `explain` asks about a run stays out of them.
_COUNTED_CALLS = "CREATE TEMP VIEW counted_calls AS SELECT * FROM model_calls"
_ADD_TO_TOTALS = """CREATE TEMP TRIGGER add_to_totals INSTEAD OF INSERT ON counted_calls BEGIN
    INSERT INTO model_calls
    VALUES (new.run_id, new.role, new.model, new.input_tokens, new.output_tokens, new.cost_usd, new.json);
    UPDATE attempts SET input_tokens = input_tokens + new.input_tokens,
        output_tokens = output_tokens + new.output_tokens, cost_usd = cost_usd + new.cost_usd,
        known_cost_usd = known_cost_usd + coalesce(new.cost_usd, json_extract(new.json, '$.usage.priced_part_usd'), 0)
    WHERE id = new.run_id AND (new.role != 'advisor' OR purpose = 'improve');
END"""


def _identify(pid: int) -> str | None:
    """Tells a live process from a later one with the same id."""
    try:
        process = psutil.Process(pid)
        return (
            None
            if process.status() == psutil.STATUS_ZOMBIE
            else f"{pid} {process.create_time() - psutil.boot_time():.1f}"
        )
    except psutil.Error:
        return None


def is_alive(owner: str | None) -> bool:
    return owner is not None and _identify(int(owner.split()[0])) == owner


class Writer(Store):
    def __init__(self, path: str | Path) -> None:
        super().__init__(path, create=True)
        self.query(_COUNTED_CALLS)
        self.query(_ADD_TO_TOTALS)
        self._owner = _identify(os.getpid())
        self._saved: dict[int, tuple[Frozen, str]] = {}  # holds each spec, so that its id stays its own

    def _save_spec(self, spec: Frozen) -> str:
        """Each file's content is stored once, and the spec's JSON holds only its hash."""
        if id(spec) not in self._saved:
            contents: list[Content] = []

            def refer(content: Content) -> dict[str, str]:
                contents.append(content)
                return {"sha256": content.sha256}

            text = spec.model_dump_json(context={"refer_to_content": refer})
            with self.transaction():
                for content in contents:
                    if not self.query("SELECT 1 FROM contents WHERE sha256 = ?", content.sha256):
                        self.query("INSERT INTO contents VALUES (?, ?)", content.sha256, content.read())
                self.query("INSERT OR IGNORE INTO specs VALUES (?, ?)", digest(text), text)
            self._saved[id(spec)] = spec, digest(text)
        return self._saved[id(spec)][1]

    def revise(
        self, experiment: Experiment, slots: Sequence[Slot], not_before: float | None = None
    ) -> Revision:
        """The experiment's newest revision if it planned the same; else, or with `not_before`, a new one."""
        fields = experiment.model_dump(mode="json", exclude={f"{kind}s" for kind in SPEC_TYPES})
        # Each spec has a transaction of its own, so that large files do not keep other commands waiting.
        fields |= {
            f"{kind}s": list(map(self._save_spec, getattr(experiment, f"{kind}s"))) for kind in SPEC_TYPES
        }
        with self.transaction():
            now = time.time()
            if not_before is None and (resumed := self.resumed(experiment, slots)):
                self.query(
                    "UPDATE revisions SET used = ?, json = ? WHERE id = ?",
                    now,
                    json.dumps(fields),
                    resumed.id,
                )
                return resumed
            self.query(
                """INSERT INTO revisions SELECT NULL, ?, coalesce(max(number), 0) + 1, ?, ?, ?, ?, ?
                FROM revisions WHERE experiment = ?""",
                *(
                    experiment.name,
                    plan_digest(experiment, slots),
                    now,
                    now,
                    not_before or 0,
                    json.dumps(fields),
                ),
                experiment.name,
            )
            [(revision_id, number)] = self.query(
                "SELECT id, number FROM revisions WHERE id = last_insert_rowid()"
            )
            self.query_many(
                "INSERT INTO planned VALUES (?, ?, ?, ?, ?, ?, ?, NULL)",
                [(revision_id, *slot) for slot in slots],
            )
        return Revision(revision_id, experiment.name, number, now, not_before or 0)

    def assign(self, revision_id: int, slot: Slot, run_id: str | None) -> None:
        self.query(
            "UPDATE planned SET run_id = ? WHERE (revision, task, model, scaffold, repeat) = (?, ?, ?, ?, ?)",
            run_id,
            revision_id,
            *slot[:4],
        )
        self.query(
            "UPDATE attempts SET rubric = ? WHERE id = (SELECT run_id FROM scores WHERE (run_id, rubric) = (?, ?))",
            *(slot.rubric, run_id, slot.rubric),
        )

    def is_being_made(self, key: str, not_before: float, task: Task) -> bool:
        """Whether a live command is making this run or, if the task is exclusive, any run of the task."""
        running = self.query(
            "SELECT key, started, owner FROM attempts WHERE task = ? AND owner IS NOT NULL", task.id
        )
        return any(
            (task.exclusive or (other_key == key and started >= not_before)) and is_alive(owner)
            for other_key, started, owner in running
        )

    def claim(self, key: str) -> bool:
        """Become the one command that does this work, unless a live one has it."""
        with self.transaction():
            if any(is_alive(owner) for (owner,) in self.query("SELECT owner FROM claims WHERE key = ?", key)):
                return False
            self.query("REPLACE INTO claims VALUES (?, ?)", key, self._owner)
        return True

    def untouched(self, key: str, not_before: float) -> Untouched | None:
        rows = self.query("SELECT json FROM untouched WHERE key = ? AND tried >= ?", key, not_before)
        return Untouched.model_validate_json(rows[0][0]) if rows else None

    def save_untouched(self, key: str, found: Untouched) -> None:
        self.query("REPLACE INTO untouched VALUES (?, ?, ?)", key, time.time(), found.model_dump_json())

    def round_of(self, command: str, experiment: Experiment) -> str:
        """Return a salt for keys that lasts until the round is ended, so that runs behind a URL only finish it."""
        if not any(task.has_url for task in experiment.tasks):
            return ""
        name = f"{command} {experiment.name}"
        self.query("INSERT OR IGNORE INTO rounds VALUES (?, ?)", name, secrets.token_hex(8))
        return str(self.query("SELECT salt FROM rounds WHERE name = ?", name)[0][0])

    def end_round(self, salt: str) -> None:
        self.query("DELETE FROM rounds WHERE salt = ?", salt)

    def release(self, key: str) -> None:
        self.query("DELETE FROM claims WHERE key = ?", key)

    def begin(
        self,
        spec: RunSpec,
        key: str,
        revision_id: int | None,
        purpose: Purpose = "experiment",
        parent: str | None = None,
        label: Phrase | str = "",
    ) -> str:
        run_id = secrets.token_hex(6)
        self.query(
            """INSERT INTO attempts (id, key, revision, task, model, scaffold, repeat, purpose, parent, label, owner,
                started, spec, harness_version, label_phrase) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
            *(run_id, key, revision_id, spec.task.id, spec.model.name, spec.scaffold.name, spec.repeat),
            *(purpose, parent, str(label), self._owner, time.time(), self._spec_json(spec), HARNESS_VERSION),
            PHRASE.dump_json(Phrase.of(label)).decode(),
        )
        return run_id

    def add_whole(self, spec: RunSpec, slot: Slot, trace: Trace, score: Score, old_id: str | None) -> str:
        """Store a run that was made elsewhere, in place of an earlier reading of it if that has `old_id`."""
        assert trace.ending
        with self.transaction():
            if run_id := self.run_with_key(slot.key):  # Another command got here first.
                return run_id
            run_id = self._begin_again(old_id, spec, slot.key) if old_id else self.begin(spec, slot.key, None)
            for step in trace.steps:
                self.record(run_id, step)
            self.set_spending(run_id, trace.ending.usage)
            self.finish(run_id, trace.ending)
            self.save_score(run_id, slot.rubric, score)
        self._saved.pop(id(spec.task), None)  # Each such run has a task of its own, which must not pile up.
        return run_id

    def adopt(self, revision_id: int, runs: Mapping[Slot, str | None]) -> None:
        """Give the revision's slots these runs. One that has no revision yet gets this one."""
        with self.transaction():
            for slot, run_id in runs.items():
                self.assign(revision_id, slot, run_id)
            self.query(
                """UPDATE attempts SET revision = ?1
                WHERE revision IS NULL AND id IN (SELECT run_id FROM planned WHERE revision = ?1)""",
                revision_id,
            )

    def _begin_again(self, run_id: str, spec: RunSpec, key: str) -> str:
        """Empty an imported run, so that this version can store its own reading under the same id."""
        for table in ("step_records", "endings"):
            self.query(f"DELETE FROM {table} WHERE run_id = ?", run_id)
        self.query("UPDATE planned SET key = ? WHERE run_id = ?", key, run_id)
        self.query(
            "UPDATE attempts SET key = ?, task = ?, spec = ?, harness_version = ? WHERE id = ?",
            *(key, spec.task.id, self._spec_json(spec), HARNESS_VERSION, run_id),
        )
        return run_id

    def _spec_json(self, spec: RunSpec) -> str:
        # A fork's steps are in its parent's trace, but a resume needs those of every earlier attempt.
        left_out: dict[str, Any] = dict.fromkeys(SPEC_TYPES, True)
        if not spec.recording.interrupted:
            left_out["recording"] = {"steps"}
        fields = spec.model_dump(mode="json", exclude=left_out)
        return json.dumps(fields | {kind: self._save_spec(getattr(spec, kind)) for kind in SPEC_TYPES})

    def record(self, run_id: str, event: Event) -> None:
        text = event.model_dump_json(exclude_defaults=True)
        if isinstance(event, Step):
            self.query("REPLACE INTO step_records VALUES (?, ?, ?)", run_id, event.number, text)
            return
        usage = event.usage
        self.query(
            "INSERT INTO counted_calls VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(run_id, event.role, event.model, usage.input, usage.output, usage.cost_usd, text),
        )

    def set_spending(self, run_id: str, usage: Usage) -> None:
        """Set the totals of an imported run, whose single calls are not known."""
        self.query(
            "UPDATE attempts SET input_tokens = ?, output_tokens = ?, cost_usd = ?, known_cost_usd = ? WHERE id = ?",
            *(usage.input, usage.output, usage.cost_usd, usage.known_cost_usd, run_id),
        )

    def finish(self, run_id: str, ending: Ending) -> None:
        with self.transaction():
            self.query(
                "INSERT INTO endings VALUES (?, ?)", run_id, ending.model_dump_json(exclude_defaults=True)
            )
            done = "UPDATE attempts SET owner = NULL, finished = ?, stop_reason = ? WHERE id = ?"
            self.query(done, time.time(), ending.stop_reason, run_id)
            if ending.passed is not None:  # No resume will need the copies of the steps' replies.
                self.query(
                    """UPDATE model_calls SET json = json_remove(json, '$.reply') WHERE run_id = ?1 AND role = 'agent'
                    AND json_extract(json, '$.step') <= (SELECT count(*) FROM step_records WHERE run_id = ?1)""",
                    run_id,
                )

    def abandon(self, run_id: str) -> None:
        self.query("UPDATE attempts SET owner = NULL WHERE id = ?", run_id)

    def save_score(self, run_id: str, rubric: str, score: Score) -> None:
        with self.transaction():
            self.query("REPLACE INTO scores VALUES (?, ?, ?)", run_id, rubric, score.model_dump_json())
            self.query("UPDATE attempts SET rubric = ? WHERE id = ?", rubric, run_id)

    def verdicts(self, revision_id: int) -> list[tuple[str, str, int | None, str | None]]:
        """Return the id, rubric, `passed` and `diagnosed_among` of each run of the revision that has a score."""
        return self.query(
            """SELECT run_id, rubric, json_extract(s.json, '$.passed'), json_extract(s.json, '$.diagnosed_among')
            FROM planned p JOIN scores s USING (run_id, rubric) WHERE p.revision = ? ORDER BY p.rowid""",
            revision_id,
        )

    def update_diagnoses(self, scores: Sequence[tuple[str, str, Score]]) -> None:
        """Store the diagnosis of each score, by run and rubric. The rest of the stored score stays as it is."""
        rows = [
            (score.diagnosis.model_dump_json(), score.diagnosed_among, run_id, rubric)
            for run_id, rubric, score in scores
            if score.diagnosis
        ]
        with self.transaction():
            self.query_many(
                """UPDATE scores SET json = json_set(json, '$.diagnosis', json(?), '$.diagnosed_among', ?)
                WHERE run_id = ? AND rubric = ? AND json_extract(json, '$.passed') = 0""",
                rows,
            )
