"""Files' contents stay out of memory, and are stored once."""

import base64
import pickle
import random
import shutil
import tracemalloc

import rigsplit
from rigsplit.core.task import Task
from rigsplit.report import FORMATS
from tests.support.project import sql

SIZE = 5 << 20
SIMULATED = {"models": [{"name": "sim-perfect", "api": "simulated"}], "concurrency": 1}


def large_task(project, name, seed):
    data = random.Random(seed).randbytes(SIZE + 1)
    folder = project.task(
        name, scripts={"solution.sh": f"test $(wc -c < big) = {SIZE + 1} && touch done.txt"}
    )
    (folder / "big").write_bytes(data)
    return data


def test_a_file_on_disk_has_the_identity_and_the_json_of_its_bytes(project):
    data = large_task(project, "a", 0)
    [task] = rigsplit.load_experiment(project.configure(**SIMULATED)).tasks
    fields = task.model_dump(mode="json", exclude_defaults=True)
    assert fields["files"] == {"big": {"content": base64.urlsafe_b64encode(data).decode()}}
    for sent in (Task.model_validate_json(task.model_dump_json()), pickle.loads(pickle.dumps(task))):
        assert (sent.files, sent.files["big"].data, sent.digest()) == (task.files, data, task.digest())


def test_content_is_stored_once_and_outlives_an_edit_and_the_folder(project):
    data = large_task(project, "a", 0)
    large_task(project, "b", 0)
    loaded = rigsplit.load_experiment(project.configure(**SIMULATED))
    (project.folder / "tasks/a/big").write_text("edited after loading")
    assert [run.passed for run in rigsplit.run_experiment(loaded, project.db).runs] == [True, True]
    project.task("b", goal="Another goal.")
    assert [run.passed for run in project.run(**SIMULATED).runs] == [False, True]
    assert sql(project.db, "SELECT count(*) FROM contents") == [(2,)]
    assert project.db.stat().st_size < 1.2 * SIZE
    shutil.rmtree(project.folder / "tasks")
    first = rigsplit.load_results(project.db, "config@1")
    assert first.experiment.tasks[0].files["big"].data == data
    assert "same" in project.cli("replay", first.runs[0].id)[0]


def test_memory_does_not_hold_the_files_of_tasks_that_are_not_running(project):
    for number in range(5):
        large_task(project, f"t{number}", number)
    project.run(**SIMULATED)
    for format in FORMATS:  # so that imports are not counted below
        rigsplit.render_report(project.db, format=format)
    tracemalloc.start()
    try:
        project.run(**SIMULATED)
        for format in FORMATS:
            rigsplit.render_report(project.db, format=format)
        assert tracemalloc.get_traced_memory()[1] < 2 * SIZE
    finally:
        tracemalloc.stop()
