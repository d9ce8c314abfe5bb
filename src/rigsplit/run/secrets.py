"""The one list of what must be redacted from a run."""

import os
from collections.abc import Iterable

from pydantic_core import to_json

from rigsplit.config.keys import model_keys
from rigsplit.core.experiment import ModelSpec
from rigsplit.core.run_spec import RunSpec
from rigsplit.models.providers import secret_variables
from rigsplit.util.key_shapes import KeyHider
from rigsplit.util.redaction import Redactor


def key_variables(models: Iterable[ModelSpec]) -> tuple[str, ...]:
    return tuple(sorted({name for model in models for name in secret_variables(model)}))


def redactor_for(spec: RunSpec) -> Redactor:
    """Keys that the run does not use count too, since any key may lie in a folder that the task mounts."""
    keys = model_keys([*key_variables(spec.models), *spec.key_variables])
    return Redactor([*keys, *map(os.environ.get, spec.task.secret_variables)])


def key_hider_for(spec: RunSpec) -> KeyHider:
    """Checkpoints are judged on the stored trace, so a key that they or the solution name is part of the task."""
    actions = spec.task.solution.actions if spec.task.solution else ()
    rules = [(one.value, one.patterns) for one in spec.task.checkpoints]
    return KeyHider(to_json([rules, actions]).decode())
