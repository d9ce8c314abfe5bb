"""Writes one run as each kind of log. A run is a list of turns; the last one has no call."""

import json
from typing import NamedTuple


class Turn(NamedTuple):
    text: str
    calls: tuple  # (id, name, arguments, result)
    tokens: tuple  # in and out


def as_imported(trace):
    return [
        Turn(
            step.reply.message.content,
            tuple((call.id, call.tool, call.args, call.shown) for call in step.calls),
            (step.reply.usage.input, step.reply.usage.output),
        )
        for step in trace.steps
    ]


def _user(task):
    return {"role": "user", "content": f"Do {task}."}


def _chat_reply(turn):
    calls = [
        {"id": id, "function": {"name": name, "arguments": json.dumps(args)}}
        for id, name, args, _ in turn.calls
    ]
    return {"role": "assistant", "content": turn.text, "tool_calls": calls}


def _chat_results(turn):
    return [{"role": "tool", "tool_call_id": id, "content": result} for id, _, _, result in turn.calls]


def _counts(turn, *names):
    return dict(zip(names, turn.tokens, strict=True))


def chat(task, turns):
    messages = [_user(task)]
    for turn in turns:
        usage = _counts(turn, "prompt_tokens", "completion_tokens")
        messages += [_chat_reply(turn) | {"usage": usage}, *_chat_results(turn)]
    return [{"task_id": task, "messages": messages}]


def split_messages(task, turns):
    """As Claude Code does: one message for each part of a reply, and each result right after its call."""
    messages = [_user(task)]
    for number, turn in enumerate(turns):
        head = {
            "role": "assistant",
            "id": f"msg_{number}",
            "usage": _counts(turn, "input_tokens", "output_tokens"),
        }
        messages.append(head | {"content": [{"type": "thinking", "thinking": "Hm."}]})
        messages.append(head | {"content": [{"type": "text", "text": turn.text}]})
        for id, name, args, result in turn.calls:
            messages.append(head | {"content": [{"type": "tool_use", "id": id, "name": name, "input": args}]})
            messages.append(
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]}
            )
    return [{"task_id": task, "messages": messages}]


def gateway(task, turns, keep=1000):
    """Each request fails once before it is answered. It holds the last `keep` turns."""
    records = []
    for number, turn in enumerate(turns):
        history = [one for old in turns[:number][-keep:] for one in (_chat_reply(old), *_chat_results(old))]
        record = {"task_id": task, "request": {"model": "m", "messages": [_user(task), *history]}}
        usage = _counts(turn, "prompt_tokens", "completion_tokens")
        response = {"id": "chatcmpl-1", "choices": [{"message": _chat_reply(turn)}], "usage": usage}
        records += [record | {"response": {"error": {"message": "busy"}}}, record | {"response": response}]
    return records


def trimming_gateway(task, turns):
    return gateway(task, turns, keep=1)


def chained_responses(task, turns, by_conversation=False):
    records, news = [], [_user(task)]
    for number, turn in enumerate(turns):
        link = {"previous_response_id": f"resp_{task}_{number - 1}" if number else None}
        request = {"model": "m", "input": news} | (
            {"conversation": f"conv_{task}"} if by_conversation else link
        )
        output = [
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": turn.text}]}
        ]
        output += [
            {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(args)}
            for id, name, args, _ in turn.calls
        ]
        usage = _counts(turn, "input_tokens", "output_tokens")
        response = {"id": f"resp_{task}_{number}", "output": output, "usage": usage}
        records.append({"task_id": task, "request": request, "response": response})
        news = [
            {"type": "function_call_output", "call_id": id, "output": result}
            for id, _, _, result in turn.calls
        ]
    return records


def responses_newest_first(task, turns):
    return chained_responses(task, turns)[::-1]


def responses_in_a_conversation(task, turns):
    return chained_responses(task, turns, by_conversation=True)


def gemini(task, turns):
    records, contents = [], [{"role": "user", "parts": [{"text": f"Do {task}."}]}]
    for turn in turns:
        calls = [{"functionCall": {"id": id, "name": name, "args": args}} for id, name, args, _ in turn.calls]
        said = {"role": "model", "parts": [{"text": turn.text}, *calls]}
        usage = _counts(turn, "promptTokenCount", "candidatesTokenCount")
        response = {"candidates": [{"content": said, "finishReason": "STOP"}], "usageMetadata": usage}
        records.append({"task_id": task, "request": {"contents": contents}, "response": response})
        results = [
            {"functionResponse": {"id": id, "name": name, "response": text}}
            for id, name, _, text in turn.calls
        ]
        contents = [*contents, said, {"role": "user", "parts": results}]
    return records


def bedrock(task, turns):
    records, messages = [], [{"role": "user", "content": [{"text": f"Do {task}."}]}]
    for turn in turns:
        calls = [
            {"toolUse": {"toolUseId": id, "name": name, "input": args}} for id, name, args, _ in turn.calls
        ]
        said = {"role": "assistant", "content": [{"text": turn.text}, *calls]}
        response = {"output": {"message": said}, "usage": _counts(turn, "inputTokens", "outputTokens")}
        request = {"system": [{"text": "Be fair."}], "messages": messages}
        records.append({"task_id": task, "request": request, "response": response})
        results = [
            {"toolResult": {"toolUseId": id, "content": [{"text": text}]}} for id, _, _, text in turn.calls
        ]
        messages = [*messages, said, {"role": "user", "content": results}]
    return records


def langchain(task, turns):
    messages = [{"type": "human", "content": f"Do {task}."}]
    for turn in turns:
        calls = [
            {"id": id, "name": name, "args": args, "type": "tool_call"} for id, name, args, _ in turn.calls
        ]
        usage = _counts(turn, "input_tokens", "output_tokens")
        messages.append({"type": "ai", "content": turn.text, "tool_calls": calls, "usage_metadata": usage})
        messages += [{"type": "tool", "tool_call_id": id, "content": text} for id, _, _, text in turn.calls]
    return [{"task_id": task, "messages": messages}]


def wrapped_spans(task, turns):
    """Each call has three spans, two of which hold its tokens, and its reply stands in several messages."""
    records = []

    def span(name, parent, attributes):
        start = len(records) * 10**9
        times = {"startTimeUnixNano": start, "endTimeUnixNano": start + 1}
        attributes = attributes | {"gen_ai.conversation.id": task}
        records.append(
            {"traceId": task, "spanId": name, "parentSpanId": parent, "attributes": attributes} | times
        )

    for number, turn in enumerate(turns):
        usage = _counts(turn, "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens")
        parts = [{"type": "text", "content": turn.text}]
        parts += [
            {"type": "tool_call", "id": id, "name": name, "arguments": args}
            for id, name, args, _ in turn.calls
        ]
        said = json.dumps([{"role": "assistant", "parts": [part]} for part in parts])
        span(f"outer{number}", "", {"gen_ai.operation.name": "generate_content"} | usage)
        span(f"plain{number}", f"outer{number}", {})
        span(
            f"inner{number}",
            f"plain{number}",
            {"gen_ai.operation.name": "chat", "gen_ai.output.messages": said} | usage,
        )
        for id, name, _, result in turn.calls:
            tool = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": id, "gen_ai.tool.call.result": result}
            span(f"tool{id}", f"outer{number}", tool)
    return records


WRITERS = [
    *(chat, split_messages, gateway, trimming_gateway, chained_responses, responses_newest_first),
    *(responses_in_a_conversation, gemini, bedrock, langchain, wrapped_spans),
]
