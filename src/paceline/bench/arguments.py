"""What the benchmarks' command lines share."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from paceline.core.errors import PacelineError


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def counts(text: str) -> list[int]:
    return sorted({count(part) for part in text.split(",")})


def file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return Path(text)


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except PacelineError as error:
        sys.exit(f"paceline: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
