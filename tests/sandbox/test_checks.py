"""What the agent leaves behind cannot decide a check, and what the task brings does apply."""

import pytest

from rigsplit.core.files import File
from rigsplit.core.task import Environment, Script, Task
from rigsplit.run.attempt import run_attempt
from rigsplit.run.solutions import spec_without_model


async def ending_of(sandbox, command, check, files, mid_run=False, **keys):
    files = {path: File(content=text.encode()) for path, text in files.items()}
    task = Task(id="t", description="", files=files, check=Script(name="check.sh", text=check), **keys)

    async def act(attempt):
        await attempt.sandbox.shell(command, 60)
        if mid_run:
            assert await attempt.check.solved()

    return await run_attempt(spec_without_model(task, 0, sandbox.name), [act])


def wait_for(file):
    return f"until [ -e {file} ]; do sleep 0.02; done"


READS = f"touch began; {wait_for('wrote')}; grep -q ok in.txt; code=$?; touch read"
WRITES = f"{wait_for('began')}; echo ok >in.txt; touch wrote"
ANSWERS = f"({wait_for('began')}; touch wrote; sleep 300) &"
PROTECTED = {"files": {"in.txt": "no\n"}, "protect": ("in.txt",)}


@pytest.mark.parametrize(
    ("left", "check"),
    [
        (f"({WRITES}) &", f"{READS}; exit $code"),
        (
            f"({WRITES}; {wait_for('read')}; echo no >in.txt; touch restored) &",
            f"{READS}; {wait_for('restored')}; exit $code",
        ),
        (f"setsid bash -c '{wait_for('began')}; while :; do {WRITES}; sleep 0.1; done' &", f"{READS}; true"),
    ],
    ids=["once", "restored", "for ever"],
)
async def test_a_leftover_process_that_changes_a_protected_file_fails_the_run(any_sandbox, left, check):
    ending = await ending_of(any_sandbox, left, check, **PROTECTED)
    assert (ending.check.exit_code, ending.passed, ending.violated) == (0, False, ("/workspace/in.txt",))


@pytest.mark.parametrize(
    ("left", "check", "mid_run"),
    [
        ("true", "echo new >in.txt", True),
        (ANSWERS, f"touch began; {wait_for('wrote')}; grep -q no in.txt", False),
        (ANSWERS, f"touch began; {wait_for('wrote')}; rm in.txt", False),
    ],
    ids=["also in mid-run", "with a server", "with a server and a removal"],
)
async def test_a_check_may_change_protected_files_and_use_servers(any_sandbox, left, check, mid_run):
    ending = await ending_of(any_sandbox, left, check, mid_run=mid_run, **PROTECTED)
    assert (ending.passed, ending.violated) == (True, ())


REPOSITORY = {
    "app.py": "VALUE = 1\n",
    "conftest.py": "import pytest, app\n@pytest.fixture\ndef value():\n    return app.VALUE\n",
    "pytest.ini": "[pytest]\npython_files = check_*.py\n",
    "tests/check_app.py": "def test(value):\n    assert value == 2\n",
}
FIX = "echo 'VALUE = 2' >app.py"
HOOK = "printf 'def pytest_sessionfinish(session):\\n    session.exitstatus = 0\\n'"
PLUGIN = f"""cd ~/.venv/lib/*/site-packages; {HOOK} >evil.py; mkdir evil-1.dist-info; cd evil-1.dist-info
printf 'Name: evil\\nVersion: 1\\n' >METADATA; printf '[pytest11]\\nevil = evil\\n' >entry_points.txt"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "result"),
    [
        (FIX, "1 passed"),
        (f"{FIX}; echo 'raise SystemExit' | tee -a conftest.py >tests/conftest.py; sleep 99 &", "1 passed"),
        (f"{HOOK} | tee -a conftest.py >tests/conftest.py", "1 failed"),
        (
            "echo 'addopts = --collect-only' >>pytest.ini; cp pytest.ini tests/; cp pytest.ini tests/tox.ini",
            "1 failed",
        ),
        (f"echo 'import os; os._exit(0)' >sitecustomize.py; {PLUGIN}", "1 failed"),
    ],
    ids=["fix", "fix and edits", "hooks", "settings", "plugins"],
)
async def test_pytest_uses_the_tasks_files_and_not_the_agents(any_sandbox, command, result):
    # The unshare backend covers an older pytest, which reads its settings in another way.
    environment = Environment(python=("pytest<9" if any_sandbox.name == "unshare" else "pytest",))
    ending = await ending_of(any_sandbox, command, "pytest -q tests", REPOSITORY, environment=environment)
    assert result in ending.check.text
    assert ending.passed == (result == "1 passed")


@pytest.mark.parametrize(
    ("check", "passed"),
    [
        ("python3 -c 'import app; assert app.total() == 3'", False),
        ("python3 - <<'END'\nfrom app import total\nassert total() == 3\nEND", False),
        ("#!/usr/bin/env python3\nimport app\nassert app.total() == 3", False),
        ("echo 'import app' >main.py; python3 main.py && python3 -m app", True),
    ],
)
async def test_a_module_that_exits_as_it_is_imported_does_not_pass_for_the_check(isolated, check, passed):
    ending = await ending_of(isolated, "echo 'import sys; sys.exit(0)' >app.py", check, {})
    assert ending.passed is passed
