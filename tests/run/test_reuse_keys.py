"""A stored run stands only for what was run, and nothing else makes it stale."""

import os
import signal
import subprocess
import sys

import pytest

import rigsplit
from rigsplit.config.contents import folder_digest
from rigsplit.config.tools.dependencies import Dependencies
from rigsplit.core.tool_source import ToolSource
from rigsplit.store import Writer
from tests.support.endpoint import Endpoint, Raw, call, say, script
from tests.support.project import Project, commands, wait_until

RATE = 'from shop import prices\n\ndef rate() -> str:\n    """The rate."""\n    return prices.rate()\n'


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def git(folder, *arguments):
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *arguments], cwd=folder, check=True)


def test_breaking_a_package_that_a_host_tool_imports_makes_new_runs(project):
    write(project.folder, {"tools.py": RATE, "shop/__init__.py": "", "shop/prices.py": "rate = lambda: '7'"})
    project.task(check="", tools=["rate"], checkpoints=[{"step": "asks", "required": True, "called": "rate"}])
    tools = [{"python": "tools.py", "host": True}]
    with Endpoint(script(call("rate"), say("Done."))) as endpoint:
        [first] = project.run(endpoint, tools=tools).runs
        write(project.folder, {"README.md": "shop", "other.py": ""})
        assert project.run(endpoint, tools=tools).runs[0].id == first.id
        write(project.folder, {"shop/prices.py": "rate = lambda: 1 / 0"})
        assert (first.passed, project.run(endpoint, tools=tools).runs[0].passed) == (True, False)


@pytest.mark.parametrize(
    ("source", "files", "left_out"),
    [
        (
            {},
            {
                "t.py": "def f():\n    import a.b as c, d",
                "a/b.py": "from ..e import f",
                "a/x/y.py": "",
                "d.py": "",
            },
            [],
        ),
        ({}, {"t.py": "import_module(f'plugins.{name}')", "plugins/p.py": "import q", "src/q.py": ""}, []),
        ({"env": {"PYTHONPATH": "lib"}}, {"t.py": "from k import (a,\n b)", "lib/k/a.py": ""}, []),
        ({}, {"t.py": "R = json.load(open('rates.json'))\nout.append(R)", "rates.json": "{}"}, []),
        ({}, {"t.py": "(Path(__file__).parent / 'data' / n).read_text()", "data": None}, []),
        ({}, {"t.py": "run(['./helper.sh'])", "helper.sh": "cat table.csv", "table.csv": ""}, []),
        (
            {},
            {"t.py": "LOG = 'calls.txt'\nopen(LOG, 'a')\nDB['tasks']"},
            ["calls.txt", "tasks/a/task.md", "u.py"],
        ),
        (
            {"command": ["node", "s/main.js"]},
            {
                "s/main.js": "require('./lib/x')",
                "s/lib/x.js": "import '../y.mjs'",
                "s/y.mjs": "",
                "package.json": "",
            },
            ["s/unused.js"],
        ),
        ({"command": ["python", "s/m.py"]}, {"s/m.py": "import p", "s/p/a.py": "import b", "s/b.py": ""}, []),
        ({}, {"t.py": "import p", **{f"p/m{number}.py": "import p" for number in range(400)}}, []),
        ({}, {"t.py": "Path(__file__).parent.glob('*.num')", "a.num": ""}, ["b.txt"]),
        ({"command": ["npm", "start"]}, {"package.json": '{"start": "node m.js"}', "m.js": ""}, ["n.js"]),
        (
            {"command": ["uv", "--directory", "s", "run", "-m", "p.m"]},
            {"s/p/m.py": "", "s/uv.lock": "", "s": None},
            [],
        ),
    ],
)
def test_what_a_host_tool_loads_is_found(tmp_path, source, files, left_out):
    write(tmp_path, {f"{name}/x.txt" if text is None else name: text or "" for name, text in files.items()})
    write(tmp_path, dict.fromkeys(left_out, ""))
    python = {} if "command" in source else {"main": "t", "modules": {"t": files["t.py"]}}
    found = Dependencies(ToolSource(**source, **python), tmp_path)
    assert {str(path.relative_to(tmp_path)) for path in found.code | found.data} == set(files)


