"""Headers, proxies and certificates. Every server and proxy is the test's own, on loopback."""

import asyncio
import gzip
import json
import os
import socket
import ssl
from base64 import b64encode
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from rigsplit.core.errors import ModelUnusable
from rigsplit.models.client import proxy_for
from rigsplit.models.providers import ANTHROPIC_VERSION
from tests.support.conversations import ASK
from tests.support.endpoint import Endpoint, Raw, say, script

HOST = "model.invalid"  # No resolver knows this name, so only the test's proxy can reach it.
HELLO = json.dumps({"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}]}).encode()


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_custom_headers")) or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


@pytest.fixture
async def listen():
    """Start a TCP server, and return its port."""
    async with AsyncExitStack() as stack:

        async def start(handle, **options):
            async def connected(reader, writer):
                stack.callback(writer.close)
                with suppress(OSError, asyncio.IncompleteReadError):
                    await handle(reader, writer)
                writer.close()

            server = await asyncio.start_server(connected, "127.0.0.1", 0, **options)
            stack.callback(server.close)
            return server.sockets[0].getsockname()[1]

        yield start


@pytest.fixture
def certificate(tmp_path):
    """Return a server's TLS context, and the file that makes a client trust it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    names = x509.SubjectAlternativeName([x509.DNSName(HOST), x509.DNSName("localhost")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    signed = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    pem, path = serialization.Encoding.PEM, tmp_path / "server.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(signed.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context, str(path)


def answering(heads, times=99):
    """Answer with a compressed reply, and drop the connection at the request after the last of `times`."""

    async def handle(reader, writer):
        for _ in range(times):
            heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode().lower())
            await reader.readexactly(int(head.partition("content-length: ")[2].split()[0]))
            body = gzip.compress(HELLO)
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nSet-Cookie: run=1\r\n")
            writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode().lower())

    return handle


async def relay(reader, writer, port):
    async def copy(source, target):
        with suppress(OSError):
            while data := await source.read(65536):
                target.write(data)
        target.close()

    server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(copy(reader, server_writer), copy(server_reader, writer))


async def text_of(model):
    return (await model.complete(ASK)).message.content


async def test_the_headers_are_those_of_the_vendors_sdk(serve, api, monkeypatch):
    import anthropic
    import openai

    key = "sk-planted-0123456789"
    monkeypatch.setenv("MY_KEY", key)
    model, endpoint = serve(script(say("hi")), api=api, api_key_env="MY_KEY", stream=False, max_tokens=9)
    await model.complete(ASK)
    client = anthropic.AsyncAnthropic if api == "anthropic" else openai.AsyncOpenAI
    async with client(api_key=key, base_url=endpoint.url.removesuffix("/v1")) as sdk:
        await sdk.post(
            "/v1" + model.codec.path.removeprefix("/v1"), body=endpoint.requests[0], cast_to=object
        )
    ours, theirs = endpoint.headers
    for name in ("authorization", "x-api-key", "accept", "content-type"):
        assert ours.get(name) == theirs.get(name)
    assert ours["user-agent"].startswith("rigsplit/")
    assert ours.get("anthropic-version") == (ANTHROPIC_VERSION if api == "anthropic" else None)


async def test_a_callers_header_replaces_ours_for_one_request(serve):
    model, endpoint = serve(script(say("hi")), api="anthropic")
    model.quirks.add("drop_block")
    await model.send(model.encode(ASK), headers={"Anthropic-Version": "2026-10-21", "ANTHROPIC-BETA": "mine"})
    await model.complete(ASK)
    assert [sent.getall("anthropic-version") for sent in endpoint.headers] == [
        ["2026-10-21"],
        [ANTHROPIC_VERSION],
    ]
    assert endpoint.headers[0].getall("anthropic-beta") == ["mine"]


async def test_a_login_comes_from_the_address_and_never_from_netrc(serve, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password private\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    model, endpoint = serve(script(say("hi")))
    await model.complete(ASK)
    model, _ = serve(None, base_url=endpoint.url.replace("//", "//me:p%40ss@"))
    await model.complete(ASK)
    logins = [sent.getall("authorization") for sent in endpoint.headers]
    assert logins == [["Bearer none"], [f"Basic {b64encode(b'me:p@ss').decode()}"]]


async def test_a_redirect_is_not_followed(serve):
    with Endpoint(script(say("hi"))) as elsewhere:
        model, _ = serve(script(Raw("", 307, {"location": elsewhere.url + "/chat/completions"})))
        with pytest.raises(ModelUnusable, match="HTTP 307"):
            await model.complete(ASK)
    assert not elsewhere.requests


async def test_compression_cookies_and_a_reused_connection_that_is_dropped(serve, listen):
    heads = []
    port = await listen(answering(heads, times=1))
    model, _ = serve(None, base_url=f"http://localhost:{port}/v1")
    assert [await text_of(model), await text_of(model)] == ["hi", "hi"]
    assert len(heads) == 3  # The second request went to the old connection first.
    assert all("gzip" in head and "cookie" not in head for head in heads)


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "all_proxy"])
async def test_an_http_proxy_gets_its_login_with_every_request(serve, listen, monkeypatch, variable):
    heads = []
    monkeypatch.setenv(variable, f"me:pw@127.0.0.1:{await listen(answering(heads))}")
    model, _ = serve(None, base_url=f"http://{HOST}/v1?v=1")
    assert [await text_of(model), await text_of(model)] == ["hi", "hi"]
    for head in heads:
        assert head.startswith(f"post http://{HOST}/v1/chat/completions?v=1 ")
        assert f"proxy-authorization: basic {b64encode(b'me:pw').decode().lower()}" in head


@pytest.mark.parametrize("scheme", ["http", "socks", "socks5", "socks5h"])
async def test_https_through_a_proxy(serve, listen, certificate, monkeypatch, scheme):
    heads, asked = [], []
    port = await listen(answering(heads), ssl=certificate[0])

    async def tunnel(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await relay(reader, writer, port)

    async def socks(reader, writer):
        # These answers choose a password, accept it, and report a connection.
        for answer in (b"\5\2", b"\1\0", b"\5\0\0\1" + bytes(6)):
            asked.append(await reader.read(1024))
            writer.write(answer)
        await relay(reader, writer, port)

    proxy_port = await listen(tunnel if scheme == "http" else socks)
    monkeypatch.setenv("https_proxy", f"{scheme}://me:p%40ss@127.0.0.1:{proxy_port}/")
    monkeypatch.setenv("SSL_CERT_FILE", certificate[1])
    model, _ = serve(None, base_url=f"https://{HOST}/v1", retries=0)
    assert await text_of(model) == "hi"
    seen = b"".join(asked)
    assert HOST.encode() in seen and (b64encode(b"me:p@ss") if scheme == "http" else b"p@ss") in seen
    assert b"Bearer" not in seen and "proxy-authorization" not in heads[0]
    monkeypatch.delenv("SSL_CERT_FILE")
    model, _ = serve(None, base_url=f"https://{HOST}/v1", retries=0)
    with pytest.raises(ModelUnusable, match=r"certificate verify failed.*\$SSL_CERT_FILE"):
        await model.complete(ASK)


async def test_the_certificate_file_applies_on_loopback_and_must_be_readable(
    serve, listen, certificate, monkeypatch
):
    url = f"https://localhost:{await listen(answering([]), ssl=certificate[0])}/v1"
    monkeypatch.setenv("SSL_CERT_FILE", certificate[1])
    assert await text_of(serve(None, base_url=url)[0]) == "hi"
    monkeypatch.setenv("SSL_CERT_FILE", certificate[1] + ".gone")
    with pytest.raises(ModelUnusable, match=r"cannot read certificates from .*\.gone"):
        await text_of(serve(None, base_url=url)[0])


async def test_a_broken_proxy_is_named_without_its_password(serve, listen, monkeypatch):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n")

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = closed.getsockname()[1]
        for scheme, port, words in [
            ("http", await listen(refuse), "HTTP 407: Who are you, through the proxy"),
            ("http", dead, "through the proxy"),
            ("socks5", dead, "through the proxy"),
            ("ftp", dead, "is not the address of a proxy"),
            ("http", "port", "is not the address of a proxy"),
        ]:
            monkeypatch.setenv("all_proxy", f"{scheme}://me:hunter2@127.0.0.1:{port}")
            model, _ = serve(None, base_url=f"https://{HOST}/v1", retries=0)
            with pytest.raises(ModelUnusable, match=words) as raised:
                await model.complete(ASK)
            assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("no_proxy", "url", "direct"),
    [
        ("", "http://localhost:8000", True),
        ("", "http://[::1]:8000", True),
        ("", "http://gpu.test", False),
        ("other, *", "http://gpu.test", True),
        ("Corp.test", "http://gpu.corp.test", True),
        (".corp.test", "http://gpu.corp.test", True),
        ("*.corp.test", "https://gpu.corp.test", True),
        ("corp.test", "http://mycorp.test", False),
        ("gpu:8000", "http://gpu:8000", True),
        ("gpu:8000", "http://gpu:8001", False),
        ("https://gpu", "http://gpu", False),
        ("192.0.2.0/24", "http://192.0.2.7:8000", True),
        ("192.0.2.0/30", "http://192.0.2.7", False),
        ("192.0.2.7:8000", "http://192.0.2.7:8000", True),
        ("2001:db8::1", "http://[2001:db8::1]", True),
        ("::1,[,.,<local>,a:b", "http://gpu", False),
    ],
)
def test_which_addresses_skip_the_proxy(monkeypatch, no_proxy, url, direct):
    monkeypatch.setenv("all_proxy", "socks://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (proxy_for(url) is None) is direct


def test_the_variable_of_the_scheme_comes_before_all_proxy(monkeypatch):
    monkeypatch.setenv("all_proxy", "socks://127.0.0.1:1")
    monkeypatch.setenv("https_proxy", "127.0.0.1:2")
    assert [proxy_for(f"{scheme}://{HOST}").port for scheme in ("http", "https")] == [1, 2]
