"""Runs a commit's tests before and after its change, in the task's own sandbox and with the task's own check."""

import base64
import json
import math
import time
import zlib
from dataclasses import dataclass

from rigsplit.core.run_spec import RunSpec
from rigsplit.run.attempt import Actor, Attempt, run_attempt
from rigsplit.run.solutions import actions_of
from rigsplit.studies.make_tasks.from_git.history import LeftOut
from rigsplit.studies.make_tasks.from_git.inside.check import WHOLE_COMMAND
from rigsplit.studies.make_tasks.from_git.inside.install import BUILD_FAILED
from rigsplit.util.text import brief, brief_end

LONGEST_TESTS = 900  # seconds for one run of them


@dataclass(frozen=True)
class Measured:
    fail_before: list[str]
    pass_before: list[str]
    seconds_allowed: int  # for a script of the task


@dataclass(frozen=True)
class _TestRun:
    outcomes: dict[str, list[str]]  # test → its outcome and a message
    printed: str
    seconds: float

    def having(self, outcome: str) -> set[str]:
        return {test for test, (own, _) in self.outcomes.items() if own == outcome}

    def failed_among(self, tests: set[str]) -> set[str]:
        """A test also counts as failed if its file could not be imported, or if pytest could not start."""
        if not self.outcomes.keys() - {WHOLE_COMMAND} and not self.having("passed"):
            return tests
        failed = self.having("failed")
        above = tuple(name + mark for name in failed for mark in ("::", "/"))
        return {test for test in tests if test in failed or test.startswith(above)}

    def first_skip(self) -> str:
        """A test that lacks an optional package is skipped, and the config's environment can fix that."""
        if not (skipped := sorted(self.having("skipped"))):
            return ""
        return brief(f"{len(skipped):,} skipped, such as {skipped[0]}: {self.outcomes[skipped[0]][1]}", 300)

    def first_failure(self) -> str:
        failed = sorted(self.having("failed") - {WHOLE_COMMAND})
        return (
            brief(f"{failed[0]}: {self.outcomes[failed[0]][1]}", 300)
            if failed
            else brief_end(self.printed, 300)
        )


async def _run_tests(attempt: Attempt, seconds: float, files: tuple[str, ...] = ()) -> _TestRun:
    assert attempt.task.check
    await attempt.sandbox.shell("true", 60)  # Scripts get the variables of a check once an agent has acted.
    start = time.monotonic()
    output = await attempt.script(attempt.task.check.but(args=("measure", *files)), seconds, is_check=True)
    if output.timed_out:
        raise LeftOut("its tests take too long", f"over {seconds:g} s", may_change=True)
    try:
        outcomes, printed = json.loads(zlib.decompress(base64.b64decode(output.text.split()[-1])))
    except (ValueError, IndexError, zlib.error):
        raise LeftOut("its tests cannot be run", brief_end(output.text, 300), may_change=True) from None
    return _TestRun(outcomes, printed, time.monotonic() - start)


async def _solve(attempt: Attempt, *, after_tests: bool = False) -> None:
    assert attempt.task.solution
    [action] = await actions_of(attempt.task.solution, attempt.spec)
    # An earlier run of the tests may have put the commit's settings in place already.
    undo = "git checkout -q -- . && git ls-files -oz -- '*.toml' '*.ini' '*.cfg' | xargs -0 rm -f"
    command = str(action.args["command"])
    output = await attempt.sandbox.shell(f"{undo} && {command}" if after_tests else command, 120)
    if output.exit_code != 0:
        raise LeftOut("its change cannot be applied", brief_end(output.text, 300), may_change=True)


class Measurement:
    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self._after: list[_TestRun] = []
        self._before: list[_TestRun] = []
        self._seconds_allowed = LONGEST_TESTS

    async def _in_new_sandbox(self, actor: Actor) -> str | None:
        """Return the hash of the state in which the sandbox started."""
        ending = await run_attempt(self._spec, [actor], check=False)
        if ending.stop_reason != "done":
            raise LeftOut(
                "its tests cannot be run",
                brief(str(ending.detail) or ending.stop_reason, 300),
                may_change=True,
            )
        return ending.start_state

    async def _first_with_change(self, attempt: Attempt) -> None:
        start = time.monotonic()
        await _solve(attempt)
        after = await _run_tests(attempt, LONGEST_TESTS)
        if not after.having("passed"):
            setup = attempt.setup_output
            _, failed, cause = setup.text.rpartition(BUILD_FAILED) if setup else ("", "", "")
            detail = f"{after.first_failure()} {brief(failed + cause, 200) if failed else ''}"
            raise LeftOut("no test passes after it", detail.strip(), may_change=True)
        self._after = [after]
        self._seconds_allowed = 300 * math.ceil((time.monotonic() - start) * 10 / 300)

    async def _without_and_with_change(self, attempt: Attempt) -> None:
        seconds, after = self._seconds_allowed, self._after[0]
        self._before = [await _run_tests(attempt, seconds)]
        fixed = self._before[0].failed_among(after.having("passed"))
        if not fixed and after.having("failed"):
            raise LeftOut("no test that fails before it passes after it", after.first_failure())
        if not fixed:
            raise LeftOut("no test fails before it", after.first_skip())
        files = tuple(sorted({test.partition("::")[0] for test in fixed}))
        self._before += [await _run_tests(attempt, seconds, files) for _ in range(2)]
        await _solve(attempt, after_tests=True)
        self._after = [after, await _run_tests(attempt, seconds), await _run_tests(attempt, seconds, files)]

    async def result(self) -> Measured:
        """Raise LeftOut unless some test fails three times without the change, and passes three times with it."""
        first_start = await self._in_new_sandbox(self._first_with_change)
        if first_start != await self._in_new_sandbox(self._without_and_with_change):
            raise LeftOut("its build gives other files each time")
        before, after = self._before, self._after
        passing = after[0].having("passed") & after[1].having("passed")
        unsteady = {test for run in (*before, *after) for test in run.having("failed")}
        fail_before = passing & after[2].having("passed")
        for run in before:
            fail_before = run.failed_among(fail_before)
        if not fail_before:
            raise LeftOut("its tests do not end the same way each time")
        passed = before[0].having("passed") - {test for run in before for test in run.having("failed")}
        if broken := sorted(after[1].failed_among(after[0].failed_among(passed)) - after[2].having("passed")):
            raise LeftOut("it breaks a test that passed before", brief(broken[0], 200))
        return Measured(sorted(fail_before), sorted(passed & passing - unsteady), self._seconds_allowed)
