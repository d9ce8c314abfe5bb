"""Opens the SQLite file, refusing one that is foreign, damaged or too new before anything is written."""

import fcntl
import logging
import os
import re
import sqlite3
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import psutil

from rigsplit.core.errors import InputError, Problem
from rigsplit.sandbox.private import keep_database_private
from rigsplit.store.migrations import APPLICATION_ID, MIGRATIONS, migrate

_BUSY_SECONDS = 0.1  # for one try; LockWait decides how many there are
_ANOTHER = "name another file with --db"
_DAMAGED = ("the database is damaged", f"restore a copy, try `sqlite3 FILE .recover`, or {_ANOTHER}")
_TROUBLES = {
    sqlite3.SQLITE_NOTADB: ("this is not a rigsplit database", _ANOTHER),
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_FULL: (
        "the disk is full",
        "free some space and run the same command; stored runs are kept",
    ),
    sqlite3.SQLITE_IOERR: (
        "the disk refused a read or a write",
        "see whether it is full, then run the same command",
    ),
    sqlite3.SQLITE_CANTOPEN: ("the database cannot be opened", "check the path and its permissions"),
    sqlite3.SQLITE_READONLY: (
        "the database, or its folder, is read-only",
        "check their permissions, and those of its -wal and -shm files",
    ),
    sqlite3.SQLITE_BUSY: (
        "another program keeps the database locked",
        "close that program, or commit its changes, and run the same command",
    ),
}
# SQLite's log needs shared memory, which two machines do not have: https://www.sqlite.org/wal.html
_NETWORK_FILE_SYSTEMS = re.compile(
    r"nfs\d?|cifs|smb\w*|afs|afpfs|webdav|davfs|lustre|gpfs|beegfs|panfs|wekafs|(fuse\.)?(ceph(-fuse)?|glusterfs)"
    r"|fuse\.(sshfs|s3fs|gcsfuse|rclone|juicefs|ossfs|blobfuse2?)"
)
_QUIET_SECONDS = 2
_PATIENT_SECONDS = 12  # with another program; another rigsplit command is waited for until it is done


def _code_of(error: sqlite3.DatabaseError) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _network_file_system(path: Path) -> str | None:
    """Return the kind of file system that holds the path, if it is one that other machines share."""
    around = [one for one in psutil.disk_partitions(all=True) if path.is_relative_to(one.mountpoint)]
    # Of two mounts at one place, the later one hides the earlier.
    kind = max(reversed(around), key=lambda one: len(one.mountpoint)).fstype if around else ""
    return kind if _NETWORK_FILE_SYSTEMS.fullmatch(kind) else None


