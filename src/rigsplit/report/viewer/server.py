"""Serves the pages on loopback, to this machine's browser and to no other site."""

import asyncio
import errno
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from rigsplit.core.errors import InputError, Problem
from rigsplit.report.html.pages import page, policy
from rigsplit.report.viewer.pages import Visit
from rigsplit.report.wording.language import tr, using_language
from rigsplit.store.browse import Browser, pulse

DEFAULT_PORT = 7447
# Any port, so that a tunnel may map it. Another name is a site that has pointed its DNS at loopback.
_OUR_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_MOST_FORM_BYTES = 64_000
_TIME_WAIT = "06"  # the state of a connection that is over, and has no owner
_owners: WeakKeyDictionary[object, int | None] = WeakKeyDictionary()  # by the task that serves a connection


def _owner(client_port: int, our_port: int) -> int | None:
    """Return the user at the other end of a connection. Only Linux tells."""
    for table in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")):
        with suppress(OSError), table.open() as lines:
            for _, local, remote, state, *fields in map(str.split, lines):
                is_ours = local.endswith(f":{client_port:04X}") and remote.endswith(f":{our_port:04X}")
                if is_ours and state != _TIME_WAIT:
                    return int(fields[3])
    return None


def _is_another_user(request: web.Request) -> bool:
    """The database is private, and so are its pages. The tables are slow, so a connection is looked up once."""
    if request.task not in _owners:
        ports = (request.get_extra_info(end, ("", 0))[1] for end in ("peername", "sockname"))
        _owners[request.task] = _owner(*ports)
    return _owners[request.task] not in (None, 0, os.getuid())


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    host = request.headers.get("Host", "")
    if not _OUR_HOST.fullmatch(host):
        raise web.HTTPForbidden(text="The viewer answers only to 127.0.0.1 and localhost.")
    if _is_another_user(request):
        raise web.HTTPForbidden(text="The viewer answers only to the user who started it.")
    if request.method not in ("GET", "HEAD") and request.headers.get("Origin") != f"http://{host}":
        raise web.HTTPForbidden(text="Only the viewer's own pages may write.")
    try:
        return await handler(request)
    except InputError as error:
        status, message = 404, str(error)
    except ValidationError:
        status, message = (
            500,
            tr("This version cannot read a record of this page. A newer rigsplit may have written it."),
        )
    except web.HTTPClientError as error:
        status, message = error.status, error.text or error.reason
    if request.method == "POST" and status != 413 and (note := (await request.post()).get("note")):
        message += "\n\n" + tr("Nothing was saved. Your note was: {note}", note=note)
    return web.Response(text=page("error.html", message=message), status=status, content_type="text/html")


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(
        {
            "Content-Security-Policy": policy(served=True),
            "Cross-Origin-Resource-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "same-origin",
            "Cache-Control": "no-cache",
        }
    )


def _application(db: Path, language: str) -> web.Application:
    @web.middleware
    async def translate(request: web.Request, handler: Handler) -> web.StreamResponse:
        with using_language(language):
            return await handler(request)

    def visit(show: Callable[[Visit], Awaitable[web.Response]]) -> Handler:
        async def handler(request: web.Request) -> web.Response:
            await request.post()  # The form is read first, so that nothing waits while the database is open.
            # A connection that stayed open would write to a file that has been replaced, and spoil the new one.
            with Browser(db) as store:
                return await show(Visit(store, request))

        return handler

    async def heartbeat(request: web.Request) -> web.Response:
        return web.Response(text=pulse(db))

    application = web.Application(middlewares=[translate, _guard], client_max_size=_MOST_FORM_BYTES)
    application.on_response_prepare.append(_add_headers)
    application.add_routes(
        [
            web.get("/", visit(Visit.runs)),
            web.get("/runs/{id}", visit(Visit.run)),
            web.get("/runs/{id}/steps/{number}", visit(Visit.step)),
            web.get("/runs/{id}/calls/{number}", visit(Visit.model_call)),
            web.get("/runs/{id}/{way:next|previous}", visit(Visit.move)),
            web.post("/runs/{id}/mark", visit(Visit.mark)),
            web.get("/compare", visit(Visit.compare)),
            web.get("/report", visit(Visit.report)),
            web.get("/pulse", heartbeat),
        ]
    )
    return application


@asynccontextmanager
async def serving(db: Path, port: int | None = None, language: str = "en") -> AsyncIterator[str]:
    """Serve the viewer, and yield its address. With no port, take the usual one or else any that is free."""
    with Browser(db):  # A file that is no database is refused at once.
        pass
    runner = web.AppRunner(_application(db, language), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", DEFAULT_PORT if port is None else port).start()
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            if port is not None:
                raise InputError(Problem(f"port {port} is in use", fix="leave out --port")) from error
            await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def serve(db: Path, port: int | None, language: str, ready: Callable[[str], None]) -> None:
    """Serve the viewer until it is interrupted."""

    async def forever() -> None:
        async with serving(db, port, language) as address:
            ready(address)
            await asyncio.Event().wait()

    asyncio.run(forever())
