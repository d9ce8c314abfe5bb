"""The one list of what must be redacted from a run."""

import os
from collections.abc import Iterable

from rigsplit.config.keys import model_keys
from rigsplit.core.experiment import ModelSpec
from rigsplit.core.run_spec import RunSpec
from rigsplit.models.providers import secret_variables
from rigsplit.util.redaction import Redactor


def key_variables(models: Iterable[ModelSpec]) -> tuple[str, ...]:
    return tuple(sorted({name for model in models for name in secret_variables(model)}))


def redactor_for(spec: RunSpec) -> Redactor:
    """Keys that the run does not use count too, since any key may lie in a folder that the task mounts."""
    keys = model_keys([*key_variables(spec.models), *spec.key_variables])
    return Redactor([*keys, *map(os.environ.get, spec.task.secret_variables)])
