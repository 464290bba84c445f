"""Readers of command-line values, which the sweep shares with the doctor and the benchmarks."""

import shlex
from collections.abc import Sequence


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def counts(text: str) -> list[int]:
    return sorted({count(part) for part in text.split(",")})


def flags(text: str) -> str:
    return shlex.join(shlex.split(text))


def split_at_dashes(arguments: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """Returns the tool's own options, and the server's command that follows `--`."""
    at = arguments.index("--") if "--" in arguments else len(arguments)
    return arguments[:at], arguments[at + 1 :]
