"""The worker process: `python -m paceline.worker SOCKET PULSE`, with two file descriptors.

It reads an `Order`, answers with `ModelInfo` or the error that stopped the load, and then takes
`(id, Request)` pairs and gives `Report`s.
The engine has the main thread; a second one reads.
"""

import gc
import logging
import os
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import NoReturn

from paceline.core.errors import NotSupportedError, PacelineError, UnavailableError
from paceline.core.events import Accepted, Event, Failed, Pieces, ReadAheadEnded, Report
from paceline.core.frames import Front
from paceline.core.logs import start_logging
from paceline.core.process import FINISHING_SECONDS
from paceline.core.pulse import Pulse, Stage
from paceline.core.requests import ApplyTemplate, Cancel, Embed, Generate, ManageSlot, ReadAhead, Request
from paceline.core.settings import Settings
from paceline.models.locate import find_files
from paceline.native import library
from paceline.native.chat_templates import apply_template
from paceline.worker.engine.ahead import Reader
from paceline.worker.engine.backups import Backups
from paceline.worker.engine.job import Job
from paceline.worker.loading.checks import check
from paceline.worker.loading.embedders import LoadedEncoder, load_encoder
from paceline.worker.loading.load import LoadedModel, load_model
from paceline.worker.requests import decodes_media, is_quick, pieces_for
from paceline.worker.slot_actions import SlotActions, Task

log = logging.getLogger("paceline.worker")

# While a request is being read, the engine waits this long for the GIL after each native call.
_SWITCH_SECONDS = 1e-4
_PREPARING_THREADS = 4