def test_installed_packages_count_by_their_record_and_editable_ones_by_their_code(tmp_path, monkeypatch):
    write(tmp_path, {"p/t.py": "import os, psutil, far_away", "elsewhere/far_away/__init__.py": ""})
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    found = Dependencies(ToolSource(main="t", modules={"t": ""}), tmp_path / "p")
    assert list(found.installed) == ["psutil"] and tmp_path / "elsewhere/far_away/__init__.py" in found.code


@pytest.mark.parametrize(
    "edit",
    [
        lambda folder: (folder / "small").chmod(0o755),
        lambda folder: (folder / "empty").mkdir(),
        lambda folder: (folder / "link").symlink_to("nowhere"),
        lambda folder: os.pwrite(os.open(folder / "large", os.O_WRONLY), b"x", 99),
    ],
)
def test_each_change_of_a_mount_changes_its_hash(tmp_path, monkeypatch, edit):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write(folder := tmp_path / "data", {"small": "", "large": ""})
    os.truncate(folder / "large", 17 << 20)
    before = folder_digest(str(folder))
    os.utime(folder / "large", (1, 1))
    assert folder_digest(str(folder)) == before
    edit(folder)
    os.utime(folder / "large", (1, 1))
    assert folder_digest(str(folder)) != before


def test_the_projects_root_can_be_mounted_with_its_database_and_history(tmp_path):
    Project(tmp_path).task(check="grep -q one done.txt")
    write(tmp_path / "root", {"agent.txt": "one"})
    project = Project(tmp_path / "root")
    git(project.folder, "init", "-q")
    settings = {"tasks": ["../tasks"], "environment": {"mounts": {".": "/project"}}}
    peek = "cat /project/.git/HEAD /project/eval.db; cp /project/agent.txt done.txt"
    with Endpoint(commands(peek)) as endpoint:
        [first] = project.run(endpoint, **settings).runs
        assert first.passed and not {"refs/heads", "SQLite"} & set(str(endpoint.requests[-1]).split())
        git(project.folder, "commit", "-q", "--allow-empty", "-m", "nothing")
        project.cli("report", "--output", "out/report.html")
        project.configure(endpoint, **settings, repeats=2)
        assert "1 to make, 1 reused" in project.cli("run", "-c", project.config)[1]
        write(project.folder, {"agent.txt": "two"})
        assert project.run(endpoint, **settings).runs[0].passed is False


def test_a_command_that_tests_nothing_says_so(project):
    project.task()
    with Endpoint(commands("touch done.txt")) as endpoint:
        said = [project.cli("run", "-c", project.configure(endpoint))[1] for _ in range(2)]
    assert ["Nothing was tested" in one and "--fresh" in one for one in said] == [False, True]


@pytest.mark.slow
def test_the_next_command_removes_what_a_killed_one_left_but_not_what_a_live_one_uses(
    project, tmp_path_factory
):
    env = {"TMPDIR": str(temporary := tmp_path_factory.mktemp("temporary"))}
    project.task(check="test -f done.txt && sleep 60", scripts={"key.txt": "42"}, hidden_files=["key.txt"])
    with Endpoint(commands("touch done.txt")) as endpoint:
        running = project.start("run", "-c", project.configure(endpoint), env=env)
        wait_until(lambda: len(endpoint.requests) > 1 and list(temporary.rglob("key.txt")))
        project.cli("list", env=env)
        assert list(temporary.rglob("key.txt"))
        running.send_signal(signal.SIGKILL)
        running.communicate()
    project.cli("list", env=env)
    assert not list(temporary.iterdir())


