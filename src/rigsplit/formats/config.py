"""Resolves a config and the command line's overrides into an experiment."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from rigsplit.core.experiment import Experiment, ModelSpec
from rigsplit.core.task import Environment
from rigsplit.formats.cells import FLAT_SETTINGS, model_name, read_model, read_scaffolds
from rigsplit.formats.document import path_text, read_document
from rigsplit.formats.environment import merge, read_environment, refuse_exposure
from rigsplit.formats.node import Node, Reading
from rigsplit.formats.tasks import SUITE, read_tasks
from rigsplit.models.providers import key_variable

_FIELDS = [key for key in Experiment.model_fields if key not in ("ablation_of", "source")]
_FLAT_MODEL_KEYS = [key for key in ModelSpec.model_fields if key not in ("name", "model", "concurrency")]
_KEYS = [*_FIELDS, "environment", "model", "max_steps", *FLAT_SETTINGS]
_SEPARATORS = "[@#:\x00-\x1f]"  # of [DB:]NAME[@REVISION][#MODEL/SCAFFOLD]


def load_experiment(
    config: str | Path | None = None,
    *,
    tasks: Sequence[str | Path] = (),
    name: str | None = None,
    models: Sequence[str] = (),
    scaffolds: Sequence[str] = (),
    repeats: int | None = None,
    concurrency: int | None = None,
    sandbox: str | None = None,
    network: bool = False,
    need_tasks: bool = True,
    need_models: bool = True,
) -> Experiment:
    """Keyword arguments override the config. Raises one InputError for all problems, the tasks' too."""
    reading = Reading()
    node = _read_config(config, reading)
    task_nodes = reading.node([str(path) for path in tasks], name="--tasks").items()
    if node is None:
        read_tasks(task_nodes, reading)
        reading.finish()
    assert node is not None

    entries: dict[str, Any] = {key: node[key] for key in _FIELDS if key in node}
    overrides = {"name": name, "repeats": repeats, "concurrency": concurrency, "sandbox": sandbox}
    entries |= {key: reading.node(new, name=f"--{key}") for key, new in overrides.items() if new is not None}
    entries["name"] = _name(entries.get("name"), config, tasks)
    if entries.get("sandbox"):
        from rigsplit.sandbox import BACKENDS

        entries["sandbox"] = entries["sandbox"].choice("sandbox", ["auto", *BACKENDS.names()])

    sampling = bool(node["allow_sampling"] and node["allow_sampling"].read(bool))
    listed = _models(node, sampling)
    chosen = [
        listed[each] if each in listed else _new_model(node, each, sampling) for each in dict.fromkeys(models)
    ]
    if need_models and not listed and not chosen:
        node["models"].problem("no model is given", "add `models: [NAME]` to a config, or pass --model NAME")
    judge = read_model(node["judge"], sampling) if node["judge"] else None

    environment = read_environment(node["environment"], in_config=True)
    environment = environment.but(network=True) if network else environment
    _keep_keys_out(node["environment"], environment, [*listed.values(), *chosen, judge])

    task_nodes = task_nodes or node["tasks"].items()
    if need_tasks and not task_nodes:
        node["tasks"].problem(
            "no tasks are given", "add `tasks: [FOLDER]` to a config, or pass --tasks FOLDER"
        )
    max_turns = node["max_steps"].read(PositiveInt) if node["max_steps"] else None
    loaded = [
        task.but(environment=merge(environment, task.environment))
        for task in read_tasks(task_nodes, reading, max_turns)
    ]
    own_scripts = [path for path in reading.scripts if not path.is_relative_to(SUITE.resolve())]
    refuse_exposure(node["environment"], own_scripts)
    entries |= {
        "tasks": loaded,
        "models": list(filter(None, chosen or listed.values())),
        "scaffolds": read_scaffolds(node, reading.node(list(scaffolds), name="--scaffold").items()),
        "judge": judge,
        "source": path_text(os.path.abspath(config)) if config else "",
    }
    experiment = node.build(Experiment, entries)
    reading.finish()
    assert experiment is not None
    return experiment


def _read_config(config: str | Path | None, reading: Reading) -> Node | None:
    node = reading.node({}) if config is None else read_document(Path(config), reading)
    if node is None:
        return None
    if node and not node.is_table:
        node.problem(
            "is not a table of keys and values", "write `key: value`, with an ASCII colon and a space"
        )
        return None
    if "task_id" in node or "expected_final_state" in node:
        node.problem("is a task, not a config", "give it with --tasks")
        return None
    for key in _FLAT_MODEL_KEYS:
        if key in node and "models" in node:
            node[key].problem(f"{key} is a setting of one model", "move it into each entry of models")
    node.table([*_KEYS, *_FLAT_MODEL_KEYS])
    return node


def _name(node: Node | None, config: str | Path | None, tasks: Sequence[str | Path]) -> str:
    if node:
        name = node.text()
        if re.search(_SEPARATORS, name):
            node.problem(
                f"the name {node} holds @, # or :", "these separate a name from its revision and cell"
            )
        return name
    stems = [Path(os.path.abspath(path)).stem for path in ([config] if config else tasks)]
    return re.sub(_SEPARATORS, "-", path_text("+".join(stems))) or "experiment"


def _models(config: Node, sampling: bool) -> dict[str, ModelSpec | None]:
    if config["model"] and config["models"]:
        config["model"].problem("the config has both model and models", "list every model under models")
    nodes = config["models"].items() or [_with_flat_keys(config, item) for item in config["model"].items()]
    models: dict[str, ModelSpec | None] = {}
    for node in nodes:
        if (name := model_name(node)) in models and name:
            node.problem(f"two models are named {name!r}", "give each its own name, and its id under `model`")
        models[name] = read_model(node, sampling)
    return models


def _new_model(config: Node, name: str, sampling: bool) -> ModelSpec | None:
    return read_model(_with_flat_keys(config, config.reading.node(name, name="--model")), sampling)


def _with_flat_keys(config: Node, model: Node) -> Node:
    flat = {key: config[key] for key in _FLAT_MODEL_KEYS if key in config}
    return model.holding(flat | (model.table() if model.is_table else {"name": model}))


def _keep_keys_out(node: Node, environment: Environment, models: Sequence[ModelSpec | None]) -> None:
    variables = {variable for model in models if model and (variable := key_variable(model))}
    keys = {key for variable in variables if len(key := os.environ.get(variable, "")) >= 16}
    for secret in node["secrets"].items():
        if (name := str(secret.value)) in variables or (
            name in environment.secrets and os.getenv(name) in keys
        ):
            secret.problem(
                f"{name} holds a model's key, which must not reach a sandbox", "remove it from secrets"
            )
    for name, value in environment.env.items():
        if any(key in value for key in keys):
            node["env"][name].problem(
                f"{name} holds a model's key, which must not reach a sandbox", "remove it"
            )
