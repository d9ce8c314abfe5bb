"""The commands that make tasks and test them."""

import os
import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Exit, Option

from rigsplit.cli import options
from rigsplit.cli.output import DEFAULT_DB, FAILED, INCOMPLETE, emit, say, warn
from rigsplit.core.errors import InputError, Problem
from rigsplit.util.text import plural

if TYPE_CHECKING:
    from rigsplit.studies.make_tasks.from_git.making import Entry

_STARTER = Path(__file__).parents[1] / "config/starter"
Seed = Annotated[int | None, Option("--seed", help="Default: the config's, or 0.")]
Git = Annotated[
    Path | None, Option("--git", metavar="REPO", help="Make a task of each suitable commit of this clone.")
]
Limit = Annotated[int | None, Option("--limit", min=1, help="With --git: stop at this many tasks.")]
TestCommand = Annotated[
    str | None,
    Option("--test", metavar="COMMAND", help="With --git: the command that runs the tests. Default: pytest."),
]
TestConfig = Annotated[
    Path | None,
    Option("--config", "-c", metavar="FILE", help="With --git: a config whose environment tests need."),
]
Sandbox = Annotated[str | None, Option("--sandbox", help="With --git: auto, bubblewrap, unshare or docker.")]
Commits = Annotated[
    int | None, Option("--concurrency", min=1, help="With --git: commits at once. Default: 2.")
]
Run = Annotated[
    str | None, Option("--run", metavar="RUN_ID", help="Make a regression task of a stored or imported run.")
]
Step = Annotated[
    int | None,
    Option(
        "--step",
        min=1,
        help="With --run: the step at which an agent takes over. Default: the one that broke.",
    ),
]
Definitions = Annotated[
    Path | None,
    Option("--tools", metavar="FILE", help="With --run: OpenAI tool definitions, for a log that lacks them."),
]
Folder = Annotated[Path, Option("--output", metavar="DIR", help="The folder for the new tasks.")]


def init_command(folder: Annotated[Path, Argument(metavar="DIR", help="Made if missing.")] = Path()) -> None:
    """Write a commented config, one task of each layout, and a conversation with its tools."""
    for path in _write_project(folder):
        emit(f"wrote {path}")
    emit("\nNext, name your model in config.yaml and export its key. Then:")
    if folder != Path():
        emit(f"  cd {shlex.quote(str(folder))}")
    emit("  rigsplit validate --config config.yaml")
    emit("  rigsplit run --config config.yaml")
    emit("  rigsplit report --output report.html")


def _write_project(folder: Path) -> list[Path]:
    """Write every file or, where one is in the way, none."""
    files = {
        folder / source.relative_to(_STARTER): source
        for source in sorted(_STARTER.rglob("*"))
        if source.is_file() and "__pycache__" not in source.parts
    }
    parents = {parent for target in files for parent in target.parents if not parent.is_dir()}
    if taken := sorted(path for path in {*files, *parents} if os.path.lexists(path)):
        raise InputError(
            *(Problem("already exists", str(path)) for path in taken),
            Problem("nothing was written", fix="choose another folder"),
        )
    for target, source in files.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("xb") as file:
            file.write(source.read_bytes())
    return list(files)


def validate_command(
    context: Context,
    paths: Annotated[
        list[str] | None, Argument(metavar="PATH...", help="Task files, folders or `builtin`.")
    ] = None,
    config: options.Config = None,
    seed: Seed = None,
    concurrency: options.Concurrency = None,
    sandbox: options.SandboxName = None,
    network: options.Network = False,
    allow_mount: options.AllowMounts = None,
) -> None:
    """Prove tasks sound before paying for runs."""
    import asyncio

    from rigsplit.studies.validate import validate

    loaded = options.experiment_from(context, tasks=paths or (), need_models=False)
    results = asyncio.run(validate(loaded, each=lambda proofs: emit(str(proofs)), warn=say))
    unsound = sum(not one.sound for one in results)
    partial = sum(one.sound and bool(one.lacking) for one in results)
    emit(
        f"{plural(len(results), 'task')}: {len(results) - unsound - partial} proven, "
        f"{partial} partly proven, {unsound} unsound"
    )
    if unsound:
        raise Exit(FAILED)


