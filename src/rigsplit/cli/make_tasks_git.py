"""The part of `make-tasks` that starts from a git history."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from rigsplit.cli.shared import FAILED, emit, say
from rigsplit.core.errors import InputError, Problem
from rigsplit.core.text import plural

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


def from_git(
    clone: Path,
    output: Path,
    limit: int | None,
    test: str | None,
    config: Path | None,
    sandbox: str | None,
    concurrency: int | None,
) -> None:
    import asyncio

    from rigsplit.studies.make_tasks.from_git.making import Request, make_tasks
    from rigsplit.studies.make_tasks.from_git.record import FILE_NAME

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
