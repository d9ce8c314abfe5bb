"""What the HTTP APIs share: `encode`, then `send` with its retries and deadline, then `decode`."""

import asyncio
import json
import random
import re
import time
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, cast

from rigsplit.core.errors import ModelUnusable, Stop
from rigsplit.core.experiment import ModelSpec
from rigsplit.core.frozen import digest
from rigsplit.core.messages import Message, Reply, ToolCall, ToolSpec, Usage
from rigsplit.core.phrase import Phrase
from rigsplit.core.redaction import Redactor
from rigsplit.core.text import brief, printable
from rigsplit.models import providers
from rigsplit.models.base import Model
from rigsplit.models.conversation import Json, Turn, turns, wire_names, without_open_patterns
from rigsplit.models.dropped import DroppedMessages
from rigsplit.models.error_rules import KEY_FIX
from rigsplit.models.errors import RequestError, classify
from rigsplit.models.first_requests import FirstRequests
from rigsplit.models.limiter import RequestLimiter
from rigsplit.models.output import ANY_OUTPUT, Output
from rigsplit.models.prices import cost
from rigsplit.models.roles import with_accepted_roles
from rigsplit.models.temperature import NONE_SENT, Choice, Temperature
from rigsplit.models.wire import is_empty, is_stream, json_bytes, stream_events, usage_with_estimates

if TYPE_CHECKING:
    from rigsplit.models.client import Client, Response

# This stands for a call that the server could not read, so that the call counts as an invalid one.
MALFORMED = ToolCall(id="call_0", name="malformed_function_call", arguments="{}")
_NOT_LEARNT = ("", "temperature", "output")  # What these refusals say may hold for one request alone.
_TEMPERATURE_FIX = "remove the model's `temperature`; none is then sent, and the report says that it samples"


class Sent(NamedTuple):
    reply: Reply
    response: "Response"  # This is what the server sent, with the key redacted.


