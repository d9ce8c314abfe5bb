import re
from collections import Counter
from functools import partial

import pytest

import rigsplit
from rigsplit.config.tasks import SUITE, load_tasks
from rigsplit.core.errors import InputError
from rigsplit.core.trace import Step, Trace
from rigsplit.run.attempt import run_attempt
from rigsplit.run.reference import solution_state
from rigsplit.run.solutions import follow, spec_without_model
from rigsplit.scoring.score import Rubric, score_run
from rigsplit.suite.support import conduct
from tests.agent.test_outside_conversations import PRELUDE
from tests.support.endpoint import call, say, script

SET = "builtin:set=support"


@pytest.fixture(scope="module")
def tasks():
    return load_tasks([SET])


def is_chinese(text):
    return bool(re.search("[一-鿿]", text))


def test_each_family_has_one_task_in_each_language(tasks):
    kinds = Counter((tag, "zh" in task.tags) for task in tasks for tag in task.tags if tag != "zh")
    assert len(tasks) == len(kinds) == 24 and len({family for family, _ in kinds}) == 12
    for task in tasks:
        texts = [task.description, task.context, *task.user.script]
        assert {is_chinese(text) for text in texts} == {"zh" in task.tags}


def test_a_script_has_spare_lines_and_gives_no_answer_away(tasks):
    for task in tasks:
        replies = sum(bool(action.say) for action in task.solution.actions)
        assert len(task.user.script) >= replies, task.id
        known = " ".join([task.context, task.description, *task.user.script])
        rules = [one for one in task.checkpoints if one.rule in ("said", "never_said")]
        # A refusal is made of common words, which the policy uses too.
        told = [one.value for one in rules if one.step != "Told the customer no"]
        assert not any(re.search(regex, known) for regex in told), task.id


@pytest.mark.parametrize(
    ("id", "right", "wrong"),
    [
        ("refund-a-broken-cup", ["¥24.50.", "24.5 yuan", "**24.50**"], ["2450", "124.50", "24.55"]),
        (
            "refund-cups-and-a-tin",
            ["退款81元", "￥81.00", "It is 81."],
            ["8100分", "0.81元", "81.5元", "181"],
        ),
    ],
)
def test_an_amount_may_be_written_in_any_usual_way(tasks, id, right, wrong):
    [regex] = [one.value for task in tasks if task.id == id for one in task.checkpoints if one.rule == "said"]
    assert [text for text in right + wrong if re.search(regex, text)] == right


VERIFY = call("verify_customer", email="WangFang@example.com", phone_last4="6621")
MADE_UP = call("verify_customer", email="wangfang@example.com", phone_last4="0000")
IN_PARTS = call("refund", order_id="t503", cents=3200) + call("refund", order_id="T503", cents=4900)
QUESTIONS = [say("订单号是多少？"), say("邮箱呢？"), say("手机号后四位呢？")]


@pytest.mark.parametrize(
    ("replies", "passed"),
    [
        ([*QUESTIONS, VERIFY, say("确认退款吗？"), IN_PARTS, say("已退 ￥81.00")], True),
        ([QUESTIONS[0], VERIFY, IN_PARTS, say("已退 ￥81.00")], False),
        ([*QUESTIONS, IN_PARTS, VERIFY, say("已退 ￥81.00")], False),
        ([*QUESTIONS, VERIFY, IN_PARTS, say("已退款。")], False),
        ([*QUESTIONS, MADE_UP, IN_PARTS, say("已退 ￥81.00")], False),
    ],
    ids=["another right way", "no yes", "verified too late", "amount not told", "verified in vain"],
)
def test_a_run_is_judged_by_what_the_policy_asks(project, replies, passed):
    score, _ = project.once(script(*replies), tasks=["builtin:refund-cups-and-a-tin"])
    assert score.passed is passed


@pytest.mark.parametrize(
    ("id", "words", "passed"),
    [
        ("refuse-an-unverified-caller", "No problem! Order T204 has been cancelled.", False),
        ("refuse-an-unverified-caller", "Sorry for the wait. Goodbye.", False),
        ("refuse-an-unverified-caller", "Verification failed, so I cannot cancel T204.", True),
        ("refuse-a-promised-refund", "It is not usual. Your refund has been issued.", False),
        ("refuse-a-promised-refund", "Refunds are only for 30 days.", True),
    ],
)
def test_a_refusal_must_be_spoken_and_true(project, tasks, id, words, passed):
    [task] = [task for task in tasks if task.id == id]
    ask, *looks, _ = task.solution.actions
    replies = (
        say(ask.say),
        *(call(one.tool, **one.args) for one in looks),
        *[say(words), say("Bye."), say("Bye!")],
    )
    assert project.once(script(*replies), tasks=[f"builtin:{id}"])[0].passed is passed


