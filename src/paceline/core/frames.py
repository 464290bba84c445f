"""Messages between the front and its worker: a length, then a pickle.

Both ends are this program, on a socket pair that nothing else can reach.
"""

import os
import pickle
import socket
import struct
import threading
from typing import Any

LENGTH = struct.Struct("<Q")


def frame(message: object) -> bytes:
    body = pickle.dumps(message)
    return LENGTH.pack(len(body)) + body


class Front:
    """A worker's end of the socket. When the front is gone the process ends at once."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._reader = self._socket.makefile("rb")
        self._sending = threading.Lock()

    def receive(self) -> Any:
        try:
            return pickle.loads(self._read(*LENGTH.unpack(self._read(LENGTH.size))))
        except OSError:
            os._exit(0)

    def send(self, message: object) -> None:
        try:
            with self._sending:
                self._socket.sendall(frame(message))
        except OSError:
            os._exit(0)

    def _read(self, size: int) -> bytes:
        if len(data := self._reader.read(size)) < size:
            raise ConnectionResetError
        return data
