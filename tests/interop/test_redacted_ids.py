import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from rigsplit.interop import importing

LOGS = next(path for path in (Path(__file__).parents[1] / "data").rglob("small-tools.eval"))


def test_a_secret_in_a_tasks_id_reaches_no_table(tmp_path, monkeypatch):
    log = Path(shutil.copy(LOGS, tmp_path))
    plain, _ = importing.import_results([log], tmp_path / "plain.db")
    names = {task.id for task in plain.experiment.tasks}
    found = importing.tasks_of

    def with_secret_ids(*arguments):
        tasks = found(*arguments)
        return [task.but(id=f"password-{sorted(names).index(task.id)}") for task in tasks]

    monkeypatch.setattr(importing, "tasks_of", with_secret_ids)
    monkeypatch.setattr(importing, "secrets_of", lambda trials: {f"password-{n}" for n in range(len(names))})
    results, _ = importing.import_results([log], tmp_path / "eval.db")
    assert {run.task for run in results.runs} == {task.id for task in results.experiment.tasks}
    assert len({run.task for run in results.runs}) == len(names) > 1
    with closing(sqlite3.connect(tmp_path / "eval.db")) as db:
        assert "password-" not in "".join(db.iterdump())
