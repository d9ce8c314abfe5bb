from pathlib import Path

import pytest

from rigsplit.cli.tasks import init_command
from rigsplit.config.experiment import load_experiment
from rigsplit.config.tasks import load_tasks


def test_init_writes_a_project_that_loads(write, capsys):
    init_command(Path("my 项目"))
    assert "cd 'my 项目'" in capsys.readouterr().out
    tasks = load_experiment("my 项目/config.yaml").tasks
    assert [Path(task.source).is_dir() for task in tasks] == [True, False, False]
    assert [bool(task.user) for task in tasks] == [False, False, True]
    assert all(task.solution and task.wrong_solutions for task in tasks)
    assert list(tasks[0].files) == ["service.log"]


def test_the_tasks_folder_needs_no_config(write):
    init_command(Path())
    assert [task.id for task in load_tasks(["tasks"])] == ["error_times", "file_invoice"]


@pytest.mark.slow
def test_the_starter_conversation_is_proven(project):
    project.cli("init", "new")
    assert "1 proven" in project.cli("validate", "--config", "new/config.yaml", "new/conversations")[0]


@pytest.mark.parametrize("name", ["p/tasks/file_invoice.yaml", "p/tasks"])
def test_init_writes_nothing_where_a_file_is_in_the_way(write, refused, name):
    write({name: "mine"})
    assert f"{name}: already exists" in refused(init_command, Path("p"))
    assert {str(path): path.read_text() for path in Path().rglob("*") if path.is_file()} == {name: "mine"}
