"""The package as users install it, outside the checkout."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.endpoint import Endpoint
from tests.support.project import commands, last_result

ROOT = Path(__file__).parents[2]


def run(*words, cwd):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_works_and_no_solution_can_be_found(project, source):
    folder, venv = project.folder, project.folder / "venv"
    pip = [sys.executable, "-m", "pip", "-q"]
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", ROOT, cwd=folder)
        [target] = folder.glob("*.whl")
    elif not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=folder)
    run(*pip, "--python", venv / "bin/python", "install", "--no-deps", target, cwd=folder)
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))  # borrowed, to save a minute
    assert str(packages) in run(
        venv / "bin/python", "-c", "import rigsplit; print(rigsplit.__file__)", cwd=folder
    )

    assert "imulated" in run(venv / "bin/rigsplit", "demo", "--tasks", "builtin:difficulty=1", cwd=folder)
    assert len(list(packages.glob("rigsplit/suite/*/world.py"))) >= 48
    search = (
        f"ls {packages}/rigsplit; python -c 'import rigsplit'; find / -path '*/suite/*/world.py' 2>/dev/null"
    )
    with Endpoint(commands(search)) as endpoint:
        config = project.configure(endpoint, tasks=["builtin:error-times"], scaffolds=["bare"])
        run(venv / "bin/rigsplit", "run", "--config", config, cwd=folder)
    found = last_result(endpoint.requests[1])
    assert "No such file" in found and "No module named" in found and "world.py" not in found
