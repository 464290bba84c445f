"""One log format for the front and the worker, on standard error and in any log file."""

import logging
import re
from contextvars import ContextVar

from paceline.core.settings import Log

TRACE = 15  # libllama's own messages

# llama-server's --log-verbosity is an index into these levels.
LEVELS = (logging.CRITICAL, logging.ERROR, logging.WARNING, logging.INFO, TRACE, logging.DEBUG)

label: ContextVar[str] = ContextVar("label")  # in a router, the model that the running task works for

_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")


class _Formatter(logging.Formatter):
    """Keeps a message to one line. It may quote a client, who could otherwise forge lines."""

    def __init__(self, usual_label: str) -> None:
        super().__init__("%(asctime)s %(levelname).1s %(message)s", "%H:%M:%S")
        self._usual_label = usual_label

    def formatMessage(self, record: logging.LogRecord) -> str:
        if name := label.get(self._usual_label):
            record.message = f"[{name}] {record.message}"
        return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], super().formatMessage(record))


def start_logging(settings: Log) -> None:
    logging.addLevelName(TRACE, "TRACE")
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if settings.file:
        handlers.append(logging.FileHandler(settings.file, encoding="utf-8", errors="backslashreplace"))
    for handler in handlers:
        handler.setFormatter(_Formatter(settings.label))
    logging.basicConfig(handlers=handlers)
    logging.getLogger("paceline").setLevel(LEVELS[min(settings.verbosity, len(LEVELS) - 1)])
