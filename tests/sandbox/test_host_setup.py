"""Scores depend neither on the host's limits nor on where the project lies."""

import os
import subprocess

import pytest

import rigsplit
from rigsplit.sandbox import private
from tests.sandbox.conftest import opener
from tests.support.endpoint import Endpoint
from tests.support.project import RIGSPLIT, commands, last_result


def stored_runs(project):
    return rigsplit.load_results(db=project.db).runs


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sandbox", "limit", "stop"),
    [
        ("unshare", "-n 200", "done"),
        ("local", "-n 200", "done"),
        ("bubblewrap", "-n 200 -S -u 30 -f 4000", "done"),
        ("bubblewrap", "-u 100", "sandbox_error"),
        ("local", "-f 4000", "sandbox_error"),
    ],
)
async def test_a_low_host_limit_is_never_the_models_fault(project, sandbox, limit, stop):
    await opener(sandbox)
    project.task()
    work = "for _ in {1..40}; do sleep 9 & done; head -c 5M /dev/zero >big && touch done.txt"
    hard, _, soft = limit.partition("-S")
    start = f'ulimit {hard}; ulimit -S {soft or "-c 0"}; exec "$@"'
    with Endpoint(commands(work)) as endpoint:
        config = project.configure(endpoint, scaffolds=["bare"], sandbox=sandbox)
        subprocess.run(["bash", "-c", start, "bash", RIGSPLIT, "run", "--config", config], cwd=project.folder)
    [run] = stored_runs(project)
    assert (run.score.stop_reason, run.passed) == (stop, True if stop == "done" else None)
    assert stop == "done" or "ulimit -H" in str(run.score.detail)


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount the project into /usr")
@pytest.mark.parametrize("sandbox", ["bubblewrap", "unshare"])
async def test_a_project_in_usr_is_hidden_and_keeps_its_runs(project, sandbox):
    await opener(sandbox)
    source, project.folder = project.folder, project.folder / "app"
    project.config, project.db = project.folder / "config.json", source / "data/results"
    project.task(), project.task("unused", check="false")
    (project.folder / ".env").write_text("KEY=secret\n")
    (source / "data").mkdir()
    (source / "data/public").write_text("public\n")
    source.chmod(0o755)
    # The mount exists only for this one command.
    in_usr = 'mount --bind "$0" /usr/src && cd / && exec "$@"'
    with Endpoint(commands("find /usr/src -type f -size +0")) as endpoint:
        project.configure(endpoint, scaffolds=["bare"], sandbox=sandbox, tasks=["tasks/job"])
        run = [RIGSPLIT, "run", "--config", "/usr/src/app/config.json", "--db", "/usr/src/data/results"]
        subprocess.run(["unshare", "--mount", "bash", "-c", in_usr, source, *run], check=True)
        seen = [line for line in last_result(endpoint.requests[-1]).splitlines() if "/usr/src" in line]
        assert seen == ["/usr/src/data/public"]
        project.cli("run", "--config", project.config, "--db", project.db)
        assert len(endpoint.requests) == 2


def test_what_is_hidden_around_a_script(tmp_path, monkeypatch):
    python = "src/app/.python/bin/python3"
    names = [python, "src/app/tasks/check.sh", "src/app/.env", "local/mine/check.sh", "local/bin/tool"]
    for name in [*names, "share/check.sh", "share/.env", "share/words"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setattr(private, "PYTHON", str(tmp_path / python))
    monkeypatch.setattr(private, "_known", set(tmp_path.rglob("check.sh")))
    found = [path for path in private.private_paths([tmp_path], False) if tmp_path in path.parents]
    expected = {"src/app/tasks", "src/app/.env", "local/mine", "share/check.sh", "share/.env"}
    assert {str(path.relative_to(tmp_path)) for path in found} == expected
