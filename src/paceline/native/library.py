"""The process's one libllama: starting it, and its log."""

import logging
from collections import deque
from collections.abc import Callable
from functools import cache
from pathlib import Path

from paceline.core.errors import PacelineError
from paceline.core.logs import TRACE
from paceline.native import binding
from paceline.native.binding import LogLevel

log = logging.getLogger(__name__)

FOLDER = Path(binding.__file__).parent  # It holds libllama, and each back end that was built.

listeners: list[Callable[[str], None]] = []  # each is called with every message that is not for debugging
_errors: deque[str] = deque(maxlen=16)


def library_files() -> list[Path]:
    """Returns those of libllama, ggml and its back ends, libmtmd, and the binding with the flat kernels."""
    return sorted(path for kind in ("so", "dylib") for path in FOLDER.glob(f"*.{kind}"))


def _record(level: LogLevel, message: str) -> None:
    if text := message.strip(" .\n"):
        log.log(logging.DEBUG if level is LogLevel.DEBUG else TRACE, "%s", text)
        for listener in listeners if level is not LogLevel.DEBUG else ():
            listener(text)
        if level is LogLevel.ERROR:
            _errors.append(text)


@cache
def start() -> None:
    if not binding.start(FOLDER, _record):
        raise PacelineError(f"no back end in {FOLDER} runs on this CPU: install Paceline again, here")


def take_error() -> str:
    """Returns a failure's cause, which is the first error that libllama has logged since the last call."""
    first = _errors[0] if _errors else "libllama gave no reason"
    _errors.clear()
    source, _, reason = first.partition(": ")
    return reason if reason and " " not in source else first
