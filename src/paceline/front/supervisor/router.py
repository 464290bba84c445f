"""Decides which models are loaded. A server with one model is a router that lists only that one."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Literal, NamedTuple, NoReturn

from paceline.core.errors import ModelError, RequestError, UnavailableError
from paceline.core.settings import Settings, Source
from paceline.front.supervisor.instance import Instance, Status
from paceline.front.supervisor.listing import Catalog, Listing
from paceline.front.supervisor.lull import Lull
from paceline.models.names import canonical_name

log = logging.getLogger(__name__)

STOPPING = "the server is stopping"


class Change(NamedTuple):
    """An instance's status, as it was when it changed."""

    instance: Instance
    status: Status
    failed: bool


Watcher = asyncio.Queue[Change | Literal["reloaded", "stopped"]]


class Router:
    def __init__(self, settings: Settings, catalog: Catalog | None) -> None:
        """Without a catalog, the one model is the one that `settings` names."""
        self.settings, self._catalog = settings, catalog
        self.instances: dict[str, Instance] = {}
        self._leaving: list[Instance] = []  # these are no longer listed, but their workers may hold memory
        self._queue: list[Instance] = []  # one entry for each request that waits for room
        self._victim: Instance | None = None  # It is to make room, so new requests for it go to the back.
        self._watchers: list[Watcher] = []
        self._changed, self._lull = asyncio.Event(), Lull()
        self.is_draining = self._is_stopping = False
        self._list(
            catalog() if catalog else [Listing(_name_of(settings.source), settings, loads_at_start=True)]
        )

    @property
    def only(self) -> Instance | None:
        """The model of a server that was started with one."""
        return None if self._catalog else next(iter(self.instances.values()))

    def find(self, name: str) -> Instance | None:
        """After the names as they are listed, it tries the forms of them that `-hf` takes."""
        instances, loose = self.instances.values(), _loose(name)
        named = (each for each in instances if name in each.listing.names)
        spelled = (each for each in reversed(instances) if name in each.listing.spellings)
        hub = [(each, repo) for each in instances if (repo := each.listing.settings.source.hf_repo)]
        cached = (
            each for each, _ in hub if loose in map(_loose, (each.listing.name, *each.listing.spellings))
        )
        preset = (each for each, repo in hub if loose in (_loose(repo), _loose(repo).partition(":")[0]))
        return next(chain(named, spelled, cached, preset), None)

    def listed(self) -> list[Instance]:
        return [each for each in self.instances.values() if not each.listing.is_hidden]

    def why_not_found(self, name: str) -> str:
        names = ", ".join(each.listing.name for each in self.listed())
        return f"model '{name}' not found. " + (
            f"The models are: {names}" if names else "There are no models"
        )

    async def run(self) -> NoReturn:
        """Runs until it is cancelled, or until the only model cannot be loaded."""
        try:
            for instance in self.instances.values():
                if instance.listing.loads_at_start and not instance.listing.problem:
                    instance.start()
            only = self.only
            await self._until(lambda: bool(only and only.status is Status.UNLOADED))
            assert only and only.failure
            raise only.failure
        finally:
            self._is_stopping = True
            for instance in self.instances.values():
                instance.unload(STOPPING)
            for watcher in self._watchers:
                watcher.put_nowait("stopped")
            await self._until(lambda: not any(instance.has_worker for instance in self._all()))

    async def drain(self) -> None:
        """Takes no more work, and returns when what it has is done or the time for that is up."""
        self.is_draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(self.settings.router.drain_seconds):
                await self._until(lambda: not any(instance.is_working for instance in self._all()))

    def is_ready(self, instance: Instance) -> bool:
        """Whether a new request can do without `prepare`."""
        return instance.status is Status.LOADED and instance is not self._victim

    async def prepare(self, instance: Instance, *, loads: bool, wakes: bool) -> None:
        """Returns once the instance has its model's info or, with `wakes`, once it can work.

        The caller must hold the instance. Without `loads`, this neither starts a load nor waits for one.
        """
        if not (instance.has_model_info or loads):
            self._require_listed(instance)
            if instance.status is Status.LOADING:
                raise UnavailableError("Loading model")
            raise RequestError("model is not loaded")
        if instance.has_model_info and not wakes:
            return
        await self.load(instance, yields=loads)
        await self._until(lambda: instance.status not in (Status.LOADING, Status.WAKING))
        if instance.status is not Status.LOADED:
            self._require_listed(instance)
            if instance.failure:
                raise ModelError(f"{instance.listing.name} failed to load: {instance.failure}")
            raise UnavailableError("the model was unloaded")

    async def load(self, instance: Instance, *, yields: bool = False) -> None:
        """Returns when the load has begun. Loads begin in the order that they were asked for.

        With `yields`, a caller that holds a model which is about to make room waits until it can come back.
        """
        if instance.listing.problem:
            raise ModelError(f"{instance.listing.name} cannot be loaded: {instance.listing.problem}")
        self._queue.append(instance)
        try:
            if yields and instance is self._victim:
                with instance.yielding():
                    await self._until(lambda: instance is not self._victim)
            elif instance.status is Status.UNLOADED and self._is_full():
                await self._check_before_evicting(instance)
            await self._until(lambda: self._try_to_start(instance))
        finally:
            self._queue.remove(instance)
            if all(each.status is not Status.UNLOADED for each in self._queue):
                self._victim = None
            self._notify()

    async def unload(self, instance: Instance) -> None:
        """Unloads the model, and returns when its memory is free."""
        instance.unload("the model was unloaded")
        await self._until(lambda: not (instance.has_worker and instance.status is Status.UNLOADED))

    async def reload(self) -> None:
        """Unloads the models whose options have changed. If the catalog cannot be read, nothing changes."""
        assert self._catalog
        self._list(await asyncio.to_thread(self._catalog))
        for watcher in self._watchers:
            watcher.put_nowait("reloaded")

    @contextmanager
    def watching(self) -> Iterator[Watcher]:
        watcher = Watcher()
        self._watchers.append(watcher)
        try:
            yield watcher
        finally:
            self._watchers.remove(watcher)

    def _try_to_start(self, instance: Instance) -> bool:
        self._require_listed(instance)
        if instance.status not in (Status.UNLOADED, Status.SLEEPING):
            return True
        if instance.has_worker or (instance.status is Status.UNLOADED and not self._make_room(instance)):
            return False
        instance.start()
        return True

    async def _check_before_evicting(self, instance: Instance) -> None:
        self._choose_victim()
        if instance.listing.settings.source.model or instance.listing.settings.source.hf_repo:
            await instance.check()
            if instance.failure:
                raise ModelError(f"{instance.listing.name} failed to load: {instance.failure}")

    def _make_room(self, instance: Instance) -> bool:
        """Returns whether there is room for the instance now. If not, it may have begun an eviction."""
        if instance is not next(each for each in self._queue if each.status is Status.UNLOADED):
            return False
        is_evicting = any(each.status is Status.UNLOADED for each in self._present())
        if self._is_full() and not is_evicting and (victim := self._choose_victim()) and victim.is_idle:
            log.info("Unloading %s to make room for %s", victim.listing.name, instance.listing.name)
            victim.unload("the model was unloaded")
        if not self._is_full():
            self._victim = None
        return not self._is_full()

    def _choose_victim(self) -> Instance | None:
        """It is the idle model that was used longest ago. Among busy ones, an earlier choice stands."""
        candidates = [each for each in self._present() if each.status is not Status.UNLOADED]
        victim = min(
            candidates,
            key=lambda each: (not each.is_idle, each is not self._victim, each.last_used),
            default=None,
        )
        if victim is not self._victim:
            self._victim = victim
            self._notify()
        return victim

    def _present(self) -> list[Instance]:
        return [each for each in self._all() if each.status is not Status.UNLOADED or each.has_worker]

    def _is_full(self) -> bool:
        return 0 < self.settings.router.max_models <= len(self._present())

    def _require_listed(self, instance: Instance) -> None:
        if self._is_stopping:
            raise UnavailableError(STOPPING)
        if self.instances.get(instance.listing.name) is not instance:
            raise UnavailableError("the model's options have changed; send the request again")

    def _list(self, listings: Sequence[Listing]) -> None:
        old, self.instances = self.instances, {}
        for listing in listings:
            is_same = listing.name in old and old[listing.name].listing == listing
            self.instances[listing.name] = (
                old.pop(listing.name)
                if is_same
                else Instance(listing, self._lull, self._announce, self._notify)
            )
            self.instances[listing.name].listing = listing  # What is not compared may have changed.
        for instance in old.values():
            instance.unload("the model was unloaded, because its options have changed")
        self._leaving = [instance for instance in (*self._leaving, *old.values()) if instance.has_worker]
        self._notify()

    def _all(self) -> list[Instance]:
        return [*self.instances.values(), *self._leaving]

    def _announce(self, instance: Instance) -> None:
        ends_server = self.only and instance.status is Status.UNLOADED  # the command then reports why
        if instance.failure and not ends_server:
            log.error("%s failed to load: %s", instance.listing.name, instance.failure)
        for watcher in self._watchers:
            watcher.put_nowait(Change(instance, instance.status, bool(instance.failure)))
        self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()


def _loose(name: str) -> str:
    return canonical_name(name).casefold()


def _name_of(source: Source) -> str:
    """Returns a provisional name. The worker gives the final one, once it has found the file."""
    return source.alias or source.hf_repo or (source.model.name if source.model else "The demo")
