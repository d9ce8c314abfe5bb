"""Reads tasks in Harbor's format. Start reading at task.py."""
