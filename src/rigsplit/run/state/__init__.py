"""What a run does to its sandbox, and what scripts are given to judge it by."""