class LockWait:
    """SQLite does not say who holds its lock, so a rigsplit command that writes also locks the folder.

    The file itself cannot serve: closing a second descriptor of it would drop SQLite's own locks.
    """

    def __init__(self, database: Path) -> None:
        self._database, self._folder = database, database.resolve().parent
        self._gave_up_until = 0.0

    @contextmanager
    def _folder_lock(self, kind: int) -> Iterator[bool]:
        """Yield whether another command's lock was in the way."""
        with ExitStack() as stack:
            blocked = False
            try:
                descriptor = os.open(self._folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            except OSError as error:  # some file systems have no such locks
                blocked = isinstance(error, BlockingIOError)
            yield blocked

    def writing(self) -> AbstractContextManager[bool]:
        return self._folder_lock(fcntl.LOCK_SH)

    def retries(self) -> Iterator[bool]:
        """Wait, and yield True for each further try at a statement. End when it is time to give up."""
        started = last_ours = time.monotonic()
        if started < self._gave_up_until:  # each run that is cleaning up must not wait afresh
            return
        said = False
        while (now := time.monotonic()) - last_ours < _PATIENT_SECONDS:
            with self._folder_lock(fcntl.LOCK_EX) as ours:
                if ours:
                    last_ours = now
            if not said and now - started > _QUIET_SECONDS:
                said, holder = True, "another rigsplit command" if ours else "another program"
                logging.getLogger(__name__).warning("%s is locked by %s; waiting", self._database, holder)
            time.sleep(0.01)
            yield True
        self._gave_up_until = now + _PATIENT_SECONDS


class Database:
    def __init__(self, path: str | Path, *, create: bool = False) -> None:
        self.path, self._is_copy = Path(path), False
        self._real_path, self._wait = self.path.resolve(), LockWait(self.path)
        shared = _network_file_system(self._real_path)
        has_log = Path(f"{self._real_path}-wal").exists()
        if shared and (create or has_log):
            message = (
                f"this is a network file system ({shared}), where SQLite can damage a database that is in use"
            )
            raise self._refusal(message, "name a file on a local disk with --db; a copy here can be read")
        if create:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        elif not self.path.exists():
            raise self._refusal("there is no such database", f"run an experiment first, or {_ANOTHER}")
        # Reading the usual way makes files beside the database: impossible in a read-only folder, and a
        # read-only database would leave them behind, read-only too.
        writable = not shared and all(
            os.access(place, os.W_OK) for place in (self._real_path, self._real_path.parent)
        )
        if writable:
            self._unlock_side_files()
        elif create and self.path.exists():
            raise self._refusal(*_TROUBLES[sqlite3.SQLITE_READONLY])
        frozen = not (create or writable or has_log)
        with self._explained():
            address = self.path.absolute().as_uri() + ("?immutable=1" if frozen else "")
            self._db = sqlite3.connect(address, timeout=_BUSY_SECONDS, isolation_level=None, uri=True)
        try:
            if not (create or writable) and self._version(create) < len(MIGRATIONS):
                self._switch_to_a_copy()
            self._bring_up_to_date(create)
        except BaseException:
            self._db.close()
            raise
        keep_database_private(self._real_path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        # Closing moves the log into the file itself only if no other command, such as the viewer, has it open.
        with suppress(sqlite3.Error):
            if self._db.total_changes:
                self._db.execute("PRAGMA busy_timeout = 1000")
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self._db.close()

    def _unlock_side_files(self) -> None:
        """A program that read the database while it was read-only has left these behind, read-only too."""
        for side in (Path(f"{self._real_path}-wal"), Path(f"{self._real_path}-shm")):
            if not os.access(side, os.W_OK):
                with suppress(OSError):
                    side.chmod(self._real_path.stat().st_mode)

    def _close_to_others(self) -> None:
        """Traces may hold customers' data. A file that others may write to was shared on purpose, and stays so."""
        if not self._is_copy and not self._real_path.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            for end in ("", "-wal", "-shm"):  # SQLite gives later side files the mode of the database.
                with suppress(OSError):
                    os.chmod(f"{self._real_path}{end}", 0o600)

    def _refusal(self, message: str, fix: str) -> InputError:
        return InputError(Problem(message, str(self.path), fix=fix))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if _code_of(error) not in _TROUBLES:
                raise
            raise self._refusal(*_TROUBLES[_code_of(error)]) from error

    def query(self, sql: str, *values: Any) -> list[Any]:
        retries = self._wait.retries()
        while True:
            try:
                return self._db.execute(sql, values).fetchall()
            except sqlite3.DatabaseError as error:
                if _code_of(error) != sqlite3.SQLITE_BUSY or not next(retries, False):
                    with self._explained():
                        raise

    def query_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        with self._explained():
            self._db.executemany(sql, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self._db.in_transaction:
            yield
            return
        self.query("BEGIN IMMEDIATE")
        try:
            with self._wait.writing():
                yield
                self.query("COMMIT")
        finally:
            self._db.rollback()

    def _version(self, create: bool) -> int:
        [(owner, version, tables)] = self.query(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        )
        if owner != APPLICATION_ID and (owner or version or tables or not create):
            raise self._refusal(*_TROUBLES[sqlite3.SQLITE_NOTADB])
        if version > len(MIGRATIONS):
            message = (
                f"a newer rigsplit wrote this database (format {version}; this one reads {len(MIGRATIONS)})"
            )
            raise self._refusal(message, "upgrade rigsplit")
        return int(version)

    def _switch_to_a_copy(self) -> None:
        """A read-only file of an older format cannot be migrated, so a temporary copy is."""
        copy = sqlite3.connect("", isolation_level=None)
        with self._explained():
            self._db.backup(copy)
        self._db.close()
        self._db, self._is_copy = copy, True

    def _bring_up_to_date(self, create: bool) -> None:
        version = self._version(create)
        if create and self.query("PRAGMA quick_check(1)") != [("ok",)]:
            raise self._refusal(*_DAMAGED)
        if version < len(MIGRATIONS):
            self._close_to_others()
            with self.transaction():
                migrate(self.query, self._version(create))  # Another command may have got here first.
        if self._is_copy:  # a write to it would be lost without a word
            self.query("PRAGMA query_only = ON")
        # Changing the journal mode does not wait for a busy database, as other statements do.
        for _ in range(100 if create else 0):
            with suppress(sqlite3.OperationalError):
                self._db.execute("PRAGMA journal_mode = WAL")
                break
            time.sleep(0.02)
        self.query("PRAGMA synchronous = NORMAL")
