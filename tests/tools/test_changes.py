"""Differences between JSON values, and the edits that keep the host's copy of a state in step."""

import copy
import json
import random
from types import SimpleNamespace

import pytest

from rigsplit.core.changes import bounded, diff
from rigsplit.tools import state_watch
from rigsplit.tools.functions import ToolState


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"a": 1, "b": 2}, {"b": 2.0, "a": 1}, []),
        ({"a": [1]}, {"a": [True]}, [(("a", 0), "modified", 1, True)]),
        ({"a": None}, {"b": None}, [(("a",), "removed", None, None), (("b",), "added", None, None)]),
        ([1, 2, 3], [1, 3], [((1,), "removed", 2, None)]),
        ([1, 2], [0, 1, 2], [((0,), "added", None, 0)]),
        ([1, 1], [1, 1, 1], [((2,), "added", None, 1)]),
        ({}, [], [((), "modified", {}, [])]),
    ],
)
def test_diff(before, after, expected):
    assert [(one.path, one.kind, one.before, one.after) for one in diff(before, after)] == expected


def test_a_bounded_list_says_what_it_left_out():
    changes = bounded(diff([], ["x" * 9000, *range(59)]))
    assert (len(changes), changes[-1].kind, changes[-1].after) == (51, "omitted", 10)
    assert (changes[0].cut, len(changes[0].after), changes[1].cut) == (True, 2000, False)


def any_value(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([0, 1, 1.0, True, False, None, "", "退款"])
    items = [any_value(rng, depth - 1) for _ in range(rng.randrange(5))]
    return items if rng.random() < 0.5 else {rng.choice("abcdef"): item for item in items}


def change_somewhere(rng, value):
    keys = list(value) if isinstance(value, dict) else list(range(len(value)))
    inner = [value[key] for key in keys if isinstance(value[key], dict | list)]
    if inner and rng.random() < 0.7:
        change_somewhere(rng, rng.choice(inner))
    elif keys and rng.random() < 0.4:
        del value[rng.choice(keys)]
    elif isinstance(value, dict):
        value[rng.choice("abcdef")] = any_value(rng, 2)
    else:
        value.insert(rng.randint(0, len(value)), any_value(rng, 2))


def text(value):
    return json.dumps(value)


def test_the_hosts_copy_follows_any_changes_and_restores_them(monkeypatch):
    monkeypatch.setattr(state_watch, "_PIECE_BYTES", 30)
    for seed in range(100):
        rng = random.Random(seed)
        first = {"a": any_value(rng, 4), "b": any_value(rng, 4)}
        module, restarted = (SimpleNamespace(DB=copy.deepcopy(first)) for _ in range(2))
        watch = state_watch.StateWatch(module, "DB")
        state = ToolState("DB", watch.whole())
        for _ in range(10):
            before = copy.deepcopy(module.DB)
            for _ in range(rng.randrange(4)):
                change_somewhere(rng, module.DB)
            assert state.apply(json.loads(watch.edits())) == diff({"DB": before}, {"DB": module.DB})
            assert text(state.value) == text(module.DB)
        assert text(state.start) == text(first)
        state_watch.StateWatch(restarted, "DB").restore(copy.deepcopy(state.value))
        assert text(restarted.DB) == text(module.DB)


def test_only_the_changed_record_is_sent():
    module = SimpleNamespace(DB={"orders": {str(n): {"paid": 1, "note": "x" * 50} for n in range(2000)}})
    watch = state_watch.StateWatch(module, "DB")
    watch.whole()
    module.DB["orders"]["7"]["paid"] = True
    assert watch.edits().startswith(b'[[["orders","7"],{"paid":true,"note":"' + b"x" * 50 + b'"}]]')
    assert watch.edits() == b"[]\n"
