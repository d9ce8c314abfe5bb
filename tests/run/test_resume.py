import asyncio
import contextlib
import json
import random
import signal
import threading
import time
from collections import Counter

import psutil
import pytest

import rigsplit
from tests.support.endpoint import Endpoint, Raw, drop, error, hang, in_order, say, turn
from tests.support.project import commands, sh, sql, wait_until

SOLVER = commands("touch done.txt")


def test_only_what_shapes_a_run_makes_it_happen_again(project):
    (project.folder / "data").mkdir()
    mounted = project.folder / "data" / "a"
    mounted.write_text("1")
    project.task()
    with Endpoint(SOLVER) as endpoint:

        def new_runs(**settings):
            before = len(endpoint.requests)
            results = project.run(endpoint, **{"environment": {"mounts": {"data": "/data"}}} | settings)
            assert all(run.passed for run in results.runs)
            return (len(endpoint.requests) - before) // 2

        assert [new_runs(), new_runs(), new_runs(repeats=3), new_runs(concurrency=1, name="other")] == [
            1,
            0,
            2,
            0,
        ]
        assert new_runs(scaffolds=[{"name": "renamed"}, {"name": "twin"}]) == 1
        assert [new_runs(seed=1), new_runs(scaffolds=["bare"]), new_runs(fresh=True), new_runs()] == [
            1,
            1,
            1,
            0,
        ]
        assert new_runs(models=[{"name": "m", "base_url": endpoint.url, "max_tokens": 99}]) == 1
        project.task(checkpoints=[{"step": "bash is called", "weight": 1}], tags=["a"], expected_turns=1)
        assert new_runs() == 0
        assert rigsplit.load_results(project.db).runs[0].score.score == 0.98
        for edit in (
            lambda: project.task(goal="Other."),
            lambda: project.task(check="true"),
            lambda: mounted.write_text("2"),
        ):
            edit()
            assert new_runs() == 1
    assert sql(project.db, "SELECT experiment, count(*) FROM runs GROUP BY 1") == [
        ("config", 11),
        ("other", 1),
    ]
    assert rigsplit.load_results(project.db, "config@1").runs[0].score.score == 1


def test_an_outage_is_unscored_until_a_resume_goes_on(project):
    project.task()
    with Endpoint(in_order(sh("ls"), error(500), sh("touch done.txt"), say("ok"))) as endpoint:
        models = [{"name": "m", "base_url": endpoint.url, "retries": 0}]
        first, second = (project.run(models=models) for _ in range(2))
    assert (first.runs[0].passed, first.runs[0].score.stop_reason) == (None, "provider_error")
    assert (second.runs[0].passed, second.runs[0].attempts, second.revision) == (True, 2, 1)
    assert second.spent.tokens == second.runs[0].score.usage.tokens
    assert endpoint.requests[1] == endpoint.requests[2]


def test_waiting_out_a_rate_limit_is_not_the_agents_time(project):
    project.task()
    _, trace = project.once(in_order(error(429, headers={"retry-after": "1"}), say("ok")))
    assert trace.steps[0].reply.waited >= 1
    assert trace.ending.seconds == trace.steps[0].reply.seconds


def test_a_bad_key_stops_that_model_alone_with_one_line(project):
    project.task()
    with Endpoint(
        lambda body: error(401, "Incorrect API key") if body["model"] == "bad" else SOLVER(body)
    ) as endpoint:
        project.configure(
            models=[{"name": name, "base_url": endpoint.url} for name in ("bad", "good")],
            repeats=6,
            concurrency=1,
        )
        _, err = project.cli("run", "--config", project.config, expect=3)
    assert Counter(body["model"] for body in endpoint.requests) == {"bad": 1, "good": 12}
    assert err.count("Stopped the model bad") == 1


def test_the_budget_cuts_runs_off_without_failing_them(project):
    project.task()
    with Endpoint(lambda body: SOLVER(body).but(usage=(1_000_000, 1, 0))) as endpoint:
        models = [
            {"name": name, "base_url": endpoint.url, "price": {"input": 1, "output": 0}} for name in "ab"
        ]

        def verdicts(limit):
            results = project.run(models=models, repeats=2, concurrency=1, max_cost_usd=limit)
            return [run.passed for run in results.runs], results.spent.cost_usd

        assert verdicts(0) == ([None] * 4, 0)
        assert verdicts(5) == verdicts(5) == ([True, True, None, None], 5)
        assert verdicts(9) == ([True] * 4, 8)
    assert [body["model"] for body in endpoint.requests] == list("aabbaabb")


def test_a_cost_limit_needs_a_price(project):
    project.task()
    with pytest.raises(rigsplit.InputError, match="price of m is unknown"):
        project.run(models=[{"name": "m", "base_url": "https://models.invalid/v1"}], max_cost_usd=0)


