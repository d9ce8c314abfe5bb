"""The agent: one short loop, and the modules that slot into it."""
