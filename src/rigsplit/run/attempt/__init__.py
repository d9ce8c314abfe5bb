"""One attempt at a run. Start reading at running.py."""

from rigsplit.run.attempt.attempt import Attempt
from rigsplit.run.attempt.running import Actor, run_attempt

__all__ = ["Actor", "Attempt", "run_attempt"]
