"""Sends an outside agent's request to a model: as it is if both use one API, and otherwise translated."""

import re
from collections.abc import Iterator, Mapping, Sequence

from rigsplit.agent.outside.replies import body_of
from rigsplit.agent.outside.requests import AgentRequest
from rigsplit.agent.outside.steps import same_reply
from rigsplit.core.errors import Stop
from rigsplit.core.messages import Message, Reply
from rigsplit.core.phrase import Phrase
from rigsplit.models.base import Model
from rigsplit.models.conversation import Json, without_open_patterns
from rigsplit.models.output import ANY_OUTPUT
from rigsplit.models.remote import RemoteModel
from rigsplit.models.roles import ROLE_QUIRKS

_LENGTH_KEYS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
# A server may demand these, and `_with_cell_settings` can meet them.
_QUIRKS_WE_MEET = (
    "stream",
    "no_stream_options",
    "max_completion_tokens",
    "anchored_patterns",
    "reasoning",
    "signature",
    *ROLE_QUIRKS,
)
_IN_WORDS = (
    "the model could not be given the agent's response format or tool choice, so the prompt asked for it"
)
_REWRITTEN = "the server refused the agent's own request, so it was sent only the text and tools of each"
_NO_MEDIA = "a tool gave an image or a document, which cannot be translated, so the model did not see it"
_REPEAT_MARK = re.compile(r"-repeat\d+\Z")


class Upstream:
    def __init__(self, request_seconds: float, translates_if_refused: bool = False) -> None:
        """Coding agents use their vendor's newest fields, which other servers of the same API may refuse."""
        self._request_seconds, self._translates_if_refused = request_seconds, translates_if_refused
        self._refused_by: set[str] = set()  # the names of models that took a request only as a translation
        self._with_reasoning: list[Message] = []  # translated replies whose reasoning must go back verbatim

    async def ask(
        self, model: Model, request: AgentRequest, is_turn: bool, headers: Mapping[str, str]
    ) -> tuple[Reply, Json]:
        """Return the model's reply, and the same reply as a response in the agent's API."""
        name, refused = model.spec.name, model.spec.name in self._refused_by
        if isinstance(model, RemoteModel) and model.spec.api == request.api and not refused:
            try:
                return await self._pass_on(model, request, is_turn, headers)
            except Stop as stop:
                refused = getattr(stop.__cause__, "kind", "") == "provider_error"
                if not (refused and self._translates_if_refused) or request.untranslatable:
                    raise
        reply = await self._translate(model, request)
        if refused:
            self._refused_by.add(name)
            reply = reply.but(notices=(*reply.notices, Phrase.literal(_REWRITTEN)))
        return reply, body_of(request, reply, model.spec.model)

    async def _pass_on(
        self, model: RemoteModel, request: AgentRequest, is_turn: bool, headers: Mapping[str, str]
    ) -> tuple[Reply, Json]:
        reply = await model.exchange(
            lambda: _with_cell_settings(request.body, model, is_turn),
            self._request_seconds,
            headers,
            quirks_met=_QUIRKS_WE_MEET,
            sets_temperature=is_turn,
        )
        return reply, dict(reply.raw)

    async def _translate(self, model: Model, request: AgentRequest) -> Reply:
        if request.untranslatable:
            raise Stop(
                "setup_error",
                f"the agent's {request.api} request has {request.untranslatable[0]}, which cannot be "
                f"translated to {model.spec.api}; give {model.spec.name} `api: {request.api}`, "
                "or have the agent leave it out",
            )
        messages = [_with_first_ids(self._restore_reasoning(message)) for message in request.messages]
        reply = await self._complete(model, messages, request)
        for sequence in filter(None, request.stop_sequences):
            content = reply.message.content.partition(sequence)[0]
            reply = reply.but(message=reply.message.but(content=content))
        reply = reply.but(
            message=_with_unused_ids(reply.message, request.messages),
            notices=(*reply.notices, *_losses(request)),
        )
        if reply.message.native:
            self._with_reasoning.append(reply.message)
        return reply

    async def _complete(self, model: Model, messages: Sequence[Message], request: AgentRequest) -> Reply:
        """Ask for the agent's kind of output in the API's own fields, or else in the prompt."""
        output, tools, seconds = request.output, request.offered.functions, self._request_seconds
        if output == ANY_OUTPUT:
            return await model.complete(messages, tools, seconds)
        if isinstance(model, RemoteModel) and output.fits(model.spec.api):
            try:
                return await model.complete(messages, tools, seconds, output)
            except Stop as stop:
                if getattr(stop.__cause__, "quirk", "") != "output":
                    raise
        reply = await model.complete(output.in_words(messages), tools, seconds)
        return reply.but(notices=(*reply.notices, Phrase.literal(_IN_WORDS)))

    def _restore_reasoning(self, theirs: Message) -> Message:
        """Return our own copy of a reply, with its reasoning, if the agent has sent that reply back unchanged."""
        if theirs.role != "assistant":
            return theirs
        for ours in reversed(self._with_reasoning):
            same_ids = [call.id for call in ours.calls] == [call.id for call in theirs.calls]
            if same_ids and ours.content.strip() == theirs.content.strip() and same_reply(ours, theirs):
                return ours
        return theirs


def _losses(request: AgentRequest) -> Iterator[str]:
    if left_out := request.offered.server_tools:
        yield f"the model was not offered {', '.join(left_out)}, which only the agent's own API has"
    if request.has_media_result:
        yield _NO_MEDIA


def _with_unused_ids(reply: Message, history: Sequence[Message]) -> Message:
    """Some servers number their calls afresh in each reply, and agents drop a call whose id they have seen."""
    used = [call.id for message in history for call in message.calls]
    mark = f"-repeat{len(used)}"
    return reply.but(calls=tuple(one.but(id=one.id + mark) if one.id in used else one for one in reply.calls))


def _with_first_ids(message: Message) -> Message:
    """Undo `_with_unused_ids`, since Kimi must see its ids as it wrote them."""
    calls = tuple(call.but(id=_REPEAT_MARK.sub("", call.id)) for call in message.calls)
    return message.but(calls=calls, call_id=_REPEAT_MARK.sub("", message.call_id))


def _with_cell_settings(body: Json, model: RemoteModel, is_turn: bool) -> Json:
    """Return the agent's request with the settings that the cell decides."""
    spec = model.spec
    body = body | {"model": spec.model}
    if is_turn:
        body.pop("temperature", None)  # `exchange` adds the cell's.
    if "anchored_patterns" in model.quirks and body.get("tools"):
        body["tools"] = without_open_patterns(body["tools"])
    if spec.max_tokens:
        usual = model.request([], []).keys() & set(_LENGTH_KEYS)
        body |= dict.fromkeys(body.keys() & set(_LENGTH_KEYS) or usual, spec.max_tokens)
    if "max_completion_tokens" in model.quirks and "max_tokens" in body:
        body["max_completion_tokens"] = body.pop("max_tokens")
    if spec.stream is not None or "stream" in model.quirks:
        body["stream"] = spec.stream or "stream" in model.quirks
    if spec.api == "openai":
        body.pop("stream_options", None)  # `finish` asks for the usage, whether or not the agent did.
    return model.finish(body | spec.extra_body)
