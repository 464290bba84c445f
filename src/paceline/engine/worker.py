"""The worker process: `python -m paceline.engine.worker FD`, where FD is its socket to the front.

It reads `Settings`, answers with `ModelInfo` or the error that stopped the load, and then takes
`(id, Request)` pairs and gives `Report`s. The engine has the main thread; a second one reads.
"""

import gc
import os
import pickle
import socket
import sys
import threading
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Any, NoReturn

from paceline.core.errors import PacelineError, RequestError
from paceline.core.events import Event, Failed, Pieces, Report
from paceline.core.frames import LENGTH, frame
from paceline.core.logs import start_logging
from paceline.core.requests import Cancel, Generate, ManageSlot, Request, Tokenize
from paceline.engine.job import Job
from paceline.engine.loading import Loaded, load


class Front:
    """The socket. When the front is gone the process ends at once, whatever the engine is doing."""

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


class Worker:
    loaded: Loaded  # the front sends no request before it is there

    def __init__(self, front: Front) -> None:
        self._front = front
        self._inbox: SimpleQueue[Job | int] = SimpleQueue()  # jobs, and the ids of those to cancel

    def listen(self) -> NoReturn:
        """Tokenizing happens here, so that it neither waits for a round nor delays one."""
        while True:
            request_id, request = self._front.receive()
            try:
                reply = self._take(request_id, request)
            except PacelineError as error:
                reply = Failed(error)
            if reply:
                self._front.send(Report([(request_id, reply)]))

    def serve(self) -> NoReturn:
        engine = self.loaded.engine
        gc.freeze()  # or a collection would walk every imported module, in the middle of a round
        self._front.send(self.loaded.info)
        while True:
            while not (engine.has_work and self._inbox.empty()):
                if isinstance(item := self._inbox.get(), Job):
                    engine.submit(item)
                else:
                    engine.cancel(item)
            self._front.send(engine.step())
            if not engine.has_work:
                self.loaded.keep_costs()

    def _take(self, request_id: int, request: Request) -> Event | None:
        info, vocabulary = self.loaded.info, self.loaded.target.model.vocabulary
        if isinstance(request, Cancel):
            self._inbox.put(request_id)
            return None
        if isinstance(request, Generate):
            if request.slot is not None and request.slot >= info.n_slots:
                raise RequestError(f"there is no slot {request.slot}; they are 0 to {info.n_slots - 1}")
            self._inbox.put(Job(request_id, request, vocabulary, info.slot_context))
            return None
        assert not isinstance(request, ManageSlot)
        if isinstance(request, Tokenize):
            tokens = vocabulary.tokenize(
                request.content, add_special=request.add_special, parse_special=request.parse_special
            )
        else:
            tokens = list(request.tokens)
        return Pieces(tokens, [vocabulary.piece(token) for token in tokens])


def _die_with_thread(failure: threading.ExceptHookArgs) -> None:
    """Without its reader the worker would leave requests unanswered; dead, it is replaced."""
    threading.__excepthook__(failure)
    os._exit(1)


def main() -> None:
    front = Front(int(sys.argv[1]))
    settings = front.receive()
    start_logging(settings.verbosity)
    worker = Worker(front)
    threading.excepthook = _die_with_thread
    threading.Thread(target=worker.listen, daemon=True).start()
    with ExitStack() as resources:
        try:
            worker.loaded = load(settings, resources)
        except PacelineError as error:
            front.send(error)
        else:
            worker.serve()


if __name__ == "__main__":
    main()
