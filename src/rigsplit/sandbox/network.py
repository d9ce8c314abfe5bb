"""Host services on a sandbox's loopback."""

import asyncio
import contextlib
import socket
from collections.abc import Callable

from rigsplit.core.errors import InputError, Problem, Stop
from rigsplit.core.phrase import Phrase
from rigsplit.core.task import Task


def services(task: Task) -> list[tuple[str, int]]:
    found = []
    for entry in dict.fromkeys(task.environment.forward):
        host, _, port = entry.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 65536):
            raise InputError(
                Problem(f"cannot forward {entry!r}", fix="write HOST:PORT, as in localhost:9000")
            )
        found.append((host.strip("[]"), int(port)))
    return found


def require_loopback(task: Task, why: str) -> None:
    """Refuse to forward any service that is not on localhost.

    Call this for a sandbox that shares the host's network. It already reaches the host's loopback, and
    nothing else can be forwarded to it.
    """
    for host, port in services(task):
        if host not in ("localhost", "127.0.0.1"):
            message = f"task {task.id}: {host}:{port} cannot be forwarded {why}"
            raise InputError(Problem(message, fix="drop it from environment.forward and use its own address"))


async def serve(listener: socket.socket, host: str, port: int) -> Callable[[], None]:
    """Joins each connection to the service. Returns the function that ends them all."""
    writers: set[asyncio.StreamWriter] = set()

    async def copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()
            writer.write_eof()
        except (OSError, RuntimeError):
            writer.close()

    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            far_reader, far_writer = await asyncio.open_connection(host, port)
            writers.update((writer, far_writer))
            with contextlib.closing(far_writer):
                await asyncio.gather(copy_stream(reader, far_writer), copy_stream(far_reader, writer))
            writers.difference_update((writer, far_writer))

    def close() -> None:
        server.close()
        for writer in writers:
            writer.close()

    server = await asyncio.start_server(join, sock=listener)
    return close


def host_listener(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise Stop("sandbox_error", Phrase("cannot_listen", port=port, why=error.strerror)) from error