class RemoteModel(Model):
    path: ClassVar[str]
    streams_by_default: ClassVar[bool] = False
    valid_call_id = re.compile(r"[a-zA-Z0-9_-]{1,64}")

    first_wait = 0.25  # Wait this many seconds before the first retry.
    dead_after = 3.0  # Give up after this many seconds on an endpoint that has never answered.
    patience = 1800.0  # Give up after this many seconds of a rate limit that lets nothing through.

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.url = providers.base_url(spec)
        self.provider = providers.provider_at(self.url)
        self.origin = f"{spec.api} {providers.host(self.url)} {spec.model}"
        self.quirks: set[str] = set()  # These are learnt from the server's refusals. See error_rules.py.
        self._temperature = Temperature(spec, self.url)
        self._first_requests = FirstRequests(self)
        self._dropped = DroppedMessages()
        self._limiter = RequestLimiter(spec.concurrency)
        self._redactor = Redactor(providers.secrets_sent(spec))
        self._client: Client | None = None
        self._has_answered = False
        self._last_success: float | None = None
        self._why_unusable = ""  # Once this holds a reason, no more requests are sent.

    @property
    def priced(self) -> bool:
        return cost(Usage(), self.spec.price, self.url, self.spec.model) is not None

    @property
    def has_replied(self) -> bool:
        return self._last_success is not None

    @abstractmethod
    def request(self, history: Sequence[Turn], tools: Sequence[ToolSpec]) -> Json:
        """Return the part of a request's body that is particular to this API."""

    @abstractmethod
    def assemble(self, events: Iterable[Json]) -> Json:
        """Join a stream's events into the body that would have come without streaming."""

    @abstractmethod
    def decode(self, raw: Json) -> Reply:
        """Return the reply in a body, without its cost. Raise RequestError if the body holds none."""

    def headers(self) -> Mapping[str, str]:
        """Return the headers that the quirks learnt so far call for."""
        return {}

    def encode(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), output: Output = ANY_OUTPUT
    ) -> Json:
        """Return a request's body, but for what `exchange` adds."""
        if names := wire_names(tools):
            tools = [tool.but(name=names.get(tool.name, tool.name)) for tool in tools]
        if "anchored_patterns" in self.quirks:
            tools = [tool.but(parameters=without_open_patterns(tool.parameters)) for tool in tools]
        body: Json = {"model": self.spec.model}
        stream = self.streams_by_default if self.spec.stream is None else self.spec.stream
        if stream or "stream" in self.quirks:
            body["stream"] = True
        if self.provider == "openai":  # The key sends a run's requests to the machine that has them cached.
            body["prompt_cache_key"] = digest([message.content for message in messages[:2]])
        history = turns(messages, self.origin, self.valid_call_id, names)
        body |= self.request(history, tools) | self.spec.extra_body
        for key, value in output.fields(self.spec.api, names).items():
            shares_key = key in ("text", "output_config")  # `extra_body` may set an effort under it.
            body[key] = (body.get(key) or {}) | value if shares_key else value
        return self.finish(body)

    def finish(self, body: Json) -> Json:
        """Make the last changes, which apply after `extra_body` and to an outside agent's own request too."""
        return body

    async def complete(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        seconds: float | None = None,
        output: Output = ANY_OUTPUT,
    ) -> Reply:
        started = time.monotonic()
        try:
            reply = await self.exchange(lambda: self.encode(messages, tools, output), seconds)
        except Stop as stop:
            if stop.reason != "format_error" or not tools:
                raise
            message = Message(role="assistant", calls=(MALFORMED,))
            reply = Reply(message=message, raw={"error": stop.detail}, waited=time.monotonic() - started)
        if real_names := {wire: name for name, wire in wire_names(tools).items()}:
            calls = tuple(call.but(name=real_names.get(call.name, call.name)) for call in reply.message.calls)
            reply = reply.but(message=reply.message.but(calls=calls))
        return reply

    async def exchange(
        self,
        make_body: Callable[[], Json],
        seconds: float | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        quirks_met: Collection[str] | None = None,
        sets_temperature: bool = True,
    ) -> Reply:
        """Send a request, and again each time that a refusal teaches us a quirk of the server.

        `make_body` reads `self.quirks`. If it meets only some of them, `quirks_met` names those.
        """
        started, temperature_refused = time.monotonic(), False
        while True:
            known = set(self.quirks)
            body, notices = with_accepted_roles(self.spec.api, make_body(), known)
            choice = Choice(None)
            if sets_temperature:
                choice = NONE_SENT if temperature_refused else self._temperature.choose(body, headers or {})
            if choice.value is not None:
                body = body | {"temperature": choice.value}
            try:
                reply = (await self.send(body, seconds, headers)).reply
                break
            except Stop as stop:
                error = cast(RequestError, stop.__cause__)
                is_met = error.quirk not in _NOT_LEARNT and (quirks_met is None or error.quirk in quirks_met)
                if error.quirk == "temperature" and choice.value is not None:
                    if self._temperature.is_users:
                        raise self.stop_using(str(stop.detail), _TEMPERATURE_FIX) from None
                    temperature_refused = True
                elif is_met and error.quirk not in known:
                    self.quirks.add(error.quirk)
                else:
                    if error.kind in ("provider_error", "transient") and not self.has_replied:
                        await self._first_requests.note_failure(body, seconds)
                    raise
        if temperature_refused:  # Only this success shows that the temperature was the cause.
            self._temperature.remember_refusal(body)
        if choice.notice:
            notices.append(choice.notice)
        return reply.but(
            notices=tuple(map(Phrase.of, notices)), waited=time.monotonic() - started - reply.seconds
        )

    async def send(
        self, body: Json, seconds: float | None = None, headers: Mapping[str, str] | None = None
    ) -> Sent:
        """Send a ready-made body until it is answered. Raise the same errors as `complete`.

        Each of `headers` replaces our own header of that name, in any letter case.
        """
        client, data = self._connect(), json_bytes(body)
        deadline = self.spec.request_timeout_seconds
        if seconds is not None:
            deadline = min(deadline, seconds)
        started, failures = time.monotonic(), Counter[str]()
        headers = {name.lower(): value for name, value in {**self.headers(), **(headers or {})}.items()}
        while True:
            try:
                reply, response = await self._attempt(client, body, data, headers, deadline)
                return Sent(reply.but(waited=time.monotonic() - started - reply.seconds), response)
            except RequestError as error:
                backoff = min(60, self.first_wait * 2.5 ** min(failures.total(), 20)) * random.uniform(0.5, 1)
                failures[error.kind] += 1
                if not self._worth_retrying(error, failures, started):
                    raise self._give_up(error, failures.total()) from error
                await asyncio.sleep(backoff if error.wait is None else max(error.wait, backoff / 10))

    def alone(self) -> AbstractAsyncContextManager[None]:
        return self._limiter.alone()

    async def close(self) -> None:
        if client := self._client:
            self._client = None
            await client.close()

    def _connect(self) -> "Client":
        if self._why_unusable:
            raise ModelUnusable(self._why_unusable)
        if self._client is None:
            from rigsplit.models.client import Client  # A command that sends nothing need not load aiohttp.

            try:
                if problem := providers.problem(self.spec):
                    raise RequestError("unusable", *problem)
                self._client = Client(self._address(), providers.request_headers(self.spec))
            except RequestError as error:
                raise self._give_up(error, 0) from None
        return self._client

    def _address(self) -> str:
        """Put the API's path between the base address and its query."""
        base, mark, query = self.url.partition("?")
        base = base.rstrip("/")
        if self.path.startswith("/v1/"):  # Users often include /v1 in the base address too.
            base = base.removesuffix("/v1")
        return base + self.path + mark + query

    async def _attempt(
        self, client: "Client", body: Json, data: bytes, headers: Mapping[str, str], deadline: float
    ) -> Sent:
        async with self._limiter.slot() as request:
            if self._why_unusable:
                raise ModelUnusable(self._why_unusable)
            response = await request.wait_for(client.post(data, headers), deadline)
            self._has_answered = True
            text = self._redactor.text(response.data.decode("utf-8-sig", "replace"))
            reply = self._read(response, text)
            self._last_success = time.monotonic()
        is_ollama = reply.raw.get("system_fingerprint") == "fp_ollama" or ":11434" in self.url
        if is_ollama and reply.usage.input:  # Other servers' counts cannot be trusted this far.
            self._dropped.check(body, reply.usage.input)
        limit = body.get("max_tokens") or body.get("max_completion_tokens") or body.get("max_output_tokens")
        if reply.finish == "stop" and reply.usage.output == limit:
            reply = reply.but(finish="length")  # Some servers do not say that they cut a reply off.
        usage = usage_with_estimates(reply, len(data))
        usage = usage.but(cost_usd=cost(usage, self.spec.price, self.url, self.spec.model))
        return Sent(request.stamp(reply.but(usage=usage)), response._replace(data=text.encode()))

    def _read(self, response: "Response", text: str) -> Reply:
        succeeded = response.status == 200
        raw: Any = text
        try:
            raw = self.assemble(stream_events(text)) if succeeded and is_stream(text) else json.loads(text)
            # A stream can split a key or a surrogate pair, so the whole body is cleaned again.
            raw = json.loads(self._redactor.text(json_bytes(raw).decode()))
            if succeeded and not raw.get("error"):
                return _not_empty(self.decode(raw))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            holds_error_message = isinstance(raw, dict) and ("message" in raw or "msg" in raw)
            if succeeded and not holds_error_message:
                detail = f"not a reply of the {self.spec.api} API: {brief(text, 200)!r}"
                raise RequestError("transient", detail) from None
        error = classify(response.status, raw, response.headers, providers.host(self.url))
        if error.kind in ("unusable", "provider_error") and isinstance(raw, str) and self._last_success:
            error.kind = "transient"  # A gateway sends its own page while the server behind it restarts.
        if error.kind in ("busy", "transient") and (error.wait or 0) > self.patience:
            fix = f"the server asks for a wait of {error.wait:,.0f} s: run again after it"
            raise RequestError("unusable", str(error), fix)
        raise error

    def _worth_retrying(self, error: RequestError, failures: Counter[str], started: float) -> bool:
        now = time.monotonic()
        if error.kind == "busy":
            return now - max(started, self._last_success or started) < self.patience
        counted = failures.total() - failures["busy"]
        never_reached = error.kind == "unreachable" and not self._has_answered
        if never_reached and counted > 1 and now - started > self.dead_after:
            return False
        may_pass = error.kind in ("transient", "unreachable", "deadline")
        return may_pass and counted <= self.spec.retries and failures["deadline"] <= 2

    def _give_up(self, error: RequestError, attempts: int) -> Exception:
        """Return the exception for the caller. If no request can ever work, also stop all later ones."""
        detail = printable(brief(self._redactor.text(str(error)), 600))
        if error.kind == "unusable" or (error.kind == "unreachable" and not self._has_answered):
            return self.stop_using(detail, error.fix)
        if error.kind in ("context_overflow", "refusal", "format_error"):
            return Stop(error.kind, detail)
        if attempts > 1:
            detail += f" (after {attempts} attempts)"
        return Stop("provider_error", detail)

    def stop_using(self, detail: str, fix: str) -> ModelUnusable:
        """Send no more requests, and return the exception that says why."""
        address = re.sub(r"(?<=//).*@|\?.*", "", self.url)  # The whole address may hold a password.
        if fix == KEY_FIX:
            fix = providers.key_advice(self.spec)
        self._why_unusable = self._why_unusable or f"{address}: {detail} (fix: {fix})"
        return ModelUnusable(self._why_unusable)


def _not_empty(reply: Reply) -> Reply:
    if not is_empty(reply):
        return reply
    if reply.finish == "length" and reply.usage.input > 1000:  # MiMo cuts the input to fill its window.
        raise RequestError("context_overflow", f"{reply.usage.input:,} input tokens left no room for a reply")
    raise RequestError("transient", "the reply has no text, no call and no output tokens")


def tool_calls(found: Iterable[tuple[Any, Any, Any]]) -> tuple[ToolCall, ...]:
    """Make calls from ids, names and arguments as servers send them. Replace empty or repeated ids."""
    calls: dict[str, ToolCall] = {}
    for given, name, arguments in found:
        id, number = str(given or ""), len(calls)
        while not id or id in calls:
            id, number = f"call_{number}", number + 1
        if not isinstance(arguments, str | None):
            arguments = json.dumps(arguments, ensure_ascii=False)
        calls[id] = ToolCall(id=id, name=name or "", arguments=arguments or "{}")
    return tuple(calls.values())
