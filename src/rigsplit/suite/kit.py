"""What the bundled tasks' scripts share. Runs inside the sandbox, on the standard library alone."""

from __future__ import annotations

import json
import os
import random
import sys
from pathlib import Path

TYPE_CHECKING = False  # spares every script the import of typing
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # (method, path, query, JSON or text body, lower-case headers) → (status, body) or (status, body, headers)
    Handler = Callable[[str, str, dict[str, str], Any, dict[str, str]], tuple[Any, ...]]


def main() -> None:
    """Calls the function of the running script that its first argument names."""
    sys._getframe(1).f_globals[sys.argv[1]](*sys.argv[2:])


def seeded(name: str) -> random.Random:
    return random.Random(f"{name}/{os.environ['RIGSPLIT_SEED']}")


def write(path: str | Path, content: str | bytes, mode: int | None = None) -> None:
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    if mode is not None:
        path.chmod(mode)


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        print(f"FAIL: {otherwise}")
        sys.exit(1)


def read(path: str | Path) -> str:
    expect(Path(path).is_file(), f"{path} is missing")
    return Path(path).read_bytes().decode(errors="replace")


def read_json(path: str | Path) -> Any:
    try:
        return json.loads(read(path))
    except ValueError as error:
        expect(False, f"{path} is not JSON: {error}")


def tree(folder: str | Path = ".") -> dict[str, str]:
    """Every file under a folder: relative path → text."""
    return {str(path.relative_to(folder)): read(path) for path in Path(folder).rglob("*") if path.is_file()}


def expect_equal(found: Any, wanted: Any, what: str) -> None:
    if isinstance(found, dict) and isinstance(wanted, dict):
        wrong = sorted(str(key) for key in {*found, *wanted} if found.get(key, ...) != wanted.get(key, ...))
        expect(not wrong, f"{what}: {len(wrong)} entries are wrong, missing or extra: {', '.join(wrong[:5])}")
    expect(found == wanted, f"{what}: found {found!r:.200}, wanted {wanted!r:.200}")


def do(tool: str, **args: Any) -> None:
    """One action of a plan."""
    print(json.dumps({"tool": tool, "args": args}))


def sh(command: str) -> None:
    do("bash", command=command)


def serve(port: int, handle: Handler) -> None:
    """Leaves a server running whose code and data are in memory only, where the agent cannot read them."""
    from http.server import BaseHTTPRequestHandler, HTTPServer
    from urllib.parse import parse_qsl, unquote, urlsplit

    class Request(BaseHTTPRequestHandler):
        timeout = 5

        def answer(self) -> None:
            url = urlsplit(self.path.encode("latin-1").decode(errors="replace"))
            text = self.rfile.read(int(self.headers.get("Content-Length") or 0)).decode(errors="replace")
            try:
                body = json.loads(text) if text else None
            except ValueError:
                body = text
            headers = {name.lower(): value for name, value in self.headers.items()}
            try:
                status, reply, *extra = handle(
                    self.command, unquote(url.path), dict(parse_qsl(url.query)), body, headers
                )
            except (LookupError, TypeError, ValueError, AttributeError):
                status, reply, extra = 400, {"error": "malformed request"}, []
            data = (reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False)).encode()
            kind = "text/plain" if isinstance(reply, str) else "application/json"
            self.send_response(status)
            for name, value in {
                "Content-Type": f"{kind}; charset=utf-8",
                **(extra[0] if extra else {}),
            }.items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    server = HTTPServer(("127.0.0.1", port), Request)
    if os.fork():
        server.server_close()
        return
    os.setsid()
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    server.serve_forever()


def fetch(port: int, path: str) -> tuple[int, str]:
    """A GET on loopback: the status and the body. Fails the check if nothing answers."""
    import socket

    try:
        with socket.create_connection(("127.0.0.1", port), timeout=10) as connection:
            connection.sendall(f"GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
            head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
        return int(head.split()[1]), body.decode(errors="replace")
    except (OSError, IndexError, ValueError) as error:
        expect(False, f"no HTTP answer on port {port}: {error}")
        raise
