"""Replaying a coding agent's recorded sessions, for `paceline sweep agent` and `make bench-agent`."""
