"""What the benchmarks' command lines share."""

import argparse
import json
import math
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from paceline.core.errors import PacelineError


def fields(text: str) -> dict[str, object]:
    if not isinstance(values := json.loads(text), dict):
        raise ValueError
    return values


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError
    return float(text)


def file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return Path(text)


def run(main: Callable[[], None]) -> None:
    """Runs a benchmark, and reports its error in one line. SIGTERM stops its servers, as Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except PacelineError as error:
        sys.exit(f"paceline: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
