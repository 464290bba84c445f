"""Keeps a worker running, and carries requests to it and its reports back."""

import itertools
import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from typing import NoReturn

from paceline.core.errors import ComputeError, ModelError, PacelineError, UnavailableError
from paceline.core.events import Admitted, CostCurve, Failed, Finished, ModelInfo, Pieces, Report
from paceline.core.process import WorkerDied, WorkerProcess, start_worker
from paceline.core.requests import ApplyTemplate, Cancel, Detokenize, Generate, Request, Tokenize
from paceline.core.settings import Settings
from paceline.supervisor.announce import announce_answer, announce_model
from paceline.supervisor.chats import Chats
from paceline.supervisor.ticket import Ticket
from paceline.supervisor.totals import Totals

log = logging.getLogger(__name__)

RANDOM_SEEDS = (-1, 0xFFFFFFFF)  # both of llama-server's spellings


class Supervisor:
    """It outlives its workers, so the totals and the adapters' scales last through a crash or a sleep."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.totals, self.chats = Totals(), Chats(settings, self._apply_template)
        self.tickets: dict[int, Ticket] = {}  # those without an outcome
        self.latest_by_slot: dict[int, Ticket] = {}
        self.collapsed = False  # draft acceptance
        self.costs: CostCurve | None = None  # the latest
        self._model: ModelInfo | None = None
        self._worker: WorkerProcess | None = None  # only while it can serve
        self._ids = itertools.count()
        self.reset_adapters()

    @property
    def model(self) -> ModelInfo:
        """As the latest worker described it. Raises `UnavailableError` until one has."""
        if not self._model:
            raise UnavailableError("Loading model")
        return self._model

    def reset_adapters(self) -> None:
        self.adapter_scales = tuple(adapter.scale for adapter in self.settings.adapters)

    async def run(self, on_ready: Callable[[bool], None]) -> NoReturn:
        """Until cancelled, or until the model cannot be loaded. The caller then calls `fail_all`."""
        while True:
            async with start_worker("paceline.engine.worker") as worker, aclosing(self.chats):
                self._model, self._worker = await self._load(worker), worker
                announce_model(self.model)
                on_ready(True)
                try:
                    while True:
                        self._record(await worker.receive())
                except WorkerDied as death:
                    log.error("The worker %s. Starting another.", death)
                    self.fail_all(ComputeError(f"the model's worker {death}; another is starting"))
                    on_ready(False)

    @contextmanager
    def submit(self, request: Request) -> Iterator[Ticket]:
        """A request that has not ended when the block does is cancelled."""
        if not (worker := self._worker):
            raise UnavailableError("Loading model")
        ticket = Ticket(next(self._ids), self._settled(request) if isinstance(request, Generate) else request)
        self.tickets[ticket.id] = ticket
        worker.send((ticket.id, ticket.request))
        try:
            yield ticket
        finally:
            if not ticket.outcome:
                worker.send((ticket.id, Cancel()))

    async def ask(self, question: Tokenize | Detokenize | ApplyTemplate) -> Pieces:
        with self.submit(question) as ticket:
            found = await ticket.result()
        assert isinstance(found, Pieces)
        return found

    def fail_all(self, error: PacelineError) -> None:
        """Gives up on the worker, and on the requests that it has."""
        self._worker, self.collapsed = None, False
        self.latest_by_slot.clear()
        while self.tickets:
            self.tickets.popitem()[1].record(Failed(error))

    async def _apply_template(self, question: ApplyTemplate) -> str:
        return b"".join((await self.ask(question)).pieces).decode()

    def _settled(self, request: Generate) -> Generate:
        """With what it left to the server filled in."""
        if request.sampling.seed in RANDOM_SEEDS:
            request = replace(request, sampling=replace(request.sampling, seed=secrets.randbits(31)))
        if request.adapter_scales is None and self.adapter_scales:
            request = replace(request, adapter_scales=self.adapter_scales)
        return request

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
        self.costs = report.costs or self.costs
        if report.collapsed is not None:
            self.collapsed = report.collapsed
            self.totals.n_collapses += report.collapsed
        for request_id, plan in report.plans.items():
            self.tickets[request_id].plan = plan
        for request_id, event in report.events:
            (ticket := self.tickets[request_id]).record(event)
            if ticket.outcome:
                del self.tickets[request_id]
            if isinstance(event, Admitted):
                self.latest_by_slot[event.slot] = ticket
            elif isinstance(event, Finished):
                self.totals.add(event.usage)
                announce_answer(request_id, event)
