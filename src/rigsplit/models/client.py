"""One HTTP exchange through an official SDK: bytes in, bytes out, and no retries."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple

from rigsplit.models.faults import Fault
from rigsplit.models.providers import is_loopback

CONNECT_SECONDS = 5


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    data: bytes


class Client:
    def __init__(self, sdk: str, url: str, key: str | None) -> None:
        import httpx2

        self._sdk = import_module(sdk)
        self._response_type = httpx2.Response
        base, mark, query = url.partition("?")
        # The Anthropic SDK's addresses stop short of /v1, which users often include.
        self._base = base.rstrip("/").removesuffix("" if sdk == "openai" else "/v1")
        self._query = mark + query
        self._timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
        local = is_loopback(url)
        http = self._sdk.DefaultAioHttpClient(
            limits=httpx2.Limits(max_connections=100_000, keepalive_expiry=4),  # the gate sets the real limit
            follow_redirects=False,  # the key must not follow one
            trust_env=not local,  # $HTTP_PROXY cannot reach this machine's loopback
            verify=not (local and url.startswith("http:")),  # spares loading certificates that go unused
        )
        self._client: Any = (self._sdk.AsyncOpenAI if sdk == "openai" else self._sdk.AsyncAnthropic)(
            base_url=self._base,
            api_key=key or "none",  # with no value, the SDK would look for another provider's key
            http_client=http,
        )

    async def post(self, path: str, data: bytes, headers: Mapping[str, str]) -> Response:
        try:
            response = await self._client.post(
                self._base + path + self._query,  # a whole address is parsed once, a path twice
                cast_to=self._response_type,
                content=data,
                # Named each time, since the SDK deep-copies the default of every option that is left out.
                options={"headers": headers, "max_retries": 0, "timeout": self._timeout},
            )
        except self._sdk.APIStatusError as error:
            response = error.response
        except Exception as error:  # the SDKs let some of aiohttp's errors through as they are
            cause: BaseException = error
            while cause.__cause__ and not type(cause).__module__.startswith("aiohttp"):
                cause = cause.__cause__
            raise Fault("unreachable", str(cause) or type(cause).__name__) from None
        return Response(response.status_code, response.headers, response.content)

    async def close(self) -> None:
        await self._client.close()