class Worker:
    # The front sends no request before `serve` has set these.
    _loaded: LoadedModel | LoadedEncoder
    _slot_actions: SlotActions  # An encoder has none.
    _reader: Reader  # Nor this.

    def __init__(self, front: Front, settings: Settings) -> None:
        self._front, self._settings = front, settings
        self._inbox: SimpleQueue[Task] = SimpleQueue()  # for the engine's thread
        self._unsent: list[Report] = []  # they wait for the next pass to start, so that a GPU does not wait
        self._ahead: tuple[ReadAhead, Job] | None = None  # It waits until all other work is done.

    def listen(self) -> NoReturn:
        """Reads requests. One that may be slow to prepare gets another thread, so that none waits for it.

        Media are decoded one at a time, so they have a thread of their own, where only media wait for them.
        """
        preparers, decoder = ThreadPoolExecutor(_PREPARING_THREADS), ThreadPoolExecutor(1)
        preparing: dict[int, Future[None]] = {}
        while True:
            request_id, request = self._front.receive()
            preparing = {key: future for key, future in preparing.items() if not future.done()}
            if not is_quick(request):
                threads = decoder if decodes_media(request) else preparers
                preparing[request_id] = threads.submit(self._prepare, request_id, request)
            elif request_id not in preparing:
                self._prepare(request_id, request)
            elif preparing[request_id].cancel():  # Only a `Cancel` has the id of an earlier request.
                self._reply(request_id, Failed(UnavailableError("the request was cancelled")))
            else:  # It must not overtake that request.
                preparing[request_id].add_done_callback(partial(self._prepare, request_id, request))

    def _prepare(self, request_id: int, request: Request, _earlier: object = None) -> None:
        try:
            self._take(request_id, request)
        except PacelineError as error:
            self._reply(request_id, Failed(error))
        except Exception:  # A future would keep it quiet, and the request would never be answered.
            traceback.print_exc()
            os._exit(1)

    def serve(self, loaded: LoadedModel | LoadedEncoder) -> NoReturn:
        """Rounds and the embedder's passes take turns. With neither, ended turns are copied for the disk."""
        self._loaded, embedder, engine, backups = loaded, loaded.embedder, None, None
        if isinstance(loaded, LoadedModel):
            engine, backups = loaded.engine, loaded.engine.pool.backups
            self._front.before_exit = partial(self._finish, backups)
            folder, adapters = self._settings.prompt_cache.slot_folder, self._settings.loading.adapters
            self._slot_actions = SlotActions(
                loaded, folder, adapters, self._inbox.put, _start_thread, self._reply
            )
            self._reader = Reader(engine, time.perf_counter, clients_keep_slots=bool(folder))
        runners = [runner for runner in (engine, embedder, backups) if runner]
        gc.freeze()  # otherwise a collection would walk every imported module, in the middle of a round
        self._front.send(loaded.info)
        while True:
            while not (any(runner.has_work for runner in runners) and self._inbox.empty()):
                if self._ahead and self._inbox.empty():
                    self._read_ahead(*self._ahead)
                else:
                    self._inbox.get()()
            if engine and engine.has_work:
                started, report = time.perf_counter(), engine.step(meanwhile=self._send_reports)
                engine.pool.backups.after_round(time.perf_counter() - started, is_last=not engine.has_work)
                self._unsent.append(self._slot_actions.conclude(report))
                if not (engine.will_wait_soon and self._inbox.empty()):
                    self._send_reports()
            elif backups and backups.has_work:
                backups.step()
            if embedder and embedder.has_work:
                self._send_reports()
                self._front.send(embedder.step())

    def _expect(self, order: ReadAhead, job: Job) -> None:
        self._ahead = order, job

    def _read_ahead(self, order: ReadAhead, job: Job) -> None:
        self._ahead = None
        self._reply(job.id, self._reader.read(order, job, must_stop=lambda: not self._inbox.empty()))

    def _cancel_ahead(self, request_id: int) -> None:
        if self._ahead and self._ahead[1].id == request_id:
            self._ahead = None
            self._reply(request_id, ReadAheadEnded(is_done=False))

    def _finish(self, backups: Backups) -> None:
        """The front has gone. Gives the engine's thread a moment to write the turns that have ended."""

        def finish() -> None:
            backups.finish(FINISHING_SECONDS)
            os._exit(0)

        if not backups.is_done:
            self._inbox.put(finish)
            time.sleep(FINISHING_SECONDS)

    def _send_reports(self) -> None:
        while self._unsent:
            self._front.send(self._unsent.pop(0))
            if isinstance(self._loaded, LoadedModel):
                self._loaded.keep_costs()

    def _reply(self, request_id: int, event: Event) -> None:
        self._front.send(Report([(request_id, event)]))

    def _take(self, request_id: int, request: Request) -> None:
        loaded, info, embedder = self._loaded, self._loaded.info, self._loaded.embedder
        if path := loaded.mapped.overwritten():
            log.warning("%s has been overwritten while in use, so the next worker loads it again.", path)
            os._exit(1)
        match request:
            case Cancel():
                if isinstance(loaded, LoadedModel):
                    self._inbox.put(partial(loaded.engine.cancel, request_id))
                    self._inbox.put(partial(self._slot_actions.cancel, request_id))
                    self._inbox.put(partial(self._cancel_ahead, request_id))
                if embedder:
                    self._inbox.put(partial(embedder.cancel, request_id))
            case Embed():
                if not embedder:
                    raise NotSupportedError("this model is not set to give embeddings")
                job = embedder.new_job(request_id, request, loaded.vocabulary)
                self._inbox.put(partial(embedder.submit, job))
            case Generate() | ManageSlot():
                self._take_for_a_slot(request_id, request)
            case ReadAhead():
                assert isinstance(loaded, LoadedModel)  # It has answered a chat.
                self._inbox.put(partial(self._expect, request, loaded.new_job(request_id, request.request)))
            case ApplyTemplate():
                prompt = apply_template(info.chat_template or "chatml", request.messages, opens=request.opens)
                self._reply(request_id, Pieces((), [(prompt or "").encode()]))
            case _:
                media = loaded.media if isinstance(loaded, LoadedModel) else None
                self._reply(request_id, pieces_for(request, loaded.vocabulary, media))

    def _take_for_a_slot(self, request_id: int, request: Generate | ManageSlot) -> None:
        if not isinstance(loaded := self._loaded, LoadedModel):
            raise NotSupportedError("this model is an encoder: it embeds or reranks, and cannot generate")
        if request.slot:  # Some clients count past the last, since llama-server starts again from 0.
            request = replace(request, slot=request.slot % loaded.info.n_slots)
        if isinstance(request, ManageSlot):
            return self._slot_actions.take(request_id, request)
        job = loaded.new_job(request_id, request, may_shift=self._settings.context.shift)
        self._reply(request_id, Accepted(job.sampler.unenforced))
        return self._inbox.put(partial(loaded.engine.submit, job))


def _start_thread(task: Task) -> None:
    threading.Thread(target=task, daemon=True).start()


def _die_with_thread(failure: threading.ExceptHookArgs) -> None:
    """Ends the process so that it is replaced.

    Without one of its threads, it would leave requests unanswered.
    """
    threading.__excepthook__(failure)
    os._exit(1)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd sends it to every process, and the front drains
    front, pulse = Front(int(sys.argv[1])), Pulse(int(sys.argv[2]))
    library.listeners.append(pulse.note)
    sys.setswitchinterval(_SWITCH_SECONDS)
    settings, earlier, found, only_checks = front.receive()
    start_logging(settings.log)
    worker = Worker(front, settings)
    threading.excepthook = _die_with_thread
    _start_thread(worker.listen)
    with ExitStack() as resources:
        try:
            if only_checks:
                check(settings, resources)
                return front.send(None)
            files = find_files(settings, found)
            loaded = (
                load_encoder(files, settings, resources, pulse)
                if files.target.is_encoder
                else load_model(settings, resources, pulse, earlier=earlier, files=files)
            )
        except PacelineError as error:
            front.send(error)
        else:
            pulse.beat(Stage.IDLE)
            worker.serve(loaded)


if __name__ == "__main__":
    main()
