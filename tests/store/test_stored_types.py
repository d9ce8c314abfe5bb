"""Every value that a released format stored is still there once its database is opened.

If this fails after a change to a stored type, add a step to the newest migration, and then a line to MOVED.
"""

import base64
import hashlib
import json
import re
from functools import cache
from typing import get_args

import pytest
from pydantic import TypeAdapter

from rigsplit.core.errors import StopReason
from rigsplit.store import Store
from rigsplit.store.searches import Searches
from rigsplit.studies.improve.confirming import Verdict
from rigsplit.studies.improve.search import Finding
from rigsplit.studies.why.conclusion import load_conclusion
from tests.support.databases import DUMPS, restore
from tests.support.project import sql

# Regexes for the old paths of values that now stand elsewhere in the same record.
MOVED = [
    r"^step_records\.note$",  # to `exit_report`, where it said how an outside agent ended
    r"^attempts\.recorded\b",  # to `recording.answers`
    r"\.(files|hidden_files|tests)\..*\.data$",  # to `content`
    r"\.harbor\b",  # to `service` and `check.verifier`
]
# Regexes for the old paths of values that are gone on purpose. Each needs its reason.
DROPPED = [
    r"^attempts\.(recorded_only|replayed)\b",  # No stored run had either.
    r"^scores\.judge_usage\.",  # It is a model call now.
    r"\.check\.args\.0=[0-9a-f]{32}$",  # It hashed the tests, which the check now holds.
]
_CONTENT = re.compile(r"\.((files|hidden_files|tests)\..*\.data|harbor\.context)$")
_adapter = cache(TypeAdapter)
_SPECS = ("task", "model", "scaffold")


def leaves(value, path):
    if isinstance(value, dict) and "sha256" in value:
        yield path, value["sha256"]
    elif isinstance(value, dict) and value.keys() == {"id", "values", "text"}:
        yield path, value["text"]
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}.{key}")
    elif _CONTENT.search(path):
        yield path, hashlib.sha256(base64.urlsafe_b64decode(value)).hexdigest()
    elif path.endswith(".command") and str(value).startswith("(imported from "):  # as format 1 said it
        yield path.removesuffix("command") + "imported_from", value[len("(imported from ") : -1]
    else:
        yield path, value


def read_back(record, path):
    context = {"refer_to_content": lambda content: {"sha256": hashlib.sha256(bytes(content)).hexdigest()}}
    return dict(leaves(_adapter(type(record)).dump_python(record, mode="json", context=context), path))


def records(old, store):
    """Yield each record's table, its JSON in the old database, and what today's code reads."""
    tables = {name for (name,) in sql(old, "SELECT name FROM sqlite_master")}

    def rows(table, columns):
        found = sql(old, f"SELECT {columns} FROM {table} ORDER BY rowid") if table in tables else []
        return [(*row[:-1], json.loads(row[-1])) for row in found if row[-1]]

    specs, searches = dict(rows("specs", "hash, json")), Searches(store)
    traces = {run_id: store.trace(run_id) for run_id, _ in rows("attempts", "id, spec")}
    calls = {run_id: iter(trace.model_calls) for run_id, trace in traces.items()}
    for run_id, spec in rows("attempts", "id, spec"):
        yield "attempts", spec | {kind: specs[spec[kind]] for kind in _SPECS}, store.run_spec(run_id)
    for revision, fields in rows("revisions", "id, json"):
        fields |= {f"{kind}s": [specs[one] for one in fields[f"{kind}s"]] for kind in _SPECS}
        yield "revisions", fields, store.experiment(revision)
    for run_id, number, fields in rows("step_records", "run_id, step, json"):
        yield "step_records", fields, traces[run_id].steps[number - 1]
    for run_id, fields in rows("endings", "run_id, json"):
        yield "endings", fields, traces[run_id].ending
    for run_id, fields in rows("model_calls", "run_id, json"):
        yield "model_calls", fields, next(calls[run_id])
    for run_id, rubric, fields in rows("scores", "run_id, rubric, json"):
        yield "scores", fields, store.scores(run_id)[rubric]
    for run_id, fields in rows("marks", "run_id, json"):
        yield "marks", fields, store.attempt(run_id).mark
    for run_id, key, fields in rows("explanations", "run_id, key, json"):
        yield "explanations", fields, store.opinion(run_id, key)
    for key in filter(lambda key: key.startswith("why:"), specs):
        yield "why", specs[key], load_conclusion(store, key.removeprefix("why:"))
    for key, fields in rows("advice", "key, reply"):
        yield "advice", fields, searches.advice(key)
    for column, kind in {"finding": Finding, "verdict": Verdict}.items():
        for key, fields in rows("confirmations", f"key, {column}"):
            yield column, fields, kind.model_validate_json(getattr(searches.confirmation(key), column))


def matches(patterns, path):
    return any(re.search(pattern, path) for pattern in patterns)


@pytest.mark.parametrize("name", ["format-1", "format-1-varied", "format-2", "format-2-varied"])
def test_no_stored_value_is_lost(name, tmp_path):
    old, lost = restore(name, tmp_path / "old.db"), {}
    with Store(restore(name, tmp_path / "new.db")) as store:
        for table, fields, record in records(old, store):
            now = read_back(record, table)
            for path, value in leaves(fields, table):
                if (
                    (path in now and now[path] == value)
                    or matches(DROPPED, path)
                    or matches(DROPPED, f"{path}={value}")
                ):
                    continue
                if not (matches(MOVED, path) and (not value or value in now.values())):
                    lost[re.sub(r"\.\d+", "", path)] = value, now.get(path, "(no such field)")
    assert lost == {}


def test_a_field_that_was_left_out_keeps_its_default(tmp_path):
    defaults = json.loads((DUMPS / "format-2-defaults.json").read_text())
    old, changed, seen = restore("format-2-varied", tmp_path / "old.db"), {}, set()
    with Store(restore("format-2-varied", tmp_path / "new.db")) as store:
        for table, fields, record in records(old, store):
            stored = dict(leaves(fields, table))
            for path, value in read_back(record, table).items():
                field = re.sub(r"\.\d+", "", path)
                seen.add(field)
                if path not in stored and defaults.get(field, value) != value:
                    changed[field] = defaults[field], value
    assert {path: values for path, values in changed.items() if not matches(MOVED, path)} == {}
    gone = [path for path in defaults if not any(f"{one}.".startswith(f"{path}.") for one in seen)]
    assert [path for path in gone if not matches(MOVED + DROPPED, path)] == []


def test_every_released_stop_reason_is_still_known():
    released = {
        *("done", "max_turns", "timeout", "loop_detected", "context_overflow", "format_error", "refusal"),
        *(
            "budget",
            "resource_limit",
            "provider_error",
            "sandbox_error",
            "setup_error",
            "checker_error",
            "no_outcome",
            "unrecorded_call",
        ),
    }
    assert released <= {reason for kind in get_args(StopReason) for reason in get_args(kind) or [kind]}


def test_an_exit_report_leaves_its_steps_note(tmp_path):
    with Store(path := restore("format-2-varied", tmp_path / "eval.db")) as store:
        steps = [step for (run,) in sql(path, "SELECT id FROM attempts") for step in store.trace(run).steps]
    assert any(str(step.exit_report).startswith("the agent exited 1, having printed:\n") for step in steps)
    assert not any("the agent exited" in step.note for step in steps)
