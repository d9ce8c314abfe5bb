"""The `rigsplit` command. A subcommand imports what it needs only when it runs, so that `--help` is quick."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from rigsplit import _NEEDS_WSL
from rigsplit.cli import exchanging, reading, running, studying, tasks
from rigsplit.cli.output import BAD_INPUT, INTERRUPTED, emit, say
from rigsplit.cli.signals import stop_cleanly_on_signals
from rigsplit.core.errors import InputError

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": running.demo_command,
    "init": tasks.init_command,
    "run": running.run_command,
    "report": reading.report_command,
    "view": reading.view_command,
    "list": reading.list_command,
    "show": reading.show_command,
    "why": studying.why_command,
    "ablate": running.ablate_command,
    "adapt": running.adapt_command,
    "compare": reading.compare_command,
    "explain": studying.explain_command,
    "analyze": reading.analyze_command,
    "rescore": studying.rescore_command,
    "replay": studying.replay_command,
    "validate": tasks.validate_command,
    "try": tasks.try_command,
    "import": exchanging.import_command,
    "export": exchanging.export_command,
    "improve": studying.improve_command,
    "doctor": running.doctor_command,
    "make-tasks": tasks.make_tasks_command,
}


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        emit(f"rigsplit {version('rigsplit')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def _app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        help="Run LLM agents on your own tasks, and learn whether to change the model or the scaffold.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in [name for name in COMMANDS if [name] == arguments[:1]] or COMMANDS:
        app.command(name)(COMMANDS[name])
    return app


def main() -> None:
    if sys.platform == "win32":
        say(_NEEDS_WSL)
        sys.exit(BAD_INPUT)
    from rigsplit.util.scratch import remove_abandoned  # It needs fcntl, which Windows lacks.

    stop_cleanly_on_signals()
    remove_abandoned()
    # Imports make many objects that live to the end, and searching them for garbage is a fifth of all CPU time.
    gc.set_threshold(50_000, 5, 20)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the arrays are tiny, and idle threads spin
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        _app(sys.argv[1:])(prog_name="rigsplit")
    except (InputError, OSError) as error:
        say(str(error))
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
