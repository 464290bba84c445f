"""Recording real coding agents against scripted replies, for `make bench-agent`."""
