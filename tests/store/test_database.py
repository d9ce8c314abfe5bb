import pytest

from rigsplit import InputError
from rigsplit.store import Store, Writer
from tests.support.project import commands, sql


def newer(path):
    Writer(path).__exit__()
    sql(path, "PRAGMA user_version = 99")


def damaged(path):
    Writer(path).__exit__()
    path.write_bytes(path.read_bytes()[:4096] + b"\xff" * (path.stat().st_size - 4096))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("task,passed\n" * 50), "not a rigsplit database"),
        (lambda path: sql(path, "CREATE TABLE runs (x)"), "not a rigsplit database"),
        (newer, "a newer rigsplit"),
        (damaged, "damaged"),
    ],
)
@pytest.mark.parametrize("kind", [Store, Writer])
def test_a_bad_file_is_refused_and_left_as_it_was(tmp_path, make, message, kind):
    path = tmp_path / "eval.db"
    make(path)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message), kind(path) as store:
        store.revisions()
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_reading_makes_no_file(tmp_path):
    with pytest.raises(InputError, match="no such database"):
        Store(tmp_path / "eval.db")
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_named_and_loses_nothing(tmp_path):
    with Writer(tmp_path / "eval.db") as store:
        store.query("INSERT INTO specs VALUES ('kept', '')")
        store.query("PRAGMA max_page_count = 1")
        with pytest.raises(InputError, match="disk is full"), store.transaction():
            store.query("INSERT INTO specs VALUES ('big', zeroblob(1000000))")
        assert store.query("SELECT hash FROM specs") == [("kept",)]


def test_plain_sql(project):
    project.task(name="任务")
    project.once(commands("echo 你好", "touch done.txt"))
    assert sql(project.db, "SELECT task, model, scaffold, passed, turns, stop_reason FROM runs") == [
        ("任务", "m", "full", 1, 3, "done")
    ]
    steps = sql(project.db, "SELECT step, tool, result FROM steps JOIN runs ON run_id = id ORDER BY step")
    assert steps == [(1, "bash", "exit code: 0\n你好\n"), (2, "bash", "exit code: 0"), (3, None, None)]


def test_a_trace_grows_with_its_steps_and_not_with_their_square(project):
    project.task(max_turns=100)
    sizes = []
    for count in (6, 60):
        project.once(commands(*(f"seq {n} {n + 200}" for n in range(100, 100 + count))), "bare")
        sizes.append(sql(project.db, "SELECT total(length(json)) FROM step_records")[0][0] - sum(sizes))
    assert sizes[1] < 12 * sizes[0]
