"""Whose fault each error is, and what is done about it."""

import asyncio
import random
import socket
import time
from email.utils import formatdate

import pytest

from rigsplit.core.errors import ModelUnusable, Stop
from rigsplit.models.error_rules import RequestError, classify, retry_after
from rigsplit.models.limiter import RequestLimiter
from tests.support.conversations import ASK, BASH
from tests.support.endpoint import Raw, call, drop, error, events, hang, in_order, say, script

QUOTA = "You exceeded your current quota, please check your plan and billing details."
CASES = {
    "busy": [
        (429, "Rate limit reached for gpt-x: Limit 30000, please reduce the prompt length"),
        (429, "Allocated quota exceeded", "insufficient_quota"),
        (429, "您当前使用该API的并发数过高"),
        (429, f"{QUOTA} Quota exceeded for metric: requests, limit: 10"),
        (529, "Overloaded"),
        (503, "Loading model"),
        (503, "server busy, please try again.  maximum pending requests exceeded"),
        (200, "slow down", 429),
    ],
    "transient": [(408, ""), (409, ""), (500, "model runner file not found"), (502, ""), (200, "oops", 502)],
    "unusable": [
        (401, "Incorrect API key provided"),
        (400, "API key not valid. Please pass a valid API key."),
        (403, "You've reached your usage limit for this billing cycle"),
        (404, "The model `x` does not exist"),
        (400, "Model Not Exist"),
        (400, "x is not a valid model ID"),
        (400, "模型不存在，请检查模型代码。"),
        (429, QUOTA, "insufficient_quota"),
        (429, "余额不足或无可用资源包,请充值。"),
        (429, "limit", "enforced_spend_limit_reached"),
        (429, f"{QUOTA} Quota exceeded for metric: requests, limit: 0, model: x"),
        (400, "Access denied", "Arrearage"),
        (400, "Your credit balance is too low"),
        (402, "Insufficient Balance"),
        (429, "Free allocated quota exceeded."),
        (400, "The free tier of the model has been exhausted."),
        (429, "Your account is in arrears, please recharge and try again", "1113"),
        (429, "您的GLM Coding Plan套餐已到期，暂无法使用", "1309"),
        (429, "You've reached kimi monthly usage limit"),
        (500, "model requires more system memory (5.0 GiB) than is available (3.9 GiB)"),
        (400, "max_tokens=9000 cannot be greater than max_model_len=8192."),
        (400, "max_tokens参数非法。请检查文档。", "1214"),
        (400, "The max_tokens parameter is illegal."),
        (400, "Range of max_tokens should be [1, 8192]"),
        (400, "The supported API model names are deepseek-flash, deepseek-v4-pro, but you passed x."),
        (400, "The model `x` has been decommissioned and is no longer supported"),
        (400, '"auto" tool choice requires --enable-auto-tool-choice'),
        (400, "Function tools with reasoning_effort are not supported. Please use /v1/responses"),
        (308, ""),
        (429, QUOTA, "GenerateRequestsPerDayPerProjectPerModel-FreeTier"),
        (429, "Rate limit reached for model x on tokens per day (TPD)"),
        (429, "Rate limit exceeded: free-models-per-day"),
    ],
    "context_overflow": [
        (400, "too long", "context_length_exceeded"),
        (413, "Input validation error: 9000 tokens are too many"),
        (400, "Your input exceeds the context window of this model"),
        (400, "This model's maximum context length is 65536 tokens"),
        (400, "max_tokens must be at least 1, got -5"),
        (400, "prompt is too long: 210000 tokens > 200000 maximum"),
        (400, "input length and `max_tokens` exceed context limit"),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed"),
        (400, "Your request exceeded model token limit: 262144"),
        (400, "Range of input length should be [1, 30720]"),
        (400, "Prompt exceeds max length"),
        (400, "Input token length too long"),
        (400, "total message size 2100954 exceeds limit 2097152"),
        (500, "the prompt is longer than the context length"),
        (500, "the input length exceeds the context length"),
        (200, "This endpoint's maximum context length is 8192 tokens", 400),
    ],
    "refusal": [
        (400, "Output data may contain inappropriate content.", "data_inspection_failed"),
        (200, "Upstream error from Alibaba: Output data may contain inappropriate content.", 502),
    ],
    "format_error": [
        (500, "The model produced output that does not match the expected peg-native format"),
        (500, "The model produced output that does not match the expected peg-gemma4 format"),
        (500, 'unexpected tokens remaining in message header: Some("to=functions.ls")'),
        (500, "XML syntax error on line 8: element <function> closed by </parameter>"),
        (200, "expected element type <function> but have <parameter>"),
    ],
    "provider_error": [
        (400, "something new"),
        (400, "Input or output data may contain inappropriate content.", "DataInspectionFailed"),
        (400, "The prompt triggered Azure OpenAI's content management policy.", "content_filter"),
        (400, "Content Exists Risk"),
        (400, "System detected potentially unsafe or sensitive content in input or generation.", "1301"),
        (413, "Request Entity Too Large"),
        (413, "Too large. Check the plan of your auth token."),
        (413, "Failed to buffer the request body: length limit exceeded"),
        (422, "?"),
        (429, "Request too large for gpt-x on tokens per min"),
    ],
}


