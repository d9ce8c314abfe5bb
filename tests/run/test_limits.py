"""A limit of the sandbox is named, and never blamed on the model."""

import asyncio
import shutil

import pytest

from rigsplit.extend import BACKENDS
from tests.support.project import commands

HOLDS_150_MB = "python3 -c 'import time; x = b\"x\" * 150_000_000; time.sleep(2.5)'"
WRITES_12_MB = "python3 -c 'import tempfile; tempfile.TemporaryFile().write(b\"x\" * 12_000_000)'"
NEEDS = [(HOLDS_150_MB, "memory_mb"), (WRITES_12_MB, "disk_mb")]
SMALL = {"limits": {"memory_mb": 100, "disk_mb": 8}}


@pytest.fixture(
    params=["auto", *(pytest.param(one, marks=pytest.mark.slow) for one in ("unshare", "docker"))]
)
def sandbox(request):
    if request.param != "auto" and (obstacle := asyncio.run(BACKENDS[request.param].obstacle())):
        pytest.skip(obstacle)
    return request.param


def test_memory_that_is_only_reserved_does_not_count(project):
    project.task()
    reserve = "python3 -c 'import mmap; mmap.mmap(-1, 3 << 30, mmap.MAP_PRIVATE)' && touch done.txt"
    assert project.once(commands(reserve))[0].passed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "line"),
    [
        ("java", "java -Xms2g -version"),
        ("gcc", "echo 'int main(){}' | gcc -fsanitize=address -x c - && ASAN_OPTIONS=detect_leaks=0 ./a.out"),
    ],
)
def test_java_and_sanitizers_run(project, program, line):
    if not shutil.which(program, path="/usr/bin"):
        pytest.skip(f"{program} is not installed")
    project.task()
    score, trace = project.once(commands(f"{line} && touch done.txt"))
    assert score.passed, trace.steps[0].calls[0].shown


@pytest.mark.parametrize(("build", "key"), NEEDS, ids=["memory", "disk"])
def test_a_build_that_needs_more_names_the_limit(project, sandbox, build, key):
    project.task()
    score, _ = project.once(commands(f"{build} && touch done.txt"), environment=SMALL, sandbox=sandbox)
    assert (score.passed, score.stop_reason) == (False, "resource_limit")
    assert f"raise environment.limits.{key}" in str(score.detail) and score.diagnosis.points_at != "model"


@pytest.mark.parametrize(("work", "key"), NEEDS, ids=["memory", "disk"])
def test_a_check_that_needs_more_gets_it(project, sandbox, work, key):
    project.task(check=f"test -f done.txt && {work}")
    score, _ = project.once(commands("touch done.txt"), environment=SMALL, sandbox=sandbox)
    assert score.passed and key in str(score.notices[0])


def test_an_agent_that_works_around_a_limit_passes(project):
    project.task()
    score, _ = project.once(commands(WRITES_12_MB, "touch done.txt"), environment=SMALL)
    assert (score.passed, score.stop_reason) == (True, "done")


def test_a_full_disk_is_named_though_the_command_cleans_up_and_succeeds(project):
    project.task()
    score, _ = project.once(
        commands("head -c 30M /dev/zero > big && touch done.txt; rm big"), environment=SMALL
    )
    assert score.stop_reason == "resource_limit" and "disk_mb" in str(score.detail)


def test_a_log_that_tells_of_a_full_disk_is_no_limit(project):
    project.task(scripts={"app.log": "ERROR No space left on device\n"})
    score, _ = project.once(commands("cat app.log"))
    assert (score.passed, score.stop_reason) == (False, "done")
