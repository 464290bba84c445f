"""Keeps a worker running, carries requests to it and its reports back, and resumes them after a fault."""

import asyncio
import itertools
import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from typing import NoReturn

from paceline.core import limits
from paceline.core.errors import ComputeError, FileError, ModelError, PacelineError, UnavailableError
from paceline.core.events import (
    Admitted,
    CostCurve,
    Embedded,
    Event,
    Failed,
    Finished,
    ModelInfo,
    Pieces,
    Progress,
    Report,
    StopReason,
)
from paceline.core.media import Medium
from paceline.core.orders import Order
from paceline.core.process import WorkerProcess
from paceline.core.pulse import Stage
from paceline.core.requests import (
    ApplyTemplate,
    Cancel,
    CountTokens,
    Detokenize,
    Generate,
    ManageSlot,
    Request,
    Tokenize,
)
from paceline.core.settings import Files, Settings
from paceline.front.supervisor.ahead import AHEAD_ID, Expectations
from paceline.front.supervisor.announce import (
    announce_answer,
    announce_embedded,
    announce_fault,
    announce_model,
    announce_progress,
    announce_reuse,
)
from paceline.front.supervisor.chats import ChatRenderer
from paceline.front.supervisor.fallbacks import safest_to_load
from paceline.front.supervisor.lifetime import run_worker
from paceline.front.supervisor.lull import Lull
from paceline.front.supervisor.recovery import Fault, Recovery
from paceline.front.supervisor.ticket import Ticket, TicketStatus
from paceline.front.supervisor.totals import Totals
from paceline.front.supervisor.watchdog import Watchdog

log = logging.getLogger(__name__)

RANDOM_SEEDS = (-1, 0xFFFFFFFF)  # both of llama-server's spellings
_PATIENT_TRIES, _SHORT_PAUSE, _LONG_PAUSE = (
    20,
    0.5,
    10,
)  # for a fault outside the worker; the pauses are seconds


