"""What decides a task's verdict from outside the task: the mounted files and variables that its scripts name."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from rigsplit.config.contents import folder_digest
from rigsplit.core.experiment import Experiment
from rigsplit.core.frozen import digest
from rigsplit.core.task import Task

_LONGEST_READ = 1_000_000  # bytes of each hidden file; a longer one is data and not a script


def with_check_inputs(experiment: Experiment) -> Experiment:
    """Note a hash of them for each task, so that the gate can tell if they were edited."""
    digest_of = cache(folder_digest)
    inputs = {task.id: found for task in experiment.tasks if (found := _inputs(task, digest_of))}
    return experiment.but(check_inputs=inputs)


def _inputs(task: Task, digest_of: Callable[[str], str]) -> str:
    environment = task.environment
    if not (environment.mounts or environment.env):
        return ""
    scripts = filter(None, [task.check, task.setup, *task.checkpoint_scripts])
    text = "\n".join(part for script in scripts for part in (script.text, *script.args))
    text += "".join(
        f"\n{file.data[:_LONGEST_READ].decode(errors='replace')}" for file in task.hidden_files.values()
    )
    words = set(re.findall(r"\w+", text))
    variables = {name: value for name, value in environment.env.items() if name in words}
    text = "\n".join([text, *variables.values()])
    files = {}
    for host, inside in environment.mounts.items():
        for rest in set(
            re.findall(rf"(?<![\w.-]){re.escape(inside.rstrip('/'))}((?:/[\w.-]+)*)(?![\w.-])", text)
        ):
            # A name that is partly made at run time stands for the whole folder that holds it.
            named = Path(host + rest) if ".." not in rest else Path(host)
            found = next((path for path in (named, *named.parents) if path.exists()), named)
            files[inside + rest] = digest_of(str(found if found.is_relative_to(host) else host))
    return digest(variables, files) if variables or files else ""
