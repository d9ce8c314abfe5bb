"""Experiments, runs and traces in one SQLite file."""

from rigsplit.store.reader import Attempt, Revision, Store
from rigsplit.store.writer import Slot, Writer

__all__ = ["Attempt", "Revision", "Slot", "Store", "Writer"]
