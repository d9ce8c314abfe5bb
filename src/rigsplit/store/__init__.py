"""Experiments, runs and traces in one SQLite file."""

from rigsplit.store.reader import Attempt, Revision, Slot, Store
from rigsplit.store.writer import Writer

__all__ = ["Attempt", "Revision", "Slot", "Store", "Writer"]
