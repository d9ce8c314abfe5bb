"""Databases that earlier releases wrote."""

import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

DUMPS = Path(__file__).parents[1] / "data" / "databases"


def restore(name, path):
    [dump] = DUMPS.glob(f"{name}.sql*")
    data = lzma.decompress(dump.read_bytes()) if dump.suffix == ".xz" else dump.read_bytes()
    with closing(sqlite3.connect(path)) as made:
        made.executescript(data.decode())
    return path


def stored_forks(store, run_id):
    rows = store.query("SELECT id FROM attempts WHERE parent = ? ORDER BY started", run_id)
    return [store.attempt(fork) for (fork,) in rows]
