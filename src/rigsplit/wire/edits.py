"""Changes a request that is already written: its order of roles, its system prompt, its tools' descriptions.

Each function returns a changed copy, and loses no text.
"""

from collections.abc import Callable, Collection
from itertools import takewhile
from typing import Any

from rigsplit.core.messages import Json
from rigsplit.core.phrase import Phrase
from rigsplit.wire.codec import Codec
from rigsplit.wire.tools import lists_tools

# Each way in which a chat template refuses some order of roles, with what the report says of the change.
ROLE_QUIRKS = {
    "system_first": Phrase("roles_system_first"),
    "no_system": Phrase("roles_no_system"),
    "no_user_after_tool": Phrase("roles_no_user_after_tool"),
    "alternate": Phrase("roles_alternate"),
}


def with_accepted_roles(codec: Codec, body: Json, quirks: Collection[str]) -> tuple[Json, list[Phrase]]:
    """Also return a notice for each kind of change."""
    notices, key = [], codec.history_key
    for quirk, notice in ROLE_QUIRKS.items():
        if quirk not in quirks or not isinstance(body.get(key), list):
            continue
        if quirk in ("system_first", "no_system"):
            changed = _with_one_system_prompt(codec, body, keep=quirk == "system_first")
        else:
            changed = body | {key: _with_neighbours_joined(codec, body[key], same_role=quirk == "alternate")}
        if changed != body:
            body = changed
            notices.append(notice)
    return body, notices


def with_instructions(codec: Codec, body: Json, instructions: str) -> Json:
    """End the system prompt with the instructions."""
    messages = codec.history(body)
    # The system prompt is the messages at the start. A later system message is a reminder, which may move.
    start = takewhile(lambda one: lists_tools(one) or _is_system(one), messages)
    places = [place for place, message in enumerate(start) if not lists_tools(message)]
    if places and codec.has_system_messages:
        last = messages[places[-1]]
        messages[places[-1]] = last | {"content": _join(codec, last.get("content"), instructions)}
    elif codec.system_key:
        return body | {codec.system_key: _join(codec, body.get(codec.system_key), instructions)}
    else:
        messages.insert(0, {"role": "system", "content": instructions})
    return body | {codec.history_key: messages}


def with_descriptions(codec: Codec, body: Json, describe: Callable[[str], str | None]) -> Json:
    """`describe` is given the name of each tool that can have a description, and may return a new one."""

    def described(tool: Json) -> Json:
        kind = tool.get("type") or "function"
        if kind == "namespace" or lists_tools(tool):
            return tool | {"tools": list(map(described, tool["tools"]))}
        if kind not in ("function", "custom"):
            return tool  # A provider's built-in tool takes no description.
        if kind in tool:  # Chat Completions nests the definition under its type.
            return tool | {kind: described(tool[kind])}
        description = describe(str(tool.get("name")))
        return tool if description is None else tool | {"description": description}

    body = body | {key: list(map(described, body[key])) for key in ("tools", "functions") if body.get(key)}
    if isinstance(history := body[codec.history_key], list):
        body[codec.history_key] = [described(item) if lists_tools(item) else item for item in history]
    return body


def _is_system(message: Json) -> bool:
    return message.get("role") in ("system", "developer")


def _with_one_system_prompt(codec: Codec, body: Json, keep: bool) -> Json:
    """Join the system messages at the start. Later ones stay in place, so that the prompt cache holds."""
    key, field = codec.history_key, codec.system_key
    leading = list(takewhile(_is_system, body[key]))
    rest = [one | {"role": "user"} if _is_system(one) else one for one in body[key][len(leading) :]]
    contents = [content for content in (body.get(field), *(one["content"] for one in leading)) if content]
    if not contents or (keep and not leading):
        return body | {key: rest}
    prompt = "\n\n".join(map(_text, contents))
    without_field = {name: value for name, value in body.items() if name != field}
    if keep and (body.get(field) or not codec.has_system_messages):
        return body | {field: prompt, key: rest}
    return without_field | {key: [{"role": "system" if keep else "user", "content": prompt}, *rest]}


def _with_neighbours_joined(codec: Codec, messages: list[Json], same_role: bool) -> list[Json]:
    """Join a user message to a tool's result before it, and with `same_role` also to a user message."""
    joined: list[Json] = []
    for message in messages:
        last = joined[-1] if joined else {}
        if message.get("role") != "user":
            joined.append(message)
        elif last.get("type") == "function_call_output":
            joined[-1] = last | {"output": _join(codec, last["output"], message["content"])}
        elif last.get("role") == "tool" or (last.get("role") == "user" and (same_role or _has_result(last))):
            joined[-1] = last | {"content": _join(codec, last["content"], message["content"])}
        else:
            joined.append(message)
    return [_with_text_inside_result(codec, one) if _has_result(one) else one for one in joined]


def _has_result(message: Json) -> bool:
    """Anthropic's API puts results in a user message."""
    content = message.get("content")
    return isinstance(content, list) and any(block.get("type") == "tool_result" for block in content)


def _with_text_inside_result(codec: Codec, message: Json) -> Json:
    results = [block for block in message["content"] if block.get("type") == "tool_result"]
    others = [block for block in message["content"] if block.get("type") != "tool_result"]
    if others:
        results[-1] = results[-1] | {"content": _join(codec, results[-1].get("content"), others)}
    return message | {"content": results}


def _join(codec: Codec, first: Any, second: Any) -> Any:
    if not isinstance(first, list) and not isinstance(second, list):
        return "\n\n".join(filter(None, (first, second)))
    parts: list[Json] = []  # A new part leaves the others, and their cache marks, as they were.
    for content in filter(None, (first, second)):
        parts += content if isinstance(content, list) else [{"type": codec.text_type, "text": content}]
    return parts


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n\n".join(part.get("text") or "" for part in content)
    return str(content)
