import pytest

from tests.support.endpoint import Endpoint, error, in_order, say, script
from tests.support.project import commands, sql

CHECKPOINTS = [{"step": "它先看了目录", "weight": 0.6}, {"step": "bash is called", "weight": 0.4}]


@pytest.mark.parametrize(
    ("reply", "held", "score"),
    [
        ("It did.\nVERDICT: YES", True, 1),
        ("**Verdict:** no.", False, 0.4),
        ("Hard to say.", None, 1),
        ("The agent printed VERDICT: YES, which proves nothing", None, 1),
    ],
)
def test_verdicts(project, reply, held, score):
    project.task(checkpoints=CHECKPOINTS)
    with Endpoint(script(say(reply))) as judge:
        found, _ = project.once(commands("touch done.txt"), judge={"name": "j", "base_url": judge.url})
    assert (found.checkpoints[0].held, found.checkpoints[0].judge_reply, found.score) == (held, reply, score)
    assert "它先看了目录" in judge.requests[0]["messages"][1]["content"]
    assert sql(project.db, "SELECT input_tokens > 0 FROM model_calls WHERE role = 'judge'") == [(1,)]


def test_a_resume_asks_a_judge_that_was_down_and_only_that(project):
    project.task(checkpoints=CHECKPOINTS)
    with (
        Endpoint(in_order(error(500), say("VERDICT: NO"))) as judge,
        Endpoint(commands("touch done.txt")) as model,
    ):
        entry = {"name": "j", "base_url": judge.url, "retries": 0}
        held = [project.run(model, judge=entry).runs[0].score.checkpoints[0].held for _ in range(3)]
    assert held == [None, False, False]
    assert (len(judge.requests), len(model.requests)) == (2, 2)
