"""Keeps a worker running, and carries requests to it and its reports back."""

import itertools
import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NoReturn

from paceline.core.errors import ComputeError, ModelError, PacelineError, UnavailableError
from paceline.core.events import Failed, Finished, ModelInfo, Report
from paceline.core.requests import Cancel, Generate, Request
from paceline.core.settings import Settings
from paceline.supervisor.announce import announce_answer, announce_model
from paceline.supervisor.process import WorkerDied, WorkerProcess, start_worker
from paceline.supervisor.ticket import Ticket
from paceline.supervisor.totals import Totals

log = logging.getLogger(__name__)

RANDOM_SEEDS = (-1, 0xFFFFFFFF)  # both of llama-server's spellings


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.totals = Totals()
        self.tickets: dict[int, Ticket] = {}  # those without an outcome
        self.collapsed = False  # draft acceptance
        self._ready: tuple[WorkerProcess, ModelInfo] | None = None
        self._ids = itertools.count()

    @property
    def model(self) -> ModelInfo:
        """Raises `UnavailableError` while there is no worker to serve it."""
        return self._require_ready()[1]

    async def run(self) -> NoReturn:
        """Until cancelled, or until a model cannot be loaded."""
        try:
            while True:
                async with start_worker() as worker:
                    self._ready = worker, await self._load(worker)
                    announce_model(self.model)
                    try:
                        while True:
                            self._record(await worker.receive())
                    except WorkerDied as death:
                        log.error("The worker %s. Starting another.", death)
                        self._fail_all(ComputeError(f"the model's worker {death}; another is starting"))
        finally:
            self._fail_all(UnavailableError("the server is stopping"))

    @contextmanager
    def submit(self, request: Request) -> Iterator[Ticket]:
        """A request that has not ended when the block does is cancelled."""
        worker, _ = self._require_ready()
        if isinstance(request, Generate) and request.sampling.seed in RANDOM_SEEDS:
            request = replace(request, sampling=replace(request.sampling, seed=secrets.randbits(31)))
        ticket = Ticket(next(self._ids), request)
        self.tickets[ticket.id] = ticket
        worker.send((ticket.id, request))
        try:
            yield ticket
        finally:
            if not ticket.outcome:
                worker.send((ticket.id, Cancel()))

    def _require_ready(self) -> tuple[WorkerProcess, ModelInfo]:
        if not self._ready:
            raise UnavailableError("Loading model")
        return self._ready

    async def _load(self, worker: WorkerProcess) -> ModelInfo:
        worker.send(self.settings)
        try:
            reply: ModelInfo | PacelineError = await worker.receive()
        except WorkerDied as death:
            raise ModelError(
                f"the worker {death} while loading the model; -lv 4 shows how far it got"
            ) from None
        if isinstance(reply, PacelineError):
            raise reply
        return reply

    def _record(self, report: Report) -> None:
        self.totals.n_passes += report.n_passes
        self.totals.n_slots_passed += report.n_slots_passed
        if report.collapsed is not None:
            self.collapsed = report.collapsed
            self.totals.n_collapses += report.collapsed
        for request_id, plan in report.plans.items():
            self.tickets[request_id].plan = plan
        for request_id, event in report.events:
            (ticket := self.tickets[request_id]).record(event)
            if ticket.outcome:
                del self.tickets[request_id]
            if isinstance(event, Finished):
                self.totals.add(event.usage)
                announce_answer(request_id, event)

    def _fail_all(self, error: PacelineError) -> None:
        self._ready, self.collapsed = None, False
        while self.tickets:
            self.tickets.popitem()[1].record(Failed(error))
