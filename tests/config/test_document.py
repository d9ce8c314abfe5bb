import contextlib
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rigsplit.config.document import MAX_TEXT_BYTES, MAX_VALUES, parse
from rigsplit.config.node import Loading
from rigsplit.config.tasks.layouts import KEYS
from rigsplit.core.errors import InputError

quick = settings(derandomize=True, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck))
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param(BOMB, "with its aliases expanded", id="alias bomb"),
        pytest.param(
            f"a: &a {'x' * 20_000}\nb: [{'*a,' * 500}]", "with its aliases expanded", id="text bomb"
        ),
        pytest.param("a: " + "[" * 100_000, "nested more than 40", id="deep"),
        pytest.param("#" * (MAX_TEXT_BYTES + 1), "over the limit of 1 MB", id="large"),
        pytest.param("- 1\n" * 10 * MAX_VALUES, "over 20,000 values", id="long", marks=pytest.mark.slow),
        ("a: &a [*a]", "an alias that holds itself"),
        ("name: !!python/name:os.getcwd ''", "c.yaml:1: the YAML tag"),
        ("models:\n\t- m", "indent with spaces"),
        ("name: a\nseed: \x1b", "c.yaml:2: holds the control character U+001B"),
        ("name: 'a\nseed: 1", "on line 1"),
        ("```yaml\nmodel: m\n```", "remove the Markdown fence"),
        ("model:\xa0m\nseed: 1", "no-break"),
        ("model：m\nseed: 1", "ASCII colon"),
        ('{\n  // which one\n  "model": "m"\n}', "start comments with #"),
        ("model:m", "ASCII colon and a space"),
    ],
)
def test_refusals(config, refused, text, expected):
    assert expected in refused(config, text)


def values(words):
    scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
    return st.recursive(
        scalars | words,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
        max_leaves=8,
    )


@quick
@given(
    st.dictionaries(st.text(max_size=20), values(st.text(max_size=20)), max_size=3),
    st.sampled_from([None, 2, "\t"]),
)
def test_json_is_read_as_json_reads_it(value, indent):
    assert parse(json.dumps(value, indent=indent), Path("c.json"), Loading()).plain() == value


@quick
@given(st.text("ab1 :-[]{},&*!|>?#%'\"\\\n\t<.=_", max_size=30))
def test_any_text_gives_a_document_or_a_problem(text):
    loading = Loading()
    assert parse(text, Path("c.yaml"), loading) is not None or loading.problems


WORDS = st.sampled_from(
    [
        *("name", "base", "full", "history", "policy", "allow", "price", "input", "base_url", "extra_body"),
        *("temperature", "python", "mounts", "env", "secrets", "limits", "disk_mb", "builtin", "difficulty"),
        *("step", "weight", "called", "before", "check", "tool", "args", "call", "error", "plan", "files"),
        *(
            "setup_script",
            "check_script",
            "bash",
            "command",
            "check.sh",
            "t",
            "",
            " ",
            "(",
            "'",
            "\0",
            "x" * 300,
        ),
    ]
)
CONFIG_KEYS = ["name", "models", "judge", "scaffolds", "environment", "tasks", "run_limits", "sandbox"]


@quick
@given(st.dictionaries(st.sampled_from([*CONFIG_KEYS, "max_steps", "allowed_commands"]), values(WORDS)))
def test_any_config_gives_an_experiment_or_problems(config, value):
    with contextlib.suppress(InputError):
        experiment = config(json.dumps({"models": ["m"], "tasks": ["t"]} | value), tasks=())
        assert experiment.model_validate_json(experiment.model_dump_json()) == experiment


@quick
@given(st.dictionaries(st.sampled_from(KEYS), values(WORDS)))
def test_any_settings_give_a_task_or_problems(task, value):
    with contextlib.suppress(InputError):
        loaded = task(json.dumps(value))
        assert loaded.model_validate_json(loaded.model_dump_json()) == loaded
