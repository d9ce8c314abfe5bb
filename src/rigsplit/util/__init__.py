"""Small helpers that know nothing of experiments: text, git, files, redaction and plugins."""
