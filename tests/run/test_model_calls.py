"""Every request that a model gets is in the trace, with its role."""

import json
from collections import Counter

import pytest

import rigsplit
from tests.support.endpoint import Endpoint, error, in_order, say
from tests.support.project import commands, sh, sql

PRICE = {"input": 1_000_000, "output": 0}  # a dollar for each token
JUDGED = [{"step": "it worked with care", "weight": 1}]
OUTSIDE_AGENT = r"""
ask() {
    curl -s "$OPENAI_BASE_URL/chat/completions" \
        -d '{"model": "'$1'", "messages": [{"role": "user", "content": "'$2'"}]}'
}
ask small title; ask main work; ask small recap; touch done.txt
"""


def sent(messages):
    return json.dumps([(one["role"], one["content"] or "") for one in messages])


def recorded(trace):
    return [sent(one.model_dump() for one in trace.exchange(call)[0]) for call in trace.model_calls]


def test_turns_summaries_auxiliary_calls_and_the_judge_are_all_recorded(project):
    turns = in_order(*(sh(f"echo {number}") for number in range(6)), sh("touch done.txt"), say("Done."))

    def model(body):
        if body["model"] == "judge":
            return say("VERDICT: YES")
        return turns(body) if body.get("tools") else say("A summary.")

    project.task(checkpoints=JUDGED)
    scaffolds = [
        {"name": "summaries", "history": {"mode": "summary", "keep_steps": 2}},
        {"name": "outside", "command": OUTSIDE_AGENT, "auxiliary_models": ["small"]},
    ]
    with Endpoint(model) as endpoint:
        results = project.run(
            endpoint, scaffolds=scaffolds, judge={"name": "judge", "base_url": endpoint.url}
        )
    loop, outside = (rigsplit.load_trace(run.id, project.db) for run in results.runs)

    assert Counter(call.role for call in loop.model_calls) == {"agent": 8, "summary": 5, "judge": 1}
    assert [call.role for call in outside.model_calls] == ["auxiliary", "agent", "auxiliary", "judge"]
    at_the_mock = Counter(sent(body["messages"]) for body in endpoint.requests)
    assert Counter(recorded(loop) + recorded(outside)) == at_the_mock
    assert at_the_mock.total() == 18
    assert all(trace.exchange(call)[1] for trace in (loop, outside) for call in trace.model_calls)
    for run, trace in zip(results.runs, (loop, outside), strict=True):
        own = [call for call in trace.model_calls if call.role != "judge"]
        assert run.score.usage.tokens == sum(call.usage.tokens for call in own)


def test_a_request_that_was_refused_is_recorded_with_its_error(project):
    project.task()
    score, trace = project.once(in_order(sh("true"), error(400, "prompt is too long")), "bare")
    assert score.stop_reason == "context_overflow"
    answered, refused = trace.model_calls
    assert (answered.error, refused.step, refused.reply) == ("", 2, None)
    assert "prompt is too long" in refused.error
    assert recorded(trace) == [sent(body["messages"]) for body in project.requests]


def test_an_unpriced_judge_neither_erases_the_known_cost_nor_renews_the_budget(project):
    project.task(checkpoints=JUDGED)

    def model(body):
        return say("VERDICT: YES").but(usage=(1, 1, 0))

    with Endpoint(model) as endpoint:
        settings = {
            "models": [{"name": "m", "base_url": endpoint.url, "price": PRICE}],
            "judge": {"name": "judge", "base_url": endpoint.url},
        }
        for _ in range(3):
            results = project.run(repeats=9, concurrency=1, max_cost_usd=2, **settings)
    assert (results.spent.known_cost_usd, results.spent.unpriced) == (2, True)
    assert sql(project.db, "SELECT count(*) FROM runs") == [(2,)]


@pytest.mark.parametrize("variable", ["JUDGE_KEY", "DEEPSEEK_API_KEY"])
def test_a_key_that_this_run_does_not_use_is_redacted_too(project, monkeypatch, variable):
    key = "sk-0123456789abcdef"
    monkeypatch.setenv("JUDGE_KEY", "sk-another-0123456789")
    monkeypatch.setenv(variable, key)
    (project.folder / "data").mkdir()
    (project.folder / "data" / "notes.txt").write_text(key)
    project.task(check="cat /data/notes.txt", environment={"mounts": {"../../data": "/data"}})
    outside = {
        "name": "outside",
        "command": "cat /data/notes.txt; " + OUTSIDE_AGENT.replace("work", "$(cat /data/notes.txt)"),
    }
    with Endpoint(commands("cat /data/notes.txt")) as endpoint:
        judge = {"name": "judge", "base_url": endpoint.url, "api_key_env": "JUDGE_KEY"}
        results = project.run(endpoint, scaffolds=["bare", outside], judge=judge)
    for run in results.runs:
        stored = rigsplit.load_trace(run.id, project.db).model_dump_json()
        assert key not in stored
        assert stored.count("[redacted]") >= 2


def test_a_key_in_a_file_of_the_task_reaches_neither_the_sandbox_nor_the_database(project, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-0123456789abcdef")
    project.task(
        scripts={".env": "KEY=sk-0123456789abcdef"}, check="grep -qxF 'KEY=[redacted]' .env", protect=[".env"]
    )
    with Endpoint(commands("true")) as endpoint:
        results = project.run(endpoint)
    assert results.runs[0].passed and ".env of the task job holds a model's key" in str(
        results.experiment.notes[0]
    )
    assert b"sk-0123" not in project.db.read_bytes()
