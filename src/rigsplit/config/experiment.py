"""Resolves a config and the command line's overrides into an experiment."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from rigsplit.config.cells import MODEL_KEYS, model_name, read_model
from rigsplit.config.document import read_document
from rigsplit.config.environment import (
    merge,
    names_a_variable,
    read_consent,
    read_environment,
    refuse_exposure,
)
from rigsplit.config.hidden_files import refuse_early_checks
from rigsplit.config.keys import model_keys, without_keys
from rigsplit.config.node import Loading, Node
from rigsplit.config.own_tools import equip, read_tool_sources, warn_of_forgery
from rigsplit.config.repo import refuse_keys, without_own_release
from rigsplit.config.scaffolds import FLAT_SETTINGS, ScaffoldReader
from rigsplit.config.tasks import SUITE, read_tasks
from rigsplit.config.verdicts import refuse_undecidable
from rigsplit.core.experiment import Experiment, ModelSpec, Scaffold
from rigsplit.core.task import Task
from rigsplit.core.text import path_text
from rigsplit.models.providers import secret_variables
from rigsplit.sandbox.private import keep_private

_FIELDS = [key for key in Experiment.model_fields if key not in ("ablation_of", "skipped", "notes", "source")]
_FLAT_MODEL_KEYS = [key for key in MODEL_KEYS if key not in ("name", "model", "concurrency")]
_FOR_TASKS = ("environment", "tools", "images", "host_variables", "allow_network", "allow_mounts")
_KEYS = [*_FIELDS, *_FOR_TASKS, "model", "max_steps", *FLAT_SETTINGS]
_SEPARATORS = "[@#:\x00-\x1f]"  # of [DB:]NAME[@REVISION][#MODEL/SCAFFOLD]


@dataclass(frozen=True)
class Overrides:
    """What the command line sets in place of the config."""

    tasks: Sequence[str | Path] = ()
    name: str | None = None
    models: Sequence[str] = ()
    scaffolds: Sequence[str] = ()
    repeats: int | None = None
    concurrency: int | None = None
    sandbox: str | None = None
    network: bool = False
    allow_sampling: bool = False
    allow_mounts: Sequence[str | Path] = ()


def read_experiment(
    config: str | Path | None, overrides: Overrides, loading: Loading, *, need_tasks: bool, need_models: bool
) -> Experiment:
    """Raises one InputError for all problems, those of the tasks too."""
    node = _read_config(config, loading)
    if config:
        keep_private(config)
    task_nodes = loading.node([str(path) for path in overrides.tasks], name="--tasks").items()
    if node is None:
        read_tasks(task_nodes, loading)
        loading.finish()
    assert node is not None

    entries: dict[str, Any] = {key: node[key] for key in _FIELDS if key in node}
    for key in ("name", "repeats", "concurrency", "sandbox"):
        if (value := getattr(overrides, key)) is not None:
            entries[key] = loading.node(value, name=f"--{key}")
    entries["name"] = _name(entries.get("name"), config, overrides.tasks)
    if entries.get("sandbox"):
        from rigsplit.sandbox import BACKENDS

        entries["sandbox"] = entries["sandbox"].choice("sandbox", ["auto", *BACKENDS.names()])

    sampling = bool(node["allow_sampling"] and node["allow_sampling"].read(bool))
    if overrides.allow_sampling:
        sampling = entries["allow_sampling"] = True
    listed = _models(node, sampling)
    chosen = [
        listed[each] if each in listed else _new_model(node, each, sampling)
        for each in dict.fromkeys(overrides.models)
    ]
    if need_models and not listed and not chosen:
        node["models"].problem("no model is given", "add `models: [NAME]` to a config, or pass --model NAME")
    others = {role: read_model(node[role], sampling) for role in ("judge", "user", "advisor") if node[role]}

    environment = read_environment(node["environment"], in_config=True)
    environment = environment.but(network=True) if overrides.network else environment
    loading.environment = environment
    loading.consent = read_consent(node, overrides.network, overrides.allow_mounts)
    loading.images = {public: local.text() for public, local in node["images"].table().items()}
    allowed = node.holding({"secrets": node["host_variables"]}, "environment")
    for variable in node["host_variables"].items():
        if not names_a_variable(variable):
            variable.problem("an entry of host_variables is not a variable's name", "give its name alone")
        loading.host_variables.append(str(variable.value))
    scaffolds = ScaffoldReader(node)
    cells = scaffolds.read(loading.node(list(overrides.scaffolds), name="--scaffold").items())
    cells = scaffolds.install_agents(cells, required=need_models)
    auxiliaries = [one for cell in cells for one in cell.auxiliary_models if isinstance(one, ModelSpec)]
    scaffold_entries = [item for item in node["scaffolds"].items() if item.is_table]
    models = [*listed.values(), *chosen, *others.values(), *auxiliaries]
    key_variables = {name for model in models if model for name in secret_variables(model)}
    for place in (node["environment"], allowed, *scaffold_entries, *node["tools"].items()):
        _keep_keys_out(place, key_variables)
    sources = read_tool_sources(node["tools"])

    task_nodes = task_nodes or node["tasks"].items()
    if need_tasks and not task_nodes:
        node["tasks"].problem(
            "no tasks are given", "add `tasks: [FOLDER]` to a config, or pass --tasks FOLDER"
        )
    max_turns = node["max_steps"].read(PositiveInt) if node["max_steps"] else None
    problems_before_tasks = len(loading.problems)
    keys, loaded = model_keys(key_variables), []
    for task in read_tasks(task_nodes, loading, max_turns):
        task = without_keys(task, keys, loading).but(environment=merge(environment, task.environment))
        loading.problems += filter(None, [loading.consent.network_problem(task)])
        task = loading.consent.applied_to(task)
        refuse_keys(task, keys, loading)
        loaded.append(equip(without_own_release(task), sources, loading))
    # A command that needs no model runs no scaffold, and a task that failed to load may have the tool.
    if need_models and loaded and len(loading.problems) == problems_before_tasks:
        scaffolds.check_tool_names(cells, loaded)
    scaffolds.check_files(loading.scripts, _keys_in(key_variables))
    own_scripts = [path for path in loading.scripts if not path.is_relative_to(SUITE.resolve())]
    for place in (node["environment"], *scaffold_entries):
        refuse_exposure(place, own_scripts)
    _refuse_misfits(node["scaffolds"], cells, loaded)
    needs_user = [task.id for task in loaded if task.user and task.user.instructions]
    if need_models and needs_user and not node["user"]:
        node["user"].problem(
            f"the user of {needs_user[0]} is played by a model, and the config names none",
            "add `user: MODEL` to the config, or give the task's user a `script`",
        )
    if need_models:
        refuse_undecidable(node, loaded)
        refuse_early_checks(node["scaffolds"], cells, loaded)
    entries |= {
        "tasks": loaded,
        "models": list(filter(None, chosen or listed.values())),
        "scaffolds": cells,
        **others,
        "skipped": loading.skipped,
        "notes": loading.warnings,
        "source": path_text(os.path.abspath(config)) if config else "",
    }
    experiment = node.build(Experiment, entries)
    loading.finish()
    assert experiment is not None
    return experiment


def _read_config(config: str | Path | None, loading: Loading) -> Node | None:
    node = loading.node({}) if config is None else read_document(Path(config), loading)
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
                f"the name {node} holds @, # or :", "these separate a name from its revision and system"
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
    return read_model(_with_flat_keys(config, config.loading.node(name, name="--model")), sampling)


def _with_flat_keys(config: Node, model: Node) -> Node:
    flat = {key: config[key] for key in _FLAT_MODEL_KEYS if key in config}
    return model.holding(flat | (model.table() if model.is_table else {"name": model}))


def _refuse_misfits(node: Node, scaffolds: Sequence[Scaffold], tasks: Sequence[Task]) -> None:
    for scaffold in (one for one in scaffolds if one.kind == "outside"):
        place = next((item for item in node.items() if item["name"].value == scaffold.name), node)
        talking = [task.id for task in tasks if task.user or task.messages]
        if scaffold.agent and talking:
            place.problem(
                f"{scaffold.agent} is given one message, and the task {talking[0]} is a conversation",
                "leave out that task or this scaffold",
            )
        warn_of_forgery([source for task in tasks for source in task.tool_sources], node.loading)
        for source, inside in {pair for task in tasks for pair in task.environment.mounts.items()}:
            clash = source in scaffold.mounts or inside in scaffold.mounts.values()
            if clash and scaffold.mounts.get(source) != inside:
                place["mounts"].problem(
                    f"a mount of {scaffold.name} repeats the source or target of the environment's {inside}",
                    "keep one of them",
                )


def _keys_in(variables: set[str]) -> set[str]:
    """Return the keys that these variables hold. A short value is a dummy, which could match any text."""
    return {key for variable in variables if len(key := os.environ.get(variable, "")) >= 16}


def _keep_keys_out(node: Node, variables: set[str]) -> None:
    """Refuse a model's key in `secrets`, `env` or a command.

    A tool on the host may be given a key by its variable's name, since the tool's results are redacted.
    """
    keys = _keys_in(variables)
    for secret in node["secrets"].items() if node.name == "environment" else ():
        if (name := str(secret.value)) in variables or os.getenv(name.replace("\0", "")) in keys:
            secret.problem(
                f"{name} holds a model's key, which must not reach a sandbox", f"remove it from {secret.name}"
            )
    for name, item in {**node["env"].table(), "command": node["command"], "mcp": node["mcp"]}.items():
        if any(key in str(item.plain()) for key in keys):
            item.problem(f"{name} holds a model's key, which must not reach a sandbox", "remove it")
