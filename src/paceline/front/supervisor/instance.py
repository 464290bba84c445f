"""One model's lifecycle: unloaded, loaded, asleep and back."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from enum import Enum, auto

from paceline.core import logs
from paceline.core.errors import ModelError, PacelineError, UnavailableError
from paceline.core.media import Kind
from paceline.front.supervisor.listing import Listing
from paceline.front.supervisor.lull import Lull
from paceline.front.supervisor.supervisor import Supervisor

log = logging.getLogger(__name__)


class Status(Enum):
    UNLOADED = auto()
    LOADING = auto()
    LOADED = auto()
    SLEEPING = auto()
    WAKING = auto()


class Instance:
    """A model and its status.

    The status changes at once, but a worker that was told to stop takes a moment longer: see `has_worker`.
    """

    def __init__(
        self,
        listing: Listing,
        lull: Lull,
        on_status: Callable[["Instance"], None],
        on_free: Callable[[], None],
    ) -> None:
        """`on_free` is called when a request releases its hold, and when a worker has exited."""
        self.listing, self._on_status, self._on_free = listing, on_status, on_free
        self.supervisor, self._lull = Supervisor(listing.settings, lull), lull
        self.status = Status.UNLOADED
        self.failure = ModelError(listing.problem) if listing.problem else None  # why the latest load failed
        self.last_used = 0.0
        self._n_holds = self._n_working = self._n_yielding = 0
        self._checking: asyncio.Task[None] | None = None
        self._running: asyncio.Task[None] | None = None
        self._sleep_timer: asyncio.TimerHandle | None = None

    @property
    def has_worker(self) -> bool:
        return self._running is not None

    @property
    def has_model_info(self) -> bool:
        """Whether `supervisor.model` tells what a request would get."""
        return self.status not in (Status.UNLOADED, Status.LOADING)

    @property
    def media_kinds(self) -> tuple[Kind, ...]:
        """An earlier load may have downloaded a projector since the model was listed."""
        if self.has_model_info or not self.listing.media_kinds:
            with suppress(UnavailableError):
                return self.supervisor.model.media_kinds
        return self.listing.media_kinds

    @property
    def is_idle(self) -> bool:
        return self.status in (Status.LOADED, Status.SLEEPING) and self._n_holds <= self._n_yielding

    @property
    def is_working(self) -> bool:
        return self._n_working > 0

    @contextmanager
    def held(self, *, uses_model: bool) -> Iterator[None]:
        """Protects the model from eviction. With `uses_model`, this counts as a use and puts off sleep."""
        self._n_holds += 1
        if uses_model:
            self._n_working += 1
            self._note_use()
        try:
            with self._lull.broken() if uses_model else nullcontext():
                yield
        finally:
            self._n_holds -= 1
            if uses_model:
                self._n_working -= 1
                self._note_use()
            self._on_free()

    @contextmanager
    def yielding(self, after_seconds: float = 0) -> Iterator[None]:
        """From then until the block ends, the caller's hold does not protect the model from eviction."""
        has_yielded = False

        def give_way() -> None:
            nonlocal has_yielded
            has_yielded, self._n_yielding = True, self._n_yielding + 1
            self._on_free()

        timer = asyncio.get_running_loop().call_later(after_seconds, give_way)
        try:
            yield
        finally:
            timer.cancel()
            self._n_yielding -= has_yielded

    async def check(self) -> None:
        """Sets `failure` if a load is bound to fail. Callers at the same time share one check."""
        if not self._checking or self._checking.done():
            self._checking = asyncio.create_task(self._check())
        await asyncio.shield(self._checking)

    def start(self) -> None:
        assert not self.has_worker
        self.failure = None
        self._running = asyncio.create_task(self._run())
        self._running.add_done_callback(self._forget_worker)
        self._set(Status.WAKING if self.status is Status.SLEEPING else Status.LOADING)

    def unload(self, why: str) -> None:
        """Unloads the model. Requests in flight fail with `why`."""
        if self.status is not Status.UNLOADED:
            self.failure = None
            self.supervisor.reset()
            self._stop(Status.UNLOADED, why)

    async def _check(self) -> None:
        logs.label.set(self.listing.settings.log.label)
        self.failure = None
        try:
            await self.supervisor.check()
        except PacelineError as error:
            self.failure = ModelError(str(error))
            self._on_status(self)

    async def _run(self) -> None:
        logs.label.set(self.listing.settings.log.label)
        try:
            await self.supervisor.run(lambda: self._set(Status.LOADED))
        except Exception as error:  # whatever the error is, only this model fails
            if not isinstance(error, PacelineError):
                log.exception("The supervisor of %s failed", self.listing.name)
            self.failure = ModelError(str(error))
            self.supervisor.fail_all(self.failure)
            # Another program may have taken the memory for now, so the next request tries to wake it again.
            self._set(Status.SLEEPING if self.status is Status.WAKING else Status.UNLOADED)

    def _sleep(self) -> None:
        log.info("%s is idle, and sleeps until the next request", self.listing.name)
        self._stop(Status.SLEEPING, "the model went to sleep")

    def _stop(self, status: Status, why: str) -> None:
        self.supervisor.fail_all(UnavailableError(why))
        if self._running and not self._running.cancelling():
            self._running.cancel()
        self._set(status)

    def _forget_worker(self, _: object) -> None:
        self._running = None
        self._on_free()

    def _set(self, status: Status) -> None:
        self.status = status
        if status is Status.LOADED:
            self.last_used = time.monotonic()
        self._restart_timer()
        self._on_status(self)

    def _note_use(self) -> None:
        self.last_used = time.monotonic()
        self._restart_timer()

    def _restart_timer(self) -> None:
        if self._sleep_timer:
            self._sleep_timer.cancel()
        seconds = self.listing.settings.router.sleep_seconds
        if seconds is not None and self.status is Status.LOADED and not self._n_working:
            self._sleep_timer = asyncio.get_running_loop().call_later(seconds, self._sleep)
