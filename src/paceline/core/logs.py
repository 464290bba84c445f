"""One log format for the front and the worker, on standard error."""

import logging

TRACE = 15  # libllama's own messages

# Indexed by llama-server's --log-verbosity.
LEVELS = (logging.CRITICAL, logging.ERROR, logging.WARNING, logging.INFO, TRACE, logging.DEBUG)


def start_logging(verbosity: int) -> None:
    logging.addLevelName(TRACE, "TRACE")
    logging.basicConfig(format="%(asctime)s %(levelname).1s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("paceline").setLevel(LEVELS[min(verbosity, len(LEVELS) - 1)])
