"""Experiments, runs and traces in one SQLite file."""

from rigsplit.store.reader import Revision, Slot, Store, StoredRun
from rigsplit.store.writer import Purpose, Writer

__all__ = ["Purpose", "Revision", "Slot", "Store", "StoredRun", "Writer"]