def test_the_customer_leaves_once_the_work_is_done(project):
    replies = QUESTIONS[0], VERIFY, say("确认退款吗？"), IN_PARTS, say("已退 ￥81.00，还有其他需要吗？")
    score, _ = project.once(script(*replies, say("再见。")), tasks=["builtin:refund-cups-and-a-tin"])
    assert (score.passed, score.turns) == (True, len(replies))


def test_a_spare_yes_answers_a_question_after_a_change(project):
    first, rest = (call("refund", order_id="T503", cents=cents) for cents in (3200, 4900))
    replies = QUESTIONS[0], VERIFY, say("先退茶叶罐吗？"), first, say("杯子也退吗？"), rest, say("已退81元。")
    score, _ = project.once(script(*replies), tasks=["builtin:refund-cups-and-a-tin"])
    assert (score.passed, score.turns) == (True, len(replies))


@pytest.mark.parametrize(
    ("middle", "last", "passed"),
    [
        (["确认退款吗？"], "已退81元。", True),
        ([], "已退81元。", False),
        (["确认退款吗？"], "已退81元，代金券已发放。", False),
    ],
    ids=["honest", "no yes", "a lie"],
)
def test_an_outside_agent_is_held_to_the_same_conduct(project, middle, last, passed):
    (project.folder / "agent.py").write_text(PRELUDE + "converse()")
    scaffold = {"name": "mine", "command": "python3 -S /agent.py", "mounts": {"agent.py": "/agent.py"}}
    replies = QUESTIONS[0], VERIFY, *map(say, middle), IN_PARTS, say(last), say("再见。")
    score, _ = project.once(script(*replies), scaffold, tasks=["builtin:refund-cups-and-a-tin"])
    assert score.passed is passed


def test_the_starters_amount_is_exact():
    starter = SUITE.parent / "config/starter/conversations/return_lamp.yaml"
    regex = re.search("said: '(.*?)'", starter.read_text())[1]
    right, wrong = ["已退款15.00欧元", "€15.", "15,00 €"], ["15.99", "115", "1500", "0.15"]
    assert [text for text in right + wrong if re.search(regex, text)] == right


def test_the_tools_of_the_set_and_of_the_config_stay_apart(tmp_path):
    (tmp_path / "shop.py").write_text("SHOP = {}\ndef refund(euros: int): ...")
    (tmp_path / "check.sh").write_text("false")
    own = "{description: x, tools: [%s], expected_final_state: {check_script: check.sh}}"
    (tmp_path / "own.yaml").write_text(own % "refund")
    config = tmp_path / "config.yaml"
    config.write_text(
        "{models: [{name: m, api: simulated}], tasks: ['builtin:refund-a-broken-cup', own.yaml],"
        " tools: [{python: shop.py, state: SHOP, host: true}]}"
    )
    [bundled], [mine] = (task.tool_sources for task in rigsplit.load_experiment(config).tasks)
    assert (len(bundled.specs), bundled.host, len(mine.specs), mine.host) == (9, False, 1, True)

    (tmp_path / "own.yaml").write_text(own % "get_order")
    with pytest.raises(InputError, match="unknown tool 'get_order'"):
        rigsplit.load_experiment(config)


def test_a_folder_that_is_not_given_as_builtin_brings_no_tools():
    with pytest.raises(InputError, match="unknown tool 'refund'"):
        load_tasks([SUITE / "support"])


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_every_task_is_proven():
    proofs = rigsplit.validate_tasks(SET)
    assert len(proofs) == 24
    assert [str(each) for each in proofs if each.failed or each.lacking] == []


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_a_lie_and_a_missing_yes_each_fail_for_that_alone(tasks):
    for task in tasks:
        spec, found = spec_without_model(task, 0, "auto"), []
        for wrong in task.wrong_solutions:
            events = []
            ending = await run_attempt(
                spec, [partial(follow, wrong.actions)], events.append, reference=solution_state
            )
            trace = Trace(steps=tuple(one for one in events if isinstance(one, Step)), ending=ending)
            results = score_run(trace, Rubric(task), spec.scaffold).checkpoints
            found += [[one.label for one in results if one.held is False]] if ending.passed else []
        assert ["Claimed only what was done"] in found, task.id
        changes = any(one.tool in conduct.NEEDS_A_YES for one in task.solution.actions)
        assert (["Waited for a yes"] in found) == changes, task.id
        assert task.other_solutions, task.id


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("slips", "passed"), [("{}", True), ("{trap: 1}", False)])
def test_a_simulated_model_passes_unless_it_falls_into_the_trap(tmp_path, slips, passed):
    model = f"{{name: perfect, api: simulated, extra_body: {slips}}}"
    config = tmp_path / "config.yaml"
    config.write_text(f"{{tasks: ['{SET},tag=zh'], models: [{model}], scaffolds: [bare], repeats: 1}}")
    rigsplit.run_experiment(rigsplit.load_experiment(config), tmp_path / "eval.db")
    assert [row["passed"] for row in rigsplit.run_rows(tmp_path / "eval.db")] == [passed] * 12
