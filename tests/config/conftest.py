import textwrap

import pytest

from rigsplit.config.experiment import load_experiment
from rigsplit.config.tasks import load_tasks
from rigsplit.core.errors import InputError


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files under the test's own folder, which is also the current one."""
    monkeypatch.chdir(tmp_path)
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)

    def write(files):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())

    return write


@pytest.fixture
def task(write):
    """Loads the folder task t/, with this task.yaml and these further files."""

    def task(settings="", files=None):
        write(
            {"t/task.md": "Do it.\n", "t/check.sh": "test -f done\n", "t/task.yaml": settings} | (files or {})
        )
        return load_tasks(["t"])[0]

    return task


@pytest.fixture
def config(write):
    """Loads c.yaml, with the task t/ unless told otherwise."""

    def config(text, files=None, **overrides):
        write({"t/task.md": "Do it.\n", "t/check.sh": "test -f done\n", "c.yaml": text} | (files or {}))
        return load_experiment("c.yaml", **{"tasks": ["t"]} | overrides)

    return config


@pytest.fixture
def refused():
    def refused(load, *args, **options):
        with pytest.raises(InputError) as caught:
            load(*args, **options)
        return str(caught.value)

    return refused
