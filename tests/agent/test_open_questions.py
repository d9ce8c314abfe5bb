"""A question that the user leaves open is no fault of the model's, and is no pass either."""

import pytest

from rigsplit.parsing.speech import asks_user
from tests.support.endpoint import Endpoint, call, in_order, say, script

SHOP = '''
PAID = []

def refund(id: str) -> str:
    """Pay money back."""
    PAID.append(id)
    return "refunded"
'''
MODEL_USER, QUESTION, STOP = {"instructions": "Your order is A7."}, say("Which order?"), say("###STOP###")


@pytest.fixture
def run(project):
    def run(model, user, *answers):
        (project.folder / "shop.py").write_text(SHOP)
        project.task(
            goal="Refund me.",
            check="",
            tools=["refund"],
            user=user,
            solution=[{"tool": "refund", "args": {"id": "A7"}}],
            expected_final_state={"same_as_solution": True},
        )
        with Endpoint(in_order(*answers)) as endpoint:
            settings = {"user": {"name": "u", "base_url": endpoint.url}} if answers else {}
            score, _ = project.once(model, tools=[{"python": "shop.py", "state": "PAID"}], **settings)
        return score, len(endpoint.requests)

    return run


@pytest.mark.parametrize(
    "answers",
    [[STOP, say("A7."), STOP], [say("Hello. ###STOP###"), say("A7."), STOP]],
    ids=["silent", "with words"],
)
def test_a_model_that_leaves_is_asked_again(run, answers):
    greeting = [say("Hello.")] if answers[0] is not STOP else []
    model = script(*greeting, QUESTION, call("refund", id="A7"), say("Paid. Anything else?"))
    score, asked = run(model, MODEL_USER, *answers)
    assert (score.passed, asked) == (True, 3)


@pytest.mark.parametrize(
    ("user", "answers", "culprit", "setting"),
    [(MODEL_USER, [STOP], "user", "user.instructions"), ({"script": []}, [], "task", "user.script")],
)
def test_what_stays_unanswered_does_not_pass_and_blames_no_model(run, user, answers, culprit, setting):
    score, asked = run(script(QUESTION), user, *answers)
    assert (score.passed, score.stop_reason, asked) == (False, "unanswered_question", 2 * len(answers))
    assert (score.diagnosis.kind, score.diagnosis.points_at) == ("unanswered_question", culprit)
    assert setting in str(score.detail)


@pytest.mark.parametrize(
    ("model", "passed", "culprit"),
    [
        (script(call("refund", id="B9"), say("Was that the right order?")), False, "model"),
        (script(say("It is paid. Is there anything else?")), False, "model"),
        (script(call("refund", id="A7"), say("Shall I send a receipt?")), True, None),
    ],
)
def test_ending_with_a_question_changes_no_verdict_and_excuses_no_mistake(run, model, passed, culprit):
    score, _ = run(model, {"script": []})
    assert (score.passed, score.stop_reason, score.diagnosis and score.diagnosis.points_at) == (
        passed,
        "done",
        culprit,
    )


@pytest.mark.parametrize(
    ("told", "asks"),
    [
        ("What is your order number? I need it to go on.", True),
        ("Please confirm (yes/no) that I may refund $15.00.", True),
        ("**Shall I go ahead?**", True),
        ("Which of your other cards should I use?", True),
        ("请提供您的订单号。", True),
        ("确认要退款吗", True),
        ("Done. Is there anything else I can help with?", False),
        ("Please let me know if you need more.", False),
        ("已退款。请问还有什么可以帮您？", False),
        ("It is refunded.", False),
    ],
)
def test_which_words_wait_for_an_answer(told, asks):
    assert asks_user(told) == asks