def test_an_exclusive_task_never_overlaps(project):
    project.task(exclusive=True)
    with Endpoint(SOLVER) as endpoint:
        project.run(endpoint, repeats=4, concurrency=4)
    assert [turn(body) for body in endpoint.requests] == [0, 1] * 4


def test_chaos_gives_the_scores_of_a_calm_run(project):
    for number in range(8):
        project.task(f"t{number}", check=f"test -f done.txt && test {number % 3} != 0", expected_turns=2)
    agent, dice = commands("ls", "cat nothing", "touch done.txt"), random.Random(1)
    troubles = [
        error(429, headers={"retry-after": "0"}),
        error(500),
        drop(),
        Raw("<html>junk"),
        Raw({"choices": []}),
    ]

    def scores(chance):
        with Endpoint(
            lambda body: dice.choice(troubles) if dice.random() < chance else agent(body)
        ) as endpoint:
            runs = project.run(endpoint, repeats=2, concurrency=16, fresh=True).runs
        return [(run.passed, run.score.score, run.score.stop_reason, run.score.path) for run in runs], len(
            endpoint.requests
        )

    (calm, calm_requests), (stormy, stormy_requests) = scores(0), scores(0.3)
    assert stormy == calm and stormy_requests > 1.2 * calm_requests


def test_two_commands_share_the_work(project):
    project.task()
    both_started = threading.Event()

    async def patient(body):
        while not both_started.is_set():
            await asyncio.sleep(0.01)
        return SOLVER(body)

    with Endpoint(patient) as endpoint:
        project.configure(endpoint, repeats=12, concurrency=2)
        processes = [project.start("run", "--config", project.config) for _ in range(2)]
        wait_until(lambda: len(endpoint.requests) == 4 or any(process.poll() for process in processes))
        both_started.set()
        outputs = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert len(endpoint.requests) == 24
    assert sql(project.db, "SELECT count(*), sum(passed) FROM runs") == [(12, 12)]


def test_ctrl_c_stops_and_keeps_what_was_spent(project):
    project.task()
    with Endpoint(in_order(sh("sleep 600"), sh("ls"), hang())) as endpoint:
        process = project.start("run", "--config", project.configure(endpoint, repeats=2))
        wait_until(lambda: len(endpoint.requests) == 3 or process.poll())
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        _, err = process.communicate()
    assert process.returncode == 130 and "Traceback" not in err
    wait_until(lambda: not any(map(alive, children)))
    results = rigsplit.load_results(project.db)
    assert [run.score for run in results.runs] == [None, None] and results.spent.tokens > 0


def alive(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.slow
def test_kill_9_at_twenty_random_moments(project):
    names = [f"t{number}" for number in range(250)]
    for name in names:
        project.task(name, goal=name)
    temporary, dice = project.folder / "tmp", random.Random(9)
    temporary.mkdir()
    env, agent = {"TMPDIR": str(temporary)}, commands("sleep 600 &", "touch done.txt")
    with Endpoint(lambda body: agent(body).but(delay=0.1)) as endpoint:
        project.configure(endpoint, concurrency=4)
        for kill in range(20):
            finished = (
                {task for (task,) in sql(project.db, "SELECT task FROM attempts WHERE finished")}
                if kill
                else set()
            )
            asked = len(endpoint.requests)
            process = project.start("run", "--config", project.config, env=env)
            if kill % 4 != 3:  # the other kills come during start-up
                wait_until(lambda: len(endpoint.requests) > asked or process.poll() is not None)  # noqa: B023
            time.sleep(dice.uniform(0, 0.8))
            children = psutil.Process(process.pid).children(recursive=True)
            process.kill()
            process.communicate()
            assert process.returncode == -signal.SIGKILL
            wait_until(lambda: not any(map(alive, children)))  # noqa: B023
            assert not finished & {body["messages"][1]["content"] for body in endpoint.requests[asked:]}
        project.cli("run", "--config", project.config, env=env)
    assert sorted(sql(project.db, "SELECT task, passed FROM runs")) == [(name, 1) for name in sorted(names)]
    assert sql(project.db, "SELECT count(*) FROM attempts WHERE finished") == [(len(names),)]
    assert len(json.loads(project.cli("report", "--format", "json")[0])["runs"]) == len(names)
    assert not list(temporary.iterdir())


@pytest.mark.slow
def test_a_pause_of_the_harness_is_not_the_agents_timeout(project):
    project.task(timeout_seconds=4)
    with Endpoint(lambda body: SOLVER(body).but(delay=1)) as endpoint:
        process = project.start("run", "--config", project.configure(endpoint))
        wait_until(lambda: endpoint.requests or process.poll())
        process.send_signal(signal.SIGSTOP)
        time.sleep(6)
        process.send_signal(signal.SIGCONT)
        _, err = process.communicate()
    assert process.returncode == 0, err
    assert [run.passed for run in rigsplit.load_results(project.db).runs] == [True]
