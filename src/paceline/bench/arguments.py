"""What the benchmarks' command lines share."""

import argparse
import json
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from paceline.core.errors import PacelineError


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def counts(text: str) -> list[int]:
    return sorted({count(part) for part in text.split(",")})


def fields(text: str) -> dict[str, object]:
    if not isinstance(values := json.loads(text), dict):
        raise ValueError
    return values


def flags(text: str) -> str:
    return shlex.join(shlex.split(text))


def file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return Path(text)


def split_at_dashes(arguments: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """Our options, and the server's command that follows `--`."""
    at = arguments.index("--") if "--" in arguments else len(arguments)
    return arguments[:at], arguments[at + 1 :]


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except PacelineError as error:
        sys.exit(f"paceline: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