@pytest.mark.parametrize(("kind", "case"), [(kind, case) for kind in CASES for case in CASES[kind]])
def test_the_table(kind, case):
    status, message, code = (*case, None)[:3]
    assert classify(status, {"error": {"message": message, "code": code}}, {}).kind == kind


@pytest.mark.parametrize(
    "message",
    [
        "current user api does not support http call",
        "enable thinking can not be support when `stream=False`.",
    ],
)
def test_a_model_that_only_streams(message):
    assert classify(400, {"error": {"message": message}}, {}).quirk == "stream"


def test_headers_and_hosts_decide_too():
    quota = {"error": {"message": QUOTA, "code": "insufficient_quota"}}
    assert classify(429, quota, {}, "dashscope.aliyuncs.com").kind == "busy"
    assert classify(402, "in-flight budget", {"retry-after": "2"}).kind == "busy"
    assert classify(500, "", {"x-should-retry": "false"}).kind == "provider_error"
    assert classify(400, "", {"x-should-retry": "true"}).kind == "transient"
    assert str(classify(400, [{"error": {"message": "from Gemini"}}], {})) == "HTTP 400: from Gemini"


def test_wait_hints():
    assert retry_after({"retry-after-ms": "250", "retry-after": "9"}) == 0.25
    assert retry_after({"retry-after": "1.5"}) == 1.5
    assert 500 < retry_after({"retry-after": formatdate(time.time() + 600, usegmt=True)}) <= 600
    assert {retry_after({"retry-after": junk}) for junk in ("soon", "-1", "nan", "")} == {None}


