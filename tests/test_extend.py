"""The examples of docs/extending.md, taken from the page."""

import asyncio
import os
import sys
import tomllib

import pytest

import rigsplit
from rigsplit.studies.validate import validate
from tests.support.manual import extract


@pytest.fixture(autouse=True)
def examples(project):
    extract("extending.md", project.folder)


def test_entry_points(project):
    package = tomllib.loads((project.folder / "pyproject.toml").read_text())["project"]
    info = project.folder / "my_parts-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-parts\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in points.items())
            for group, points in package["entry-points"].items()
        )
    )
    with pytest.raises(rigsplit.InputError, match="unknown sandbox"):
        rigsplit.load_experiment(project.folder / "parts.yaml")
    project.cli("run", "--config", "parts.yaml", env={"PYTHONPATH": str(project.folder)})
    [run] = rigsplit.load_results(project.db).runs
    trace = rigsplit.load_trace(run.id, project.db)
    assert (run.passed, run.score.usage.tokens) == (True, 30)
    assert [(one.held, str(one.evidence)) for one in run.score.checkpoints] == [(True, "calls made: 1")]
    assert "Turns left: 3." in trace.sent(2)[-1].content
    assert (project.folder / "audit.log").read_text() == "hello 'touch hello.txt'\n"


@pytest.mark.parametrize("config", ["shop.yaml", "desk.yaml"])
def test_functions(project, config):
    experiment = rigsplit.load_experiment(project.folder / config, repeats=2)
    runs = rigsplit.run_experiment(experiment, project.db).runs
    assert [(run.passed, run.score.checkpoint_score) for run in runs] == [(True, 1)] * 2
    [proofs] = asyncio.run(validate(experiment))
    assert proofs.failed == []


@pytest.mark.slow
def test_mcp_server(project, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    experiment = rigsplit.load_experiment(project.folder / "notes.yaml")
    assert [run.passed for run in rigsplit.run_experiment(experiment, project.db).runs] == [True]


@pytest.mark.slow
def test_mcp_server_in_validate(project, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    assert "0 unsound" in project.cli("validate", "--config", "notes.yaml")[0]
