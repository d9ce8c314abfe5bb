"""Reads a container's files. The engine makes each archive, so the agent cannot forge their content."""

import asyncio
import shlex
import subprocess
from collections.abc import Sequence
from posixpath import commonpath, dirname

from rigsplit.core.trace import Output
from rigsplit.sandbox.snapshot import Snapshot, from_archive, is_cache, without_caches

_MAX_COPIES = 8  # Each costs a call to the engine, so more paths are copied by the folder that holds them.


def listing_code(tops: Sequence[str]) -> str:
    """Return bash code that prints a stamp for each path. A folder's does not move with its entries."""
    stamp = r"-name __pycache__ -prune -o -type d -printf '%m %p\0' -o -printf '%C@ %p\0'"
    return f"""for top in {shlex.join(tops)}; do
        [[ ! -e $top && ! -L $top ]] || find "$top" {stamp} || exit
    done"""


def stamps_in(listing: Output) -> dict[str, str] | None:
    """Return None unless the list is whole. An image may lack GNU find, and a name may not be UTF-8."""
    if listing.exit_code != 0 or listing.cut_bytes or "\ufffd" in listing.text:
        return None
    lines = (line.partition(" ") for line in listing.text.split("\0"))
    return {path: stamp for stamp, _, path in lines if path and not is_cache(path)}


async def read_container(
    program: str, container: str, tops: Sequence[str], stamps: dict[str, str] | None, earlier: Snapshot | None
) -> Snapshot:
    """Copy out all that is under `tops`, or for a quick walk, only what has another stamp than before."""
    found: Snapshot = {}
    if earlier is not None and stamps is not None:
        found = {path: entry for path, entry in earlier.items() if entry.stamp == stamps.get(path, "")}
        stale = stamps.keys() - found.keys()
        tops = [path for top in tops for path in _to_copy(top, stale)]
    for top in tops:
        copied = await asyncio.to_thread(_copy_out, program, container, top)
        found |= {path: entry._replace(stamp=(stamps or {}).get(path)) for path, entry in copied.items()}
    return found if earlier is None else without_caches(found)


def _to_copy(top: str, stale: set[str]) -> list[str]:
    paths = sorted(path for path in stale if f"{path}/".startswith(f"{top}/") and dirname(path) not in stale)
    return paths if len(paths) <= _MAX_COPIES else [commonpath(paths)]


def _copy_out(program: str, container: str, path: str) -> Snapshot:
    argv = [program, "cp", f"{container}:{path}", "-"]
    with subprocess.Popen(
        argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as copy:
        assert copy.stdout
        return from_archive(copy.stdout, dirname(path))