class Supervisor:
    """Serves one model. It outlives its workers, so totals and adapter scales survive a fault or a sleep."""

    def __init__(self, settings: Settings, lull: Lull) -> None:
        self.settings = settings  # the requested settings, without any fallbacks
        self.totals, self.chats = Totals(), ChatRenderer(settings.chat, self._apply_template)
        self.tickets: dict[int, Ticket] = {}  # the requests that have not ended, by id
        self.latest_by_slot: dict[int, Ticket] = {}
        self.ahead = Expectations(
            lull, self.latest_by_slot, self.totals, is_on=settings.prompt_cache.reads_ahead
        )
        self.collapsed = False  # whether draft acceptance has collapsed
        self.costs: CostCurve | None = None  # the latest that a worker reported
        self._model: ModelInfo | None = None
        self._worker: WorkerProcess | None = None  # set only while the worker can serve
        self._is_recovering = False
        self._refusal: str | None = "Loading model"  # why new requests are refused, if they are
        self._watchdog, self._ids = Watchdog(settings.watchdog), itertools.count()
        self.reset()

    @property
    def model(self) -> ModelInfo:
        """The model as the latest worker described it. Raises `UnavailableError` until one has."""
        if not self._model:
            raise UnavailableError("Loading model")
        return self._model

    @property
    def health_problem(self) -> str | None:
        if self._is_recovering:
            return self._refusal or "The model's worker failed, and another is starting"
        return "The model's worker has stalled" if self._watchdog.is_half_overdue else None

    def reset(self) -> None:
        """Puts the adapters' scales and any fallback settings back to what was requested."""
        self.adapter_scales = tuple(adapter.scale for adapter in self.settings.loading.adapters)
        self.recovery = Recovery(self.settings)
        self._fitted: Settings | None = None  # those of the last worker that loaded the model
        self._files: Files | None = None
        self._n_outside_faults = 0

    async def run(self, on_ready: Callable[[], None]) -> NoReturn:
        """Runs workers until cancelled, or until the model cannot be loaded.

        The caller then calls `fail_all`.
        """
        has_served = False

        async def serve(worker: WorkerProcess) -> Fault:
            nonlocal has_served
            settings = self.recovery.settings
            worker.send(Order(settings, self.model.layout if settings == self._fitted else None, self._files))
            reply = await worker.receive()
            if isinstance(reply, PacelineError):
                if not has_served:
                    raise reply
                return Fault(
                    f"could not load the model again ({reply})",
                    Stage.LOAD,
                    is_outside=isinstance(reply, FileError),
                )
            if not self._files:  # Later steps are never undone past those that the first load needed.
                self.recovery.note_working()
            self._fitted, self._files, self._n_outside_faults = settings, self._files or reply.files, 0
            self._begin(worker, reply)
            if reply.generates:
                self.chats.announce(reply)
            if not has_served:
                has_served = True
                on_ready()
            with self.ahead.read_by(worker):
                while True:
                    self._record(await worker.receive())

        async with aclosing(self.chats):
            while True:
                self._watchdog.is_needed.set()
                fault = await run_worker(serve, self._watchdog, self.totals)
                self._lose_worker()
                is_first_load = not self._files
                if is_first_load and self.recovery.drops_projector(fault):
                    continue
                is_hopeless = is_first_load and await self._recurs_in_a_dry_run(fault)
                pause_s = 0 if is_hopeless else self._recover(fault)
                if is_hopeless or (pause_s and not has_served):
                    last = fault.notes[-1] if fault.notes else "no message"
                    raise ModelError(f"the worker {fault.how} while loading the model, after: {last}")
                await asyncio.sleep(pause_s)
                if has_served:
                    self._refusal = None

    async def check(self) -> None:
        """Raises the error that a load would, as far as that is known without reading the weights."""
        await _dry_run(self.settings)  # If its worker crashes, the load may yet work.

    @contextmanager
    def submit(
        self, request: Request, changed: asyncio.Event | None = None, leader: Ticket | None = None
    ) -> Iterator[Ticket]:
        """Yields the request's ticket, each of whose events sets `changed`.

        It is sent only after any `leader`, which must be a ticket that was just submitted.
        A request that has not ended when the block does is cancelled.
        """
        if self._refusal:
            raise UnavailableError(self._refusal)
        if len(self.tickets) >= limits.QUEUE:
            raise UnavailableError(f"the queue is full: its limit is {limits.QUEUE} requests")
        if isinstance(request, Generate):
            request = self._with_defaults(request)
        ticket = Ticket(next(self._ids), request, changed)
        self.tickets[ticket.id] = ticket
        if leader:
            leader.followers.append(ticket)
            ticket.is_following = True
        else:
            self._send(ticket)
        try:
            yield ticket
        finally:
            if not ticket.outcome:
                self._cancel(ticket)

    async def ask(self, question: CountTokens | Tokenize | Detokenize | ApplyTemplate) -> Pieces:
        with self.submit(question) as ticket:
            found = await ticket.result()
        assert isinstance(found, Pieces)
        return found

    def fail_all(self, error: PacelineError) -> None:
        """Gives up on the worker, and on all requests."""
        self._lose_worker()
        self._refusal, self._is_recovering = str(error), False
        for ticket in list(self.tickets.values()):
            self._deliver(ticket, Failed(error))

    async def _recurs_in_a_dry_run(self, fault: Fault) -> bool:
        """Whether libllama dies at the same place with no weights and every step taken, as on a bad file."""
        if self.recovery.flags or not fault.notes:
            return False
        try:
            return (await _dry_run(safest_to_load(self.settings))).is_like(fault)
        except PacelineError:  # The steps may be its cause. If not, the next load raises it.
            return False

    def _begin(self, worker: WorkerProcess, model: ModelInfo) -> None:
        for ticket in [ticket for ticket in self.tickets.values() if ticket.tokens]:
            if whose := _replaced(ticket.request, self.model, model):
                why = f"{whose} file was replaced, and an answer cannot go on with other weights"
                self._deliver(ticket, Failed(UnavailableError(why)))
        self._model, self._worker, self._refusal, self._is_recovering = model, worker, None, False
        announce_model(model)
        self._send_waiting()

    def _lose_worker(self) -> None:
        self._worker, self.collapsed = None, False
        self.latest_by_slot.clear()

    def _recover(self, fault: Fault) -> float:
        """Deals with a failed worker's requests, and returns how long to wait before the next worker."""
        announce_fault(fault)
        if fault.is_outside:
            return self._wait_out(fault)
        present = [ticket for ticket in self.tickets.values() if ticket.status is not TicketStatus.UNSENT]
        if fault.stage is Stage.PREFILL and not present:
            self.ahead.give_up()
        culprit, pause_s = self.recovery.decide(fault, self._model, present)
        self.totals.n_restarts += 1
        for ticket in present:
            if ticket is culprit:
                log.error("Request %d keeps bringing the worker down, and is given up.", ticket.id)
                why = f"this request keeps bringing the model's worker down: it {fault.how}"
                self._deliver(ticket, Failed(ComputeError(why)))
            elif ticket.status.is_cancelling or isinstance(ticket.request, ManageSlot):
                # A slot action is not resumed, because the next worker's slots are empty.
                self._deliver(ticket, Failed(UnavailableError(f"the model's worker {fault.how}")))
            else:
                ticket.mark_unsent()
        if pause_s:
            log.error("No safer setting helps. The next worker starts in %d s.", pause_s)
            self.fail_all(
                UnavailableError(f"the model's worker keeps failing under every setting: it {fault.how}")
            )
        self._is_recovering = True
        return pause_s

    def _wait_out(self, fault: Fault) -> float:
        """Requests wait for the first tries, and the settings stay as they are."""
        self._n_outside_faults += 1
        if self._n_outside_faults > _PATIENT_TRIES:
            self.fail_all(UnavailableError(f"the model's worker {fault.how}"))
        self._is_recovering = True
        return _SHORT_PAUSE if self._n_outside_faults <= _PATIENT_TRIES else _LONG_PAUSE

    def _send_waiting(self) -> None:
        waiting = [
            ticket
            for ticket in self.tickets.values()
            if ticket.status is TicketStatus.UNSENT and not ticket.is_following
        ]
        for ticket in self.recovery.due(waiting):
            self.totals.n_resumed += bool(ticket.admission)
            self._send(ticket)
        self._pause_watchdog_if_idle()

    def _send(self, ticket: Ticket) -> None:
        if self._worker:
            self._worker.send((ticket.id, ticket.rest_of_request()))
            ticket.mark_sent()
            self._watchdog.is_needed.set()

    def _cancel(self, ticket: Ticket, error: PacelineError | None = None) -> None:
        """Ends a request. If a worker has it, the request ends when the worker sends its last event."""
        if not self._worker or ticket.status is TicketStatus.UNSENT:
            self._deliver(ticket, Failed(UnavailableError("the request was cancelled")))
        elif not ticket.status.is_cancelling:
            self._worker.send((ticket.id, Cancel()))
            ticket.mark_cancelling(error)

    def _pause_watchdog_if_idle(self) -> None:
        if self._worker and not self.tickets:
            self._watchdog.is_needed.clear()

    async def _apply_template(self, question: ApplyTemplate) -> str:
        return b"".join((await self.ask(question)).pieces).decode()

    def _with_defaults(self, request: Generate) -> Generate:
        """Returns the request with the seed and adapter scales that it left to the server filled in."""
        if request.sampling.seed in RANDOM_SEEDS:
            request = replace(request, sampling=replace(request.sampling, seed=secrets.randbits(31)))
        if request.adapter_scales is None and self.adapter_scales:
            request = replace(request, adapter_scales=self.adapter_scales)
        return request

    def _record(self, report: Report) -> None:
        self.totals.n_passes += report.n_passes
        self.totals.n_slots_passed += report.n_slots_passed
        self.costs = report.costs or self.costs
        if report.collapsed is not None:
            self.totals.n_collapses += report.collapsed and not self.collapsed
            self.collapsed = report.collapsed
        for request_id, plan in report.plans.items():
            self.tickets[request_id].plan = plan
        for request_id, event in report.events:
            if request_id == AHEAD_ID:
                self.ahead.record(event)
            else:
                self._deliver(self.tickets[request_id], event)

    def _deliver(self, ticket: Ticket, event: Event) -> None:
        has_completed = False
        if isinstance(event, Admitted):
            self.latest_by_slot[event.slot] = ticket
            if not ticket.admission:
                announce_reuse(ticket.id, event)
        elif isinstance(event, Finished):
            self.totals.add(event.usage, ticket.progress)
            announce_answer(ticket.id, event)
            has_completed = event.reason is not StopReason.CANCELLED
        elif isinstance(event, Embedded):
            self.totals.add_embedded(event)
            announce_embedded(ticket.id, event)
            has_completed = True
        elif isinstance(event, Progress):
            announce_progress(ticket, event)
        elif isinstance(ticket.request, ManageSlot) and ticket.request.action != "save":
            self.ahead.forget()  # What was erased or replaced must not come back.
        ticket.record(event)
        for follower in ticket.take_due_followers() if ticket.followers else ():
            self._send(follower)
        if ticket.outcome:
            del self.tickets[ticket.id]
            self._pause_watchdog_if_idle()
        elif ticket.is_overflowing:
            why = f"the answer passed the limit of {limits.UNREAD} unread tokens and rivals"
            self._cancel(ticket, UnavailableError(why))
        if self.recovery.note_progress(ticket, has_completed=has_completed) and self._worker:
            self._send_waiting()


async def _dry_run(settings: Settings) -> Fault:
    """Has a worker check the settings. Raises the error that it finds, or returns how it ended."""

    async def ask(worker: WorkerProcess) -> Fault:
        worker.send(Order(settings, only_checks=True))
        error = await worker.receive()
        if error:
            raise error
        return Fault("has checked the model", Stage.LOAD)

    watchdog = Watchdog(settings.watchdog)
    watchdog.is_needed.set()
    return await run_worker(ask, watchdog, Totals())


def _replaced(request: Request, before: ModelInfo, now: ModelInfo) -> str | None:
    """Says whose file is no longer the one with which an answer began, if any is."""
    if before.weights_identity != now.weights_identity:
        return "the model's or an adapter's"
    has_media = isinstance(request, Generate) and any(isinstance(part, Medium) for part in request.prompt)
    return "the projector's" if has_media and before.projector_identity != now.projector_identity else None
