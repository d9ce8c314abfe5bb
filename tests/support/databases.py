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
