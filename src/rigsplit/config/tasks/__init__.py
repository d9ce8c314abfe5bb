"""Reads tasks in rigsplit's own layouts. Start reading at finding.py."""

from rigsplit.config.tasks.finding import SUITE, load_tasks, read_tasks

__all__ = ["SUITE", "load_tasks", "read_tasks"]
