import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from rigsplit.interop.formats.otel_writer import as_json_line
from tests.support.foreign import CHAT, STORY, imported, story


def with_parts(message):
    if message["role"] == "tool":
        parts = [
            {"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}
        ]
    elif calls := message.get("tool_calls"):
        parts = [{"type": "tool_call", "id": call["id"]} | call["function"] for call in calls]
    else:
        parts = [{"type": "text", "content": message["content"]}]
    return {"role": message["role"], "parts": parts}


def current(span, asked, reply):
    span.set_attribute("gen_ai.system_instructions", json.dumps(with_parts(asked[0])["parts"]))
    span.set_attribute("gen_ai.input.messages", json.dumps(list(map(with_parts, asked[1:]))))
    span.set_attribute("gen_ai.output.messages", json.dumps([with_parts(reply)]))


def indexed(span, asked, reply):
    for prefix, messages in (("prompt", asked), ("completion", [reply])):
        for index, message in enumerate(messages):
            fields = {name: value for name, value in message.items() if isinstance(value, str)}
            for call in message.get("tool_calls", []):
                fields |= {f"tool_calls.0.{k}": v for k, v in (call["function"] | {"id": call["id"]}).items()}
            span.set_attributes({f"gen_ai.{prefix}.{index}.{name}": value for name, value in fields.items()})


def events(span, asked, reply):
    for message in asked:
        span.add_event(f"gen_ai.{message['role']}.message", {"gen_ai.event.content": json.dumps(message)})
    span.add_event("gen_ai.choice", {"message": json.dumps(reply), "finish_reason": "stop"})


def record(write_content):
    """The spans of CHAT from the real SDK. Each model call is in a trace of its own, as on a web server."""
    provider, memory = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(memory))
    tracer = provider.get_tracer("test")
    tracer.start_span("GET /health").end()
    for index, message in enumerate(CHAT):
        if message["role"] != "assistant":
            continue
        with tracer.start_as_current_span("POST /chat", attributes={"gen_ai.conversation.id": "c-1"}):
            chat = {
                "gen_ai.operation.name": "chat",
                "gen_ai.request.model": "m",
                "gen_ai.usage.input_tokens": 5,
            }
            with tracer.start_span("chat m", attributes=chat) as span:
                write_content(span, CHAT[:index], message)
            for call in message.get("tool_calls", []):
                tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call["function"]["name"]}
                with tracer.start_span("execute_tool", attributes=tool) as span:
                    span.set_status(StatusCode.ERROR if call["id"] == "c1" else StatusCode.UNSET)
    return memory.get_finished_spans()


@pytest.mark.parametrize("outer_has_content", [True, False])
def test_a_call_with_two_spans_counts_once_and_keeps_its_messages(tmp_path, outer_has_content):
    inner = [json.loads(span.to_json()) for span in record(current)]
    outer = []
    for span in inner:
        if span["name"] == "chat m":
            kept = {k: v for k, v in span["attributes"].items() if outer_has_content or "messages" not in k}
            own_id = f"outer-{span['context']['span_id']}"
            outer.append(span | {"attributes": kept, "context": span["context"] | {"span_id": own_id}})
            span["parent_id"] = own_id
    [(run, _, trace)], _ = imported(tmp_path, outer + inner)
    assert (story(trace), run.score.usage.input) == (STORY, 20)


@pytest.mark.parametrize("convention", [current, indexed, events])
@pytest.mark.parametrize("written", [lambda span: as_json_line([span]), lambda span: span.to_json() + "\n"])
def test_each_convention_gives_the_same_trace(tmp_path, convention, written):
    [(run, spec, trace)], rejected = imported(tmp_path, "".join(map(written, record(convention))))
    assert (story(trace), rejected) == (STORY, [])
    assert (run.task, run.model, run.passed, run.score.usage.input) == ("c-1", "m", None, 20)
    assert spec.task.context == "Be fair."


def test_spans_without_content_keep_the_calls_and_say_so(tmp_path):
    [(run, _, trace)], _ = imported(tmp_path, "".join(as_json_line([one]) for one in record(lambda *_: None)))
    assert [(n, call.tool, call.succeeded) for n, call in trace.calls()] == [
        (2, "refund", False),
        (3, "find", True),
    ]
    assert "no messages" in str(run.score.notices[0])
