"""The shell and the six named tools. All act inside the sandbox, so paths mean what they mean there."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from rigsplit.core.messages import ToolSpec
from rigsplit.core.trace import Output, ToolResult
from rigsplit.sandbox.base import HARD_CAP, Sandbox

Perform = Callable[[Sandbox, dict[str, Any], float], Awaitable[ToolResult]]


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    perform: Perform  # (sandbox, arguments that fit the schema, seconds)


def _tool(description: str, optional: tuple[str, ...] = (), **properties: Any) -> Callable[[Perform], Tool]:
    required = [name for name in properties if name not in optional]
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return lambda perform: Tool(
        ToolSpec(name=perform.__name__, description=description, parameters=schema), perform
    )


def _text(description: str, **more: Any) -> dict[str, Any]:
    return {"type": "string", "description": description, **more}


_PATH = _text("Absolute, or relative to the workspace", minLength=1)


def _timed_out(seconds: float, output: str | None = None) -> ToolResult:
    return ToolResult(
        success=False,
        data=output,
        error=f"timed out after {seconds:.3g} s and was interrupted",
        timed_out=True,
    )


async def _program(
    sandbox: Sandbox,
    argv: list[str],
    seconds: float,
    read: Callable[[str], Any] | None = None,
    stdin: str = "",
) -> ToolResult:
    if any("\0" in word or len(word) > 4096 for word in argv):
        return ToolResult(success=False, error="Invalid argument: not a possible path")
    output = await sandbox.run(argv, seconds, stdin.encode())
    if output.timed_out:
        return _timed_out(seconds)
    if output.exit_code != 0:
        return ToolResult(success=False, error=output.text.strip().removeprefix(f"{argv[0]}: "))
    return ToolResult(success=True, data=read(output.text) if read else None)


def shell_result(output: Output, seconds: float) -> ToolResult:
    if output.timed_out:
        return _timed_out(seconds, output.text)
    return ToolResult(success=output.exit_code == 0, data=output.text, exit_code=output.exit_code)


@_tool(
    "Run a bash command. The folder, variables and background jobs last from one call to the next.",
    command=_text("The command line"),
)
async def bash(sandbox: Sandbox, args: dict[str, Any], seconds: float) -> ToolResult:
    return shell_result(await sandbox.shell(args["command"], seconds), seconds)


@_tool("List a folder. The names of folders end in a slash.", path=_PATH)
async def list_files(sandbox: Sandbox, args: dict[str, Any], seconds: float) -> ToolResult:
    argv = ["ls", "-A1p", "--quoting-style=literal", "--", args["path"].rstrip("/") + "/"]
    return await _program(sandbox, argv, seconds, lambda text: sorted(filter(None, text.split("\n"))))


@_tool("Read a text file.", path=_PATH)
async def read_file(sandbox: Sandbox, args: dict[str, Any], seconds: float) -> ToolResult:
    path = "./-" if args["path"] == "-" else args["path"]
    return await _program(sandbox, ["cat", "--", path], seconds, str)


@_tool(
    "Write a text file, replacing what it held. Its folder must exist.", path=_PATH, content=_text("The text")
)
async def write_file(sandbox: Sandbox, args: dict[str, Any], seconds: float) -> ToolResult:
    return await _program(
        sandbox, ["dd", "status=none", f"of={args['path']}"], seconds, stdin=args["content"]
    )


@_tool(
    "Move or rename a file or folder, replacing any file at the new path. The folder that it goes to must exist.",
    src=_PATH,
    dst=_text("The new path, or a folder to move it into", minLength=1),
)
async def move_file(sandbox: Sandbox, args: dict[str, Any], seconds: float) -> ToolResult:
    return await _program(sandbox, ["mv", "-f", "--", args["src"], args["dst"]], seconds)


@_tool("Create a folder, with its parents.", path=_PATH)
async def create_dir(sandbox: Sandbox, args: dict[str, Any], seconds: float) -> ToolResult:
    return await _program(sandbox, ["mkdir", "-p", "--", args["path"]], seconds)


# Prints the status and headers as a line of JSON, then the body.
_HTTP_CLIENT = """
import json, sys, urllib.error, urllib.parse, urllib.request
url, method, body, headers, cap = json.load(sys.stdin)
try:
    url = urllib.parse.quote(url, safe="%/:=&?~#+!$,;'@()*[]")
    try:
        reply = urllib.request.urlopen(urllib.request.Request(url, body and body.encode(), headers, method=method))
    except urllib.error.HTTPError as error:
        reply = error
    text = reply.read(cap + 1).decode(reply.headers.get_content_charset("utf-8"), "replace")
except Exception as error:
    sys.exit(str(getattr(error, "reason", error)))
sys.stdout.buffer.write((json.dumps([reply.status, reply.reason, dict(reply.headers)]) + "\\n" + text).encode())
"""
_VOLATILE_HEADERS = frozenset(
    "date server age expires connection keep-alive content-length transfer-encoding via cf-ray traceparent"  # noqa: SIM905
    " server-timing x-request-id request-id x-correlation-id x-trace-id x-runtime x-response-time".split()
)
_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"]


def _response(text: str) -> ToolResult:
    head, _, body = text.partition("\n")
    status, reason, headers = json.loads(head)
    kept = {name.lower(): value for name, value in headers.items() if name.lower() not in _VOLATILE_HEADERS}
    data = {"status": status, "headers": kept, "body": body}
    if "json" in kept.get("content-type", ""):
        data["body"] = _json_or_text(body, body)
    return ToolResult(
        success=status < 400, data=data, error=None if status < 400 else f"HTTP {status} {reason}"
    )


def _json_or_text(text: str, otherwise: Any) -> Any:
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        return otherwise


@_tool(
    "Make an HTTP request. A status of 400 or more is a failure, and its body is still returned.",
    optional=("method", "body", "headers"),
    url=_text("Starts with http:// or https://", pattern="^https?://"),
    method=_text("Default: GET", pattern=f"^({'|'.join(_METHODS)}|{'|'.join(_METHODS).lower()})$"),
    body={"description": "Text, or a value to send as JSON"},
    headers={"type": "object", "additionalProperties": {"type": "string"}},
)
async def http_request(sandbox: Sandbox, args: dict[str, Any], seconds: float) -> ToolResult:
    body = args.get("body")
    if body is not None and not isinstance(body, str):
        body = json.dumps(body, ensure_ascii=False)
    headers = args.get("headers", {})
    if body and isinstance(_json_or_text(body, None), dict | list):
        headers = {"Content-Type": "application/json"} | headers
    request = json.dumps([args["url"], args.get("method", "GET").upper(), body or None, headers, HARD_CAP])
    result = await _program(sandbox, ["python3", "-I", "-S", "-c", _HTTP_CLIENT], seconds, str, request)
    return _response(result.data) if result.success else result