JUNK = [
    error(500),
    error(429, headers={"retry-after": "0"}),
    error(200, "upstream died", code=502),
    drop(),
    Raw("<html>Bad gateway</html>", 502),
    Raw('{"choices": [{"mess'),
    Raw(""),
    Raw([]),
    Raw("[" * 100_000),
    Raw({"choices": []}),
    Raw({"choices": [{"message": {"content": "half"}, "finish_reason": "insufficient_system_resource"}]}),
    Raw({"status": "failed", "output": [], "error": {"code": "server_error", "message": "x"}}),
    events({"choices": [{"delta": {"content": "cut"}}]}),
    events({"choices": [{"delta": {"content": "cut"}}]}, "[DONE]"),
    events({"choices": [{"delta": {"role": "assistant"}}]}, "[DONE]"),
    events({"choices": [{"delta": {"content": "a"}}]}, {"error": {"message": "died"}}, "[DONE]"),
    events({"type": "message_start", "message": {"content": []}}),
    events({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
]


async def test_every_kind_of_junk_is_retried(serve, api):
    model, endpoint = serve(in_order(*JUNK, say("ok")), api=api, retries=len(JUNK))
    model.first_wait = 0
    assert (await model.complete(ASK)).message.content == "ok"
    assert len(endpoint.requests) == len(JUNK) + 1


async def test_chaos_changes_no_reply(serve, wire):
    dice, calm = random.Random(0), call("bash", command="ls").but(usage=(50, 5))
    model, _ = serve(lambda _: dice.choice(JUNK) if dice.random() < 0.3 else calm, **wire)
    replies = await asyncio.gather(*(model.complete(ASK, [BASH]) for _ in range(30)))
    assert {(len(reply.message.calls), reply.usage.tokens) for reply in replies} == {(1, 55)}


async def test_retries_run_out_for_one_request_only(serve):
    model, endpoint = serve(in_order(*[error(500, "down")] * 3, say("ok")), retries=2)
    with pytest.raises(Stop, match=r"HTTP 500: down \(after 3 attempts\)") as raised:
        await model.complete(ASK)
    assert raised.value.reason == "provider_error" and len(endpoint.requests) == 3
    assert (await model.complete(ASK)).message.content == "ok"


async def test_a_rate_limit_uses_no_retries_and_is_not_the_agents_time(serve):
    limits = [error(429)] * 5 + [error(429, headers={"retry-after-ms": "300"})]
    model, _ = serve(in_order(*limits, say("ok").but(delay=0.05)), retries=0)
    reply = await model.complete(ASK)
    assert reply.waited >= 0.3 and reply.seconds >= 0.05


async def test_a_rate_limit_that_never_lifts_ends(serve):
    model, endpoint = serve(script(error(429)))
    model.patience = 0.1
    with pytest.raises(Stop, match="429"):
        await model.complete(ASK)
    endpoint.handler = script(error(429, headers={"retry-after": "86400"}))
    with pytest.raises(ModelUnusable, match="86,400 s"):
        await model.complete(ASK)


@pytest.mark.parametrize("silence", [hang(), say("late").but(delay=99)], ids=["blank lines", "nothing"])
async def test_the_deadline_covers_the_whole_request(serve, silence):
    for settings, seconds in (({"request_timeout_seconds": 0.06}, 99), ({}, 0.06)):
        model, _ = serve(script(silence), **settings)
        with pytest.raises(Stop, match=r"within 0.06 s \(after 3 attempts\)"):
            await model.complete(ASK, seconds=seconds)


async def test_a_bad_key_stops_the_model_at_once(serve, api):
    model, endpoint = serve(
        script(error(401, "Bad\nkey\x1b[2J")), api=api, concurrency=1, api_key_env="MY_KEY"
    )
    failures = await asyncio.gather(*(model.complete(ASK) for _ in range(5)), return_exceptions=True)
    assert {type(failure) for failure in failures} == {ModelUnusable} and len(endpoint.requests) == 1
    (line,) = set(map(str, failures))
    assert line.isprintable() and "HTTP 401: Bad key" in line and "$MY_KEY" in line


async def test_a_gateways_page_does_not_end_a_model_that_was_working(serve):
    model, _ = serve(in_order(say("1"), Raw("404 page not found", 404), say("2")))
    assert [(await model.complete(ASK)).message.content for _ in range(2)] == ["1", "2"]


async def test_an_endpoint_that_never_answered_fails_fast(serve, api):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/v1"
        model, _ = serve(None, api=api, base_url=url, retries=10_000)
        model.dead_after = 0.01
        with pytest.raises(ModelUnusable, match="start the server") as raised:
            await model.complete(ASK)
    assert "hunter2" not in str(raised.value)


async def test_an_endpoint_that_has_answered_gets_every_retry(serve):
    model, _ = serve(in_order(say("1"), *[drop()] * 6, say("2")))
    model.dead_after = 0
    assert [(await model.complete(ASK)).message.content for _ in range(2)] == ["1", "2"]


async def test_three_hundred_requests_can_be_in_flight(serve):
    everyone = asyncio.Barrier(300)

    async def together(body):
        await everyone.wait()
        return say("ok")

    model, _ = serve(together)
    assert len(await asyncio.gather(*(model.complete(ASK, seconds=60) for _ in range(300)))) == 300


async def test_the_limiter_halves_once_for_a_burst_recovers_and_survives_cancelling():
    limiter, inside, most = RequestLimiter(16), 0, []

    async def request(failure=None):
        nonlocal inside
        async with limiter.slot():
            inside += 1
            most.append(inside)
            try:
                await asyncio.sleep(0.001)
            finally:
                inside -= 1
            if failure:
                raise failure

    await asyncio.gather(*(request(RequestError("busy", "")) for _ in range(16)), return_exceptions=True)
    assert limiter.limit == 8
    most.clear()
    doomed = [asyncio.create_task(request()) for _ in range(40)]
    await asyncio.sleep(0)
    assert max(most) == 8
    for task in doomed:
        task.cancel()
    await asyncio.gather(*doomed, *(request() for _ in range(100)), return_exceptions=True)
    assert max(most) == limiter.limit == 16
