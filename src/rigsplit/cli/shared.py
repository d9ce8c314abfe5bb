"""Options, exit statuses and output that commands share."""

import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import BadParameter, Context, Exit, Option

from rigsplit.util.text import printable

if TYPE_CHECKING:
    from rigsplit.core.experiment import Experiment

FAILED, BAD_INPUT, INCOMPLETE, INTERRUPTED = 1, 2, 3, 130
DEFAULT_DB = Path("eval.db")
Subject = TypeVar("Subject")
# The options that `load_experiment` takes. It takes those of the second kind as lists, under these names.
_SINGLE_OVERRIDES = ("config", "name", "repeats", "concurrency", "sandbox", "network", "allow_sampling")
_LISTED_OVERRIDES = {
    "tasks": "tasks",
    "model": "models",
    "scaffold": "scaffolds",
    "allow_mount": "allow_mounts",
}

Db = Annotated[Path, Option("--db", metavar="FILE", help="The database of runs.")]
ExperimentName = Annotated[
    str | None, Option("--experiment", metavar="NAME[@REVISION]", help="Default: the newest experiment.")
]
Config = Annotated[Path | None, Option("--config", "-c", metavar="FILE", help="A YAML or JSON config.")]
Tasks = Annotated[
    list[str] | None,
    Option("--tasks", metavar="PATH", help="A task file, a folder or `builtin`; may be repeated."),
]
Name = Annotated[str | None, Option("--name", help="The experiment's name.")]
Models = Annotated[
    list[str] | None,
    Option("--model", help="A model of the config, an id, or PROVIDER/ID; may be repeated."),
]
Scaffolds = Annotated[
    list[str] | None,
    Option(
        "--scaffold",
        help="bare, full, claude-code, codex, mini-swe-agent or a scaffold of the config; may be repeated.",
    ),
]
Repeats = Annotated[int | None, Option("--repeats", min=1, help="Runs of each task in each system.")]
Concurrency = Annotated[int | None, Option("--concurrency", min=1, help="Runs at once.")]
SandboxName = Annotated[str | None, Option("--sandbox", help="auto, bubblewrap, unshare, docker or local.")]
Network = Annotated[bool, Option("--network", help="Give sandboxes the network.")]
AllowMounts = Annotated[
    list[str] | None, Option("--allow-mount", help="Let tasks use this path outside the project. Repeatable.")
]
AllowSampling = Annotated[bool, Option("--allow-sampling", help="Permit a temperature other than 0.")]


def _finite(dollars: float | None) -> float | None:
    if not math.isfinite(dollars or 0):
        raise BadParameter("must be a number of dollars")
    return dollars


def max_cost_option(scope: str) -> Any:
    return Option(
        min=0, metavar="DOLLARS", callback=_finite, help=f"{scope} Default: the config's max_cost_usd."
    )


def experiment_from(context: Context, **given: Any) -> "Experiment":
    """Load the config with the command's own options on top of it. `given` takes the place of an option."""
    from rigsplit.config.experiment import load_experiment

    options = {name: value for name, value in context.params.items() if value is not None}
    overrides = {name: options[name] for name in _SINGLE_OVERRIDES if name in options}
    for name, argument in _LISTED_OVERRIDES.items():
        value = options.get(name, ())
        overrides[argument] = [value] if isinstance(value, str) else value
    return load_experiment(**overrides | given)


@contextmanager
def resumable(again: str = "the same command") -> Iterator[None]:
    """Tell a user who interrupts the work that nothing is lost."""
    try:
        yield
    except KeyboardInterrupt:
        say(f"Interrupted. Finished work is stored; {again} goes on from here.")
        raise Exit(INTERRUPTED) from None


def emit_as(
    format: str, subject: Subject, data: Callable[[Subject], object], text: Callable[[Subject], str]
) -> None:
    from rigsplit.report.data import as_json

    emit(as_json(data(subject)).rstrip() if format == "json" else text(subject))


def say(text: str) -> None:
    """Progress and warnings."""
    print(printable(text), file=sys.stderr)


def emit(text: str) -> None:
    """Results."""
    try:
        print(printable(text), flush=True)
    except OSError as error:
        os.dup2(
            os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno()
        )  # or Python would try again as it exits
        if not isinstance(error, BrokenPipeError):  # a reader that has seen enough changes no exit status
            raise
