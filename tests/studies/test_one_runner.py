"""Every study resumes, shares a database and keeps its budget, since one runner makes all their runs."""

import asyncio
import itertools
import threading
import time

import rigsplit
from rigsplit.studies.adapt.adaptation import Adaptation
from rigsplit.studies.why.inquiry import Options, answer, one_run
from tests.support.endpoint import Endpoint, say, script
from tests.support.project import commands, sql


def both(make):
    async def at_once():
        return await asyncio.gather(make(), make())

    return asyncio.run(at_once())


def made_twice(db):
    return sql(db, "SELECT key FROM attempts GROUP BY key HAVING count(*) > 1")


def test_two_adapt_commands_make_each_run_once(project):
    for name in "abc":
        project.task(name)
    with Endpoint(commands("touch done.txt")) as endpoint:
        experiment = rigsplit.load_experiment(project.configure(endpoint, repeats=2))
        first, second = both(lambda: Adaptation(experiment, project.db).run())
    assert first[0].chosen == second[0].chosen
    assert (len(endpoint.requests), made_twice(project.db)) == (12, [])


def test_two_why_commands_make_each_fork_once(project):
    project.task()
    handlers = {"weak": script(say("Done.")), "strong": commands("touch done.txt")}
    with Endpoint(lambda body: handlers[body["model"]](body)) as endpoint:
        models = [{"name": name, "base_url": endpoint.url} for name in handlers]
        failed = project.run(models=models, scaffolds=["bare"]).runs[0].id
        first, second = both(lambda: answer(project.db, one_run(project.db, failed, Options(repeats=4))))
    assert first.answers[0].cause == second.answers[0].cause == "model"
    assert made_twice(project.db) == []


def test_two_commands_that_score_one_run_ask_the_judge_once(project):
    project.task(checkpoints=[{"step": "is tidy", "weight": 1, "judge": "It was tidy."}])
    both_planned = threading.Event()

    def slow_judge(body):
        assert both_planned.wait(60)
        time.sleep(0.5)  # The other command finds the run finished and unscored meanwhile.
        return say("VERDICT: YES")

    with Endpoint(commands("touch done.txt")) as model, Endpoint(slow_judge) as judge:
        config = project.configure(model, judge={"name": "j", "base_url": judge.url})
        processes = [project.start("run", "-c", config) for _ in range(2)]
        assert all("1 run" in process.stderr.readline() for process in processes)
        both_planned.set()
        assert [process.communicate() and process.returncode for process in processes] == [0, 0]
    assert len(judge.requests) == 1


def test_repeating_adapt_does_not_renew_its_budget(project):
    for number in range(6):
        project.task(f"t{number}")
    with Endpoint(script(say("Done.").but(usage=(1, 1, 0)))) as endpoint:
        model = {"name": "m", "base_url": endpoint.url, "price": {"input": 1_000_000, "output": 0}}
        experiment = rigsplit.load_experiment(project.configure(models=[model], max_cost_usd=2))
        for _ in range(2):
            [prediction] = asyncio.run(Adaptation(experiment, project.db).run())
    assert (prediction.stopped, len(endpoint.requests)) == ("max_cost_usd", 2)


def test_an_exclusive_task_runs_alone_across_commands(project):
    project.task(exclusive=True)
    with Endpoint(script(say("Done.").but(delay=0.05))) as endpoint:
        experiment = rigsplit.load_experiment(project.configure(endpoint, repeats=4))
        both(lambda: rigsplit.run_experiment_async(experiment, project.db))
    spans = sql(project.db, "SELECT started, finished FROM attempts ORDER BY started")
    assert len(spans) == 4
    assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans))
