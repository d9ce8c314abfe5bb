"""Chat logs: whole conversations, or the requests and responses that a gateway saw."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rigsplit.core.frozen import digest
from rigsplit.core.messages import Json, Message
from rigsplit.core.trace import Step
from rigsplit.interop.formats.base import Format, Source, logged_trial
from rigsplit.interop.records import BadField
from rigsplit.interop.transcript import read_messages, read_tools, read_usage
from rigsplit.interop.trials import Trial
from rigsplit.wire import reply_message
from rigsplit.wire.reading import first_of, is_message

_MESSAGES = ("messages", "conversation", "input")
_CONTENT = (*_MESSAGES, "system", "instructions", "tools", "functions", "response", "output", "choices")


@dataclass
class Conversation:
    line: int
    messages: list[Json]
    fields: Json  # the rest of the record


def _holds_messages(record: Json) -> bool:
    listed = (one for name in _MESSAGES for one in _list(record, name))
    return "request" in record or "messages" in record or any(map(is_message, listed))


def _list(record: Json, name: str) -> list[Any]:
    return record[name] if isinstance(record.get(name), list) else []


def _body(part: Json) -> Json:
    return part["body"] if isinstance(part.get("body"), dict) else part


def _asked(request: Json) -> list[Json]:
    messages = first_of(request, *_MESSAGES)
    if isinstance(messages, str) and "input" in request:
        messages = [{"role": "user", "content": messages}]
    if not (isinstance(messages, list) and messages):
        raise BadField("it has no list of messages")
    system = first_of(request, "system", "instructions", "system_prompt")
    return [{"role": "system", "content": system}, *messages] if system else list(messages)


def _answered(response: Json | str | None) -> list[Json]:
    """Return the reply in a response of any API. A response that is an error has none."""
    if not isinstance(response, dict):
        return [{"role": "assistant", "content": response}] if response else []
    response = _body(response)
    if "tool_calls" not in response and (message := reply_message(response)):
        return [message]
    if "content" in response or "tool_calls" in response:
        items = [{"role": "assistant"} | response]
    else:
        items = [response["message"]] if is_message(response.get("message")) else []
    return [item | {"usage": response.get("usage")} for item in items]


class ChatLog(Format):
    """A request that carries on from an earlier response in the same file joins its conversation."""

    name = "a conversation"
    keys = ("role", "messages", "request")

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._found: list[Conversation] = []
        self._open: dict[str, list[Conversation]] = {}  # by what has been said in them
        self._loose: Conversation | None = None  # of a file whose records are single messages

    def claims_record(self, record: Json) -> bool:
        return _holds_messages(record) or is_message(record)

    def read_record(self, record: Json, line: int) -> list[Trial]:
        if _holds_messages(record):
            self._add(record, line)
        else:
            self._loose = self._loose or Conversation(line, [], {})
            self._loose.messages.append(record)
        return []

    def finish(self) -> Iterator[Trial]:
        for conversation in filter(None, [self._loose, *self._found]):
            with self.reading(conversation.line):
                yield self.logged(_trial(conversation, self.source), conversation.line)

    def _add(self, record: Json, line: int) -> None:
        request = _body(record["request"]) if isinstance(record.get("request"), dict) else record
        response = record.get(
            "response", record if record.get("choices") or _list(record, "output") else None
        )
        asked, answered, fields = _asked(request), _answered(response), request | record
        if isinstance(response, dict):
            fields = {"model": _body(response).get("model")} | fields
        if request is not record:
            # Its headers may hold a key, which must be found in order to be removed.
            fields["request"] = _without_content(record["request"] | {"body": None})
        if request is record and response is None:
            self._found.append(Conversation(line, asked, fields))
            return
        owner = [fields.get(name) for name in ("conversation_id", "session_id", "task_id", "task", "model")]
        if waiting := self._open.get(digest(owner, _said(*read_messages(asked)))):
            conversation = waiting.pop(0)
            # If the last request failed, this one repeats its news.
            del conversation.messages[len(conversation.messages) - len(news_in(conversation.messages)) :]
            conversation.messages += [*news_in(asked), *answered]
            conversation.fields |= {name: value for name, value in fields.items() if name != "id"}
        else:
            conversation = Conversation(line, asked + answered, fields)
            self._found.append(conversation)
        said = _said(*read_messages(asked + answered))
        self._open.setdefault(digest(owner, said), []).append(conversation)


def news_in(request: list[Json]) -> list[Json]:
    """Return the messages of a request that follow the model's last reply."""
    for index in reversed(range(len(request))):
        if request[index].get("role") == "assistant" or request[index].get("type", "").endswith("_call"):
            return request[index + 1 :]
    return request


def _said(opening: list[Message], steps: tuple[Step, ...]) -> list[Any]:
    """Return what tells a conversation from others, up to the model's last reply."""
    replies = [
        (step.reply.message.content.strip(), [(c.id, c.tool, c.args) for c in step.calls]) for step in steps
    ]
    answers = [turn.answer for step in steps[:-1] for turn in step.user_turns if turn.answer]
    return [[message.content for message in opening if message.role == "user"], replies, answers]


def _without_content(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if name not in _CONTENT}


def _trial(conversation: Conversation, source: Source) -> Trial:
    fields = conversation.fields
    opening, steps = read_messages(conversation.messages)
    trial = logged_trial("a chat log", source, _without_content(fields), opening, steps)
    # A list of names, in place of definitions, says nothing that the calls do not.
    tools = [one for one in first_of(fields, "tools", "functions") or [] if isinstance(one, dict)]
    if fields.get("usage") and not trial.usage.tokens:
        trial = trial.but(usage=read_usage(fields["usage"]))
    return trial.but(tools=read_tools(tools))
