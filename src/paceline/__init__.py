"""Paceline: a server for MTP speculative decoding. It has no public Python interface."""

import sys

if sys.platform == "win32":
    sys.exit("Paceline does not run on Windows: install it inside WSL.")
