import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from rigsplit.cli.shared import DEFAULT_DB, FAILED, Db, emit, say
from rigsplit.core.errors import InputError, Problem
from rigsplit.util.text import plural

Git = Annotated[
    Path | None, Option("--git", metavar="REPO", help="Make a task of each suitable commit of this clone.")
]
Limit = Annotated[int | None, Option("--limit", min=1, help="With --git: stop at this many tasks.")]
TestCommand = Annotated[
    str | None,
    Option("--test", metavar="COMMAND", help="With --git: the command that runs the tests. Default: pytest."),
]
Config = Annotated[
    Path | None,
    Option("--config", "-c", metavar="FILE", help="With --git: a config whose environment tests need."),
]
Sandbox = Annotated[str | None, Option("--sandbox", help="With --git: auto, bubblewrap, unshare or docker.")]
Concurrency = Annotated[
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
Output = Annotated[Path, Option("--output", metavar="DIR", help="The folder for the new tasks.")]


def _from_git(
    clone: Path,
    output: Path,
    limit: int | None,
    test: str | None,
    config: Path | None,
    sandbox: str | None,
    concurrency: int | None,
) -> None:
    import asyncio

    from rigsplit.studies.make_tasks.from_git.making import FILE_NAME, Request, make_tasks

    if test is not None and not test.strip():
        raise InputError(Problem("--test is empty", fix="give a command, such as --test 'make test'"))
    request = Request(clone, output, limit, test, config, sandbox, concurrency or 2)
    entries = asyncio.run(make_tasks(request, say))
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
        say(f"warning: {warning}")
    say(f"Next: rigsplit validate {shlex.quote(str(folder))}")


def command(
    output: Output,
    git: Git = None,
    limit: Limit = None,
    test: TestCommand = None,
    config: Config = None,
    sandbox: Sandbox = None,
    concurrency: Concurrency = None,
    run: Run = None,
    step: Step = None,
    tools: Definitions = None,
    db: Db = DEFAULT_DB,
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
    assert git
    _from_git(git, output, limit, test, config, sandbox, concurrency)
