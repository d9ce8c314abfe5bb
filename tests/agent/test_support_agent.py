"""The agent of docs/guides/support-agent.md, with the real framework and a scripted model."""

import pytest
from ruamel.yaml import YAML

from tests.support.endpoint import call, say, script
from tests.support.manual import extract
from tests.support.venvs import installed

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def test_the_page_runs_a_conversation_with_few_added_lines(project):
    extract("guides/support-agent.md", project.folder)
    (project.folder / "agent-venv").symlink_to(installed("openai-agents", "0.28.0"))
    lines = (project.folder / "agent/support.py").read_text().splitlines()
    added = [line for line in lines if line.endswith("# added")]
    assert 0 < len(added) <= 15
    assert not [line for line in lines if line not in added and ("RIGSPLIT" in line or "tracing" in line)]

    config = YAML(typ="safe").load(project.folder / "config.yaml")
    model = script(
        say("Which order?"),
        call("find_order", id="A8") + call("find_order", id="A7"),
        say("Shall I refund 15.00?"),
        call("refund", id="A7", cents=1500),
        say("Done."),
    )
    settings = {key: config[key] for key in ("tools", "allow_outside")}
    score, trace = project.once(model, config["scaffolds"][1], **settings)
    assert (score.passed, score.stop_reason, str(score.detail), trace.ending.notices) == (
        True,
        "done",
        "",
        (),
    )
    calls = [(number, one.tool, one.succeeded, len(one.result.changes)) for number, one in trace.calls()]
    assert calls == [(2, "find_order", False, 0), (2, "find_order", True, 0), (4, "refund", True, 1)]
    turns = [(step.number, turn.answer) for step in trace.steps for turn in step.user_turns]
    assert turns == [(1, "It is A7."), (3, "Yes, please."), (5, "")]
    assert trace.sent(1)[0].content.endswith("customers.\n\nAsk the customer before you refund anything.")
