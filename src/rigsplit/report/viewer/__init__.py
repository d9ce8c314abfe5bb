"""A local web viewer for runs: server-rendered pages over the live database."""
