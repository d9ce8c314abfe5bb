"""Reads the `tools` of a config. Start reading at sources.py."""
