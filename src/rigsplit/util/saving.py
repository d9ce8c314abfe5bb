"""Writes a file so that a failure, such as a full disk, leaves the old one as it was."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from rigsplit.core.errors import InputError


def _is_a_stream(path: Path) -> bool:
    """Whether it is a device, a pipe, or a name for an open descriptor, as /dev/stdout is."""
    if not path.exists():
        return False
    while path.is_symlink():
        if path.parent.resolve().is_relative_to("/proc"):
            return True
        path = path.parent / path.readlink()
    return not path.is_file() or path.parent == Path("/dev/fd")


@contextmanager
def _replacement(target: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f".rigsplit-{secrets.token_hex(6)}")
    try:
        with draft.open("xb") as stream:
            with suppress(FileNotFoundError, PermissionError):
                shutil.copymode(target, draft)
                os.chown(draft, target.stat().st_uid, target.stat().st_gid)
            yield stream
        try:
            draft.replace(target)
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.EPERM):
                raise
            shutil.copyfile(draft, target)  # a file that is mounted by itself cannot be replaced
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream whose content takes the file's place at the end. A link stays a link."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        target = Path(os.path.realpath(path))
        if _is_a_stream(path):
            with path.open("ab") as stream:
                yield stream
        elif target.exists() and not all(os.access(place, os.W_OK) for place in (target, target.parent)):
            with path.open("wb") as stream:  # a read-only file is refused here
                yield stream
        else:
            with _replacement(target) as stream:
                yield stream
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def write_file(path: Path, data: bytes) -> None:
    with writing(path) as stream:
        stream.write(data)
