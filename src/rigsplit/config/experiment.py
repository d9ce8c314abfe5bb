"""Resolves a config and the command line's overrides into an experiment."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from rigsplit.config.document import read_document
from rigsplit.config.environment import (
    check_mounts,
    merge,
    names_a_variable,
    read_consent,
    read_environment,
)
from rigsplit.config.keys import (
    keys_in,
    model_keys,
    refuse_keys_in_repo,
    refuse_keys_in_settings,
    without_keys,
)
from rigsplit.config.models import FLAT_MODEL_KEYS, new_model, read_model, read_models
from rigsplit.config.node import Loading, Node
from rigsplit.config.refusals import refuse_misfits, refuse_undecidable
from rigsplit.config.scaffolds import FLAT_SETTINGS, ScaffoldReader
from rigsplit.config.tasks import SUITE, read_tasks
from rigsplit.config.tasks.repo import without_own_release
from rigsplit.config.tools.sources import equip, read_tool_sources
from rigsplit.core.experiment import Experiment, ModelSpec
from rigsplit.core.task import Task
from rigsplit.core.tool_source import ToolSource
from rigsplit.models.providers import secret_variables
from rigsplit.sandbox import BACKENDS
from rigsplit.sandbox.private import keep_private
from rigsplit.util.text import path_text

_FIELDS = [key for key in Experiment.model_fields if key not in ("ablation_of", "skipped", "notes", "source")]
_FOR_TASKS = ("environment", "tools", "images", "host_variables", "allow_network", "allow_mounts")
_KEYS = [*_FIELDS, *_FOR_TASKS, "model", "max_steps", *FLAT_SETTINGS]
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
    allow_sampling: bool = False,
    allow_mounts: Sequence[str | Path] = (),
    need_tasks: bool = True,
    need_models: bool = True,
    loading: Loading | None = None,
) -> Experiment:
    """Keyword arguments override the config. Raises one InputError for all problems, the tasks' too."""
    loading = loading or Loading()
    node = _read_config(config, loading)
    if config:
        keep_private(config)
    task_nodes = loading.node([str(path) for path in tasks], name="--tasks").items()
    if node is None:
        read_tasks(task_nodes, loading)
        loading.finish()
    assert node is not None

    entries: dict[str, Any] = {key: node[key] for key in _FIELDS if key in node}
    options = {"name": name, "repeats": repeats, "concurrency": concurrency, "sandbox": sandbox}
    entries |= {key: loading.node(one, name=f"--{key}") for key, one in options.items() if one is not None}
    if entries.get("sandbox"):
        entries["sandbox"] = entries["sandbox"].choice("sandbox", ["auto", *BACKENDS.names()])
    sampling = allow_sampling or node["allow_sampling"].flag()
    listed = read_models(node, sampling)
    chosen = [
        listed[each] if each in listed else new_model(node, each, sampling) for each in dict.fromkeys(models)
    ]
    if need_models and not listed and not chosen:
        node["models"].problem("no model is given", "add `models: [NAME]` to a config, or pass --model NAME")
    others = {role: read_model(node[role], sampling) for role in ("judge", "user", "advisor") if node[role]}

    _read_settings_for_tasks(node, network, allow_mounts)
    reader = ScaffoldReader(node)
    agents = reader.read(loading.node(list(scaffolds), name="--scaffold").items(), must_run=need_models)
    auxiliaries = [one for each in agents for one in each.auxiliary_models if isinstance(one, ModelSpec)]
    every_model = [*listed.values(), *chosen, *others.values(), *auxiliaries]
    key_variables = {name for model in every_model if model for name in secret_variables(model)}
    places = [node["environment"], *(item for item in node["scaffolds"].items() if item.is_table)]
    allowed = node.holding({"secrets": node["host_variables"]}, "environment")
    for place in (*places, allowed, *node["tools"].items()):
        refuse_keys_in_settings(place, key_variables)
    sources = read_tool_sources(node["tools"])

    task_nodes = task_nodes or node["tasks"].items()
    if need_tasks and not task_nodes:
        node["tasks"].problem(
            "no tasks are given", "add `tasks: [FOLDER]` to a config, or pass --tasks FOLDER"
        )
    max_turns = node["max_steps"].read(PositiveInt) if node["max_steps"] else None
    problems_before_tasks, keys = len(loading.problems), model_keys(key_variables)
    loaded = [_fitted(task, sources, keys, loading) for task in read_tasks(task_nodes, loading, max_turns)]

    # A command that needs no model runs no scaffold, and a task that failed to load may have the tool.
    if need_models and loaded and len(loading.problems) == problems_before_tasks:
        reader.check_tool_names(agents, loaded)
    reader.check_files(loading.scripts, keys_in(key_variables))
    own_scripts = [path for path in loading.scripts if not path.is_relative_to(SUITE.resolve())]
    for place in places:
        check_mounts(place, own_scripts)
    refuse_misfits(node["scaffolds"], agents, loaded)
    if need_models:
        refuse_undecidable(node, agents, loaded)
    entries |= {
        "name": _name(entries.get("name"), config, tasks),
        "source": path_text(os.path.abspath(config)) if config else "",
        "allow_sampling": sampling,
        "tasks": loaded,
        "models": list(filter(None, chosen or listed.values())),
        "scaffolds": agents,
        **others,
        "skipped": loading.skipped,
        "notes": list(dict.fromkeys(loading.notes)),
    }
    experiment = node.build(Experiment, entries)
    loading.finish()
    assert experiment is not None
    return experiment


def _read_settings_for_tasks(node: Node, network: bool, allow_mounts: Sequence[str | Path]) -> None:
    loading, environment = node.loading, read_environment(node["environment"], in_config=True)
    loading.environment = environment.but(network=True) if network else environment
    loading.consent = read_consent(node, network, allow_mounts)
    loading.images = {public: local.text() for public, local in node["images"].table().items()}
    for variable in node["host_variables"].items():
        if not names_a_variable(variable):
            variable.problem("an entry of host_variables is not a variable's name", "give its name alone")
        loading.host_variables.append(str(variable.value))


def _fitted(task: Task, sources: Sequence[ToolSource], keys: set[str], loading: Loading) -> Task:
    """Give a task the config's environment, consent and tools, and keep the models' keys out of it."""
    task = without_keys(task, keys, loading).but(environment=merge(loading.environment, task.environment))
    loading.problems += filter(None, [loading.consent.network_problem(task)])
    refuse_keys_in_repo(task, keys, loading)
    return equip(without_own_release(loading.consent.applied_to(task)), sources, loading)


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
    for key in FLAT_MODEL_KEYS:
        if key in node and "models" in node:
            node[key].problem(f"{key} is a setting of one model", "move it into each entry of models")
    node.warn_of_variables()
    node.table([*_KEYS, *FLAT_MODEL_KEYS])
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
