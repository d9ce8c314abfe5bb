"""The real Claude Code, Codex and mini-swe-agent, each in a sandbox with a scripted model on loopback."""

import json
import os

import pytest

import rigsplit
from tests.studies.test_why import why
from tests.support.coding_agents import VERSIONS, programs_of, shell_steps
from tests.support.endpoint import Endpoint, call, error, say, script

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
APIS = ["openai", "openai-responses", "anthropic"]
FROM_NPM = ["claude-code", "codex"]
SHELLS = {"claude-code": "Bash", "codex": "exec_command"}
SKILLS = {"claude-code": ".claude/skills", "codex": ".agents/skills"}
OWN_FILES = (
    ".claude/.credentials.json",
    ".claude/CLAUDE.md",
    ".codex/auth.json",
    ".codex/AGENTS.md",
    ".config/mini-swe-agent/.env",
)


@pytest.fixture
def agent(request, monkeypatch):
    monkeypatch.setenv("PATH", f"{programs_of(request.param)}{os.pathsep}{os.environ['PATH']}")
    return request.param


def run(project, endpoint, scaffold, api="openai", models=("m",), **settings):
    entries = [{"name": name, "api": api, "base_url": endpoint.url, "retries": 0} for name in models]
    first = project.run(models=entries, scaffolds=[scaffold], **settings).runs[0]
    return first, rigsplit.load_trace(first.id, project.db)


@pytest.mark.parametrize(
    ("agent", "api"),
    [*((agent, api) for agent in FROM_NPM for api in APIS), ("mini-swe-agent", "anthropic")],
    indirect=["agent"],
)
def test_it_finishes_a_task_with_every_call_in_the_trace(project, agent, api, monkeypatch):
    home = project.folder / "home"
    for name in OWN_FILES:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("the user's own secret")
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "the user's own secret")
    lines = [
        "touch out/done.txt",
        "mkdir out && echo 好了 >out/done.txt",
        f"env; cd ~ && cat {' '.join(OWN_FILES)}; cd /workspace",
        "grep -o '^ *[a-z0-9]*:' /proc/net/dev",
    ]
    project.task(goal="创建 out/done.txt。", check="grep 好了 out/done.txt")
    with Endpoint(shell_steps(agent, *lines)) as endpoint:
        result, trace = run(project, endpoint, {"agent": agent}, api)
    assert (result.passed, result.score.stop_reason, str(result.score.detail)) == (True, "done", "")
    assert len(trace.steps) == len(trace.model_calls) == len(endpoint.requests) == 5
    calls = [call for _, call in trace.calls()][:4]
    assert [(call.command, call.result.success) for call in calls] == [
        (line, line != lines[0]) for line in lines
    ]
    assert [change.path for change in trace.steps[1].file_changes] == ["out/", "out/done.txt"]
    assert calls[3].result.data.split() == ["lo:"]
    assert "RIGSPLIT_MODEL=m" in calls[2].shown and "own secret" not in json.dumps(endpoint.requests)


@pytest.mark.parametrize("agent", FROM_NPM, indirect=True)
def test_edits_skills_and_the_tasks_tools_reach_the_model(project, agent):
    (project.folder / "tools.py").write_text(
        'def price(item: str) -> str:\n    """Get it."""\n    return "7"\n'
    )
    (project.folder / "SKILL.md").write_text("---\nname: tidy\ndescription: Tidies the shop.\n---\nSweep.\n")
    project.task(check="true", tools=["bash", "price"])
    scaffold = {
        "agent": agent,
        "instructions": "Check twice.",
        "tool_descriptions": {SHELLS[agent]: "Runs sh."},
        "files": {f"{SKILLS[agent]}/tidy/SKILL.md": "SKILL.md", "skills/lost/SKILL.md": "lost.md"},
    }
    (project.folder / "lost.md").write_text("---\nname: lost\ndescription: It is in the wrong place.\n---\n")
    search = [call("ToolSearch", query="select:TaskStop")] if agent == "claude-code" else []
    price = call("mcp__task__price" if agent == "claude-code" else "price", item="tea")
    with Endpoint(script(*search, price, say("Done."))) as endpoint:
        result, trace = run(project, endpoint, scaffold, tools=[{"python": "tools.py"}])
    assert (result.passed, result.score.stop_reason) == (True, "done")
    *searches, priced = [call for _, call in trace.calls()]
    assert [call.shown for call in searches] == ["You can now call: TaskStop"] * len(search)
    assert (priced.tool, priced.result.data) == ("price", "7")
    for body in endpoint.requests:
        descriptions = {tool["function"]["name"]: tool["function"]["description"] for tool in body["tools"]}
        assert descriptions[SHELLS[agent]] == "Runs sh."
        assert json.dumps(body).count("Check twice.") == 1 and "- tidy:" in json.dumps(body)
    [notice] = trace.ending.notices
    assert "never showed the model skills/lost/SKILL.md" in str(notice)


@pytest.mark.parametrize("agent", ["codex"], indirect=True)
def test_it_is_replayed_and_forked_midway(project, agent):
    project.task(check="test -f first -a -f done.txt")
    models = {
        "weak": shell_steps(agent, "touch first"),
        "strong": shell_steps(agent, "true", "touch done.txt"),
    }
    with Endpoint(lambda body: models[body["model"]](body)) as endpoint:
        failed, _ = run(project, endpoint, agent, models=models)
        [fix] = why(project, failed.id).fixes
    # Only the weak model's first step and the strong one's second pass together.
    assert (str(fix.change), fix.step, fix.passed) == ("model strong", 2, 4)
    assert [call.step for call in rigsplit.load_trace(fix.runs[0], project.db).model_calls] == [2, 3]
    assert "every result is the same" in project.cli("replay", failed.id)[0]


@pytest.mark.parametrize("agent", FROM_NPM, indirect=True)
def test_doctor_starts_it_and_finds_a_window_that_is_too_small(project, agent):
    def server(body):
        if body["model"] == "small" and len(json.dumps(body)) > 16_000:
            return error(400, "This model's maximum context length is 4096 tokens")
        return script(call("write_file", path="hello.txt", content="hello world"), say("Done."))(body)

    project.task()
    with Endpoint(server) as endpoint:
        models = [{"name": name, "base_url": endpoint.url} for name in ("large", "small")]
        config = project.configure(models=models, scaffolds=[agent])
        out, _ = project.cli("doctor", "--config", config, expect=1)
    assert f"ok: {agent} {VERSIONS[agent]} started in" in out
    assert "ok: large answered its first request" in out
    assert "problem: small did not answer it" in out and "a larger window" in out
