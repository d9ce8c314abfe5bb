"""Loads an experiment whole. Reading files starts no program but git, so MCP servers are asked for their tools here."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rigsplit.config.experiment import Overrides, read_experiment
from rigsplit.config.node import Loading
from rigsplit.core.experiment import Experiment
from rigsplit.core.messages import ToolSpec
from rigsplit.core.tool_source import ToolSource


def _list_tools(source: ToolSource) -> list[ToolSpec]:
    from rigsplit.tools.mcp import list_tools  # the mcp package is optional

    with ThreadPoolExecutor(1) as thread:  # this thread may have an event loop running
        return thread.submit(asyncio.run, list_tools(source)).result()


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
) -> Experiment:
    """Keyword arguments override the config. Raises one InputError for all problems, the tasks' too."""
    overrides = Overrides(
        tasks, name, models, scaffolds, repeats, concurrency, sandbox, network, allow_sampling, allow_mounts
    )
    loading = Loading(list_tools=_list_tools)
    return read_experiment(config, overrides, loading, need_tasks=need_tasks, need_models=need_models)
