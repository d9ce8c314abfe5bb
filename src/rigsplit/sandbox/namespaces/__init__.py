"""The backends that isolate with Linux namespaces, and show the host's own programs."""
