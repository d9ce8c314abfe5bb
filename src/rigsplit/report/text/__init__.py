"""Markdown and plain text: the report, and what each command prints."""