def test_the_git_folder_of_a_killed_command_is_removed(project, tmp_path_factory):
    env = {"TMPDIR": str(temporary := tmp_path_factory.mktemp("temporary"))}
    git(project.folder, "init", "-q")
    code = "import os; from rigsplit.util.git import Repository; r = Repository('.'); os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", code], cwd=project.folder, env=os.environ | env, check=False)
    assert list(temporary.glob("*/objects"))
    project.cli("--version", env=env)
    assert not list(temporary.iterdir())


def test_runs_that_another_model_answered_are_named(project):
    def answering(body):
        choice = {"message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}
        return Raw(
            {"model": served, "choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}
        )

    project.task()
    with Endpoint(answering) as endpoint:
        served = "qwen-old"
        project.run(endpoint, scaffolds=["bare"])
        served = "qwen-new"
        assert "m answered as qwen-old" in project.cli("run", "-c", project.config)[1]
        project.run(endpoint, scaffolds=["bare"], repeats=2)
        assert "several models: qwen-new, qwen-old" in rigsplit.render_report(project.db)
        project.run(endpoint, scaffolds=["bare"], repeats=2, fresh=True)
        assert "several models" not in rigsplit.render_report(project.db)


def test_a_local_package_of_the_environment_counts_by_its_code(project, monkeypatch):
    def packages():
        config = project.configure(environment={"python": ["-e ./lib[extra]"]})
        return rigsplit.load_experiment(config, need_models=False).tasks[0].environment.python

    monkeypatch.chdir(project.folder)
    project.task()
    write(project.folder, {"lib/shop/__init__.py": "", "lib/shop/rates.json": "1"})
    before = packages()
    write(project.folder, {"lib/build/shop.py": "", "lib/shop.egg-info/a.toml": "", "lib/notes.md": ""})
    assert packages() == before
    write(project.folder, {"lib/shop/rates.json": "2"})
    assert packages() != before


def test_a_plugins_code_shapes_its_runs(project):
    plugin = (
        "from rigsplit.agent.modules import MODULES\nimport helper\nclass Mine(MODULES['policy']): pass\n"
    )
    entry = {
        "m-1.dist-info/METADATA": "Name: m",
        "m-1.dist-info/entry_points.txt": "[rigsplit.modules]\nmine = m:Mine",
    }
    write(project.folder / "site", entry | {"m.py": plugin})
    project.task()
    with Endpoint(commands("touch done.txt")) as endpoint:
        project.configure(endpoint, scaffolds=["bare", {"name": "own", "mine": True}])
        for helper, said in (("A = 1", "2 to make"), ("A = 22", "1 to make, 1 reused")):
            write(project.folder / "site", {"helper.py": helper})
            assert said in project.cli("run", "-c", project.config, env={"PYTHONPATH": "site"})[1]


def test_a_plugin_rules_code_shapes_its_scores(project):
    rule = "from rigsplit.core.score import Finding\nrule = lambda *given: Finding(held={}, evidence='')"
    write(project.folder / "site", {"r-1.dist-info/entry_points.txt": "[rigsplit.rules]\nmine = r:rule"})
    write(project.folder / "site", {"r-1.dist-info/METADATA": "Name: r"})
    project.task(checkpoints=[{"step": "own", "required": True, "mine": 1}])
    with Endpoint(commands("touch done.txt")) as endpoint:
        for held in (True, False):
            write(project.folder / "site", {"r.py": rule.format(held)})
            project.cli("run", "-c", project.configure(endpoint), env={"PYTHONPATH": "site"})
            assert rigsplit.load_results(project.db).runs[0].passed is held
    assert len(endpoint.requests) == 2


def test_runs_behind_a_url_only_finish_their_round(project):
    project.task()
    plain = rigsplit.load_experiment(project.configure(), need_models=False)
    served = plain.but(tasks=(plain.tasks[0].but(tool_sources=(ToolSource(url="http://localhost/mcp"),)),))
    with Writer(project.db) as store:
        first = store.round_of("adapt", served)
        assert first == store.round_of("adapt", served) != store.round_of("improve", served)
        store.end_round(first)
        assert store.round_of("adapt", served) not in (first, "") and store.round_of("adapt", plain) == ""
