"""Messages between the front and a process of its own: a length, then a body.

The body is a pickle where its sender is trusted, since nothing else can reach their socket pair.
"""

import os
import pickle
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

LENGTH = struct.Struct("<Q")


def frame(body: bytes) -> bytes:
    return LENGTH.pack(len(body)) + body


class Front:
    """A worker's end of the socket. When `receive` finds the front gone, the process ends."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._reader = self._socket.makefile("rb")
        self._sending = threading.Lock()
        self.before_exit: Callable[[], None] = lambda: None

    def receive(self) -> Any:
        try:
            return pickle.loads(self._read(*LENGTH.unpack(self._read(LENGTH.size))))
        except OSError:
            self.before_exit()
            os._exit(0)

    def send(self, message: object) -> None:
        self.send_bytes(pickle.dumps(message))

    def send_bytes(self, body: bytes) -> None:
        with self._sending, suppress(OSError):
            self._socket.sendall(frame(body))

    def _read(self, size: int) -> bytes:
        data = self._reader.read(size)
        if len(data) < size:
            raise ConnectionResetError
        return data
