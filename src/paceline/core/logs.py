"""One log format for the front and the worker, on standard error and in any log file."""

import logging
from pathlib import Path

TRACE = 15  # libllama's own messages

# llama-server's --log-verbosity is an index into these levels.
LEVELS = (logging.CRITICAL, logging.ERROR, logging.WARNING, logging.INFO, TRACE, logging.DEBUG)


def start_logging(verbosity: int, file: Path | None = None) -> None:
    logging.addLevelName(TRACE, "TRACE")
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if file:
        handlers.append(logging.FileHandler(file, encoding="utf-8", errors="backslashreplace"))
    logging.basicConfig(
        format="%(asctime)s %(levelname).1s %(message)s", datefmt="%H:%M:%S", handlers=handlers
    )
    logging.getLogger("paceline").setLevel(LEVELS[min(verbosity, len(LEVELS) - 1)])