def try_command(
    context: Context,
    task: Annotated[str, Argument(metavar="TASK", help="A task's file or folder, or builtin:ID.")],
    config: options.Config = None,
    seed: Seed = None,
    sandbox: options.SandboxName = None,
    network: options.Network = False,
    allow_mount: options.AllowMounts = None,
) -> None:
    """Work in a task's sandbox by hand, then see its check."""
    import asyncio

    from rigsplit.report.text.trace import ending_as_text
    from rigsplit.studies.validate import by_hand

    loaded = options.experiment_from(context, tasks=[task], need_models=False)
    ending = asyncio.run(by_hand(loaded, say))
    emit(ending_as_text(ending))
    raise Exit({True: 0, False: FAILED, None: INCOMPLETE}[ending.passed])


def _print_commits(entries: "list[Entry]", output: Path) -> None:
    from rigsplit.studies.make_tasks.from_git.making import FILE_NAME

    tasks = [entry for entry in entries if entry.task]
    emit(f"{plural(len(tasks), 'task')} in {output}, from {plural(len(entries), 'commit')}.")
    if reasons := Counter(entry.left_out for entry in entries if entry.left_out):
        emit(f"Left out ({output / FILE_NAME} has each commit):")
        for reason, count in reasons.most_common():
            emit(f"{count:7,}  {reason}")
    if flagged := [entry for entry in tasks if entry.flags]:
        emit("Flagged (rewrite the task's task.md, or delete its folder):")
        for entry in flagged:
            emit(f"  {entry.task}  {', '.join(entry.flags)}")
    if not tasks:
        say("If the tests do not run with pytest alone, give their command with --test.")
        raise Exit(FAILED)
    say(f"Next: rigsplit validate {shlex.quote(str(output))}")


def _from_run(run_id: str, db: Path, output: Path, step: int | None, tools: Path | None) -> None:
    from rigsplit.store import Store
    from rigsplit.studies.make_tasks.from_run.making import make_task, read_definitions
    from rigsplit.studies.make_tasks.from_run.source import load_source

    definitions = read_definitions(tools) if tools else ()
    with Store(db) as store:
        folder, draft = make_task(load_source(store, run_id), output, step, definitions)
    emit(f"Wrote {folder / 'task.yaml'}. An agent takes over at step {draft.start}.\n{draft.reason}")
    if draft.task.checkpoints:
        emit("Confirm its checkpoints:")
    for one in draft.task.checkpoints:
        rule = one.script.name if one.script else ", ".join(map(str, one.patterns)) or one.value
        emit(f"  {one.step}{' (required)' if one.required else ''}\n    {one.rule}: {rule}")
    for warning in draft.warnings:
        warn(warning)
    say(f"Next: rigsplit validate {shlex.quote(str(folder))}")


def make_tasks_command(
    output: Folder,
    git: Git = None,
    limit: Limit = None,
    test: TestCommand = None,
    config: TestConfig = None,
    sandbox: Sandbox = None,
    concurrency: Commits = None,
    run: Run = None,
    step: Step = None,
    tools: Definitions = None,
    db: options.Db = DEFAULT_DB,
) -> None:
    """Make tasks from what you already have."""
    if (git is None) == (run is None):
        raise InputError(Problem("make-tasks needs one source", fix="give either --git REPO or --run RUN_ID"))
    if run is not None:
        if any((limit, test, config, sandbox, concurrency)):
            raise InputError("--limit, --test, --config, --sandbox and --concurrency work only with --git")
        _from_run(run, db, output, step, tools)
        return
    if step or tools:
        raise InputError("--step and --tools work only with --run")
    if test is not None and not test.strip():
        raise InputError(Problem("--test is empty", fix="give a command, such as --test 'make test'"))
    import asyncio

    from rigsplit.studies.make_tasks.from_git.making import Request, make_tasks

    assert git
    request = Request(git, output, limit, test, config, sandbox, concurrency or 2)
    _print_commits(asyncio.run(make_tasks(request, say)), output)
