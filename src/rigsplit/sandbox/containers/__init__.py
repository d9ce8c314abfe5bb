"""Sandboxes in containers. Start reading at docker.py."""
