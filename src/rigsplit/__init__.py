"""The public API. All else in the package may change."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rigsplit.api import (
        InputError,
        Results,
        load_experiment,
        load_results,
        load_trace,
        render_report,
        run_experiment,
        run_experiment_async,
        run_rows,
        step_rows,
        validate_tasks,
    )

__all__ = [
    "InputError",
    "Results",
    "load_experiment",
    "load_results",
    "load_trace",
    "render_report",
    "run_experiment",
    "run_experiment_async",
    "run_rows",
    "step_rows",
    "validate_tasks",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `rigsplit --help` imports nothing heavy.
    if name in __all__:
        return getattr(import_module("rigsplit.api"), name)
    raise AttributeError(f"module 'rigsplit' has no attribute {name!r}")
