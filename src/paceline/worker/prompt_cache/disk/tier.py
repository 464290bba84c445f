"""One model's conversations on disk. Files are read and written on threads of its own."""

import logging
import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter, thread_time
from typing import NamedTuple, Protocol

from paceline.core.cache_folder.conversations import Limits, Name, conversations_folder, make_room, names_in
from paceline.core.cache_folder.derived import key_of
from paceline.core.paths import cache_folder, locked
from paceline.core.settings import PromptCache
from paceline.worker.prompt_cache.disk import writing
from paceline.worker.prompt_cache.disk.chain import BLOCK, Chain, keys_of
from paceline.worker.prompt_cache.disk.drafters import DrafterParts
from paceline.worker.prompt_cache.disk.reading import Reader
from paceline.worker.prompt_cache.disk.writing import Batch
from paceline.worker.prompt_cache.prefix import Prefix, SlotDump

log = logging.getLogger(__name__)

_FORMAT = 1
_TIDYING_EVERY_SECONDS = 3600


class Identity(Protocol):
    def of_state(self, *, has_media: bool) -> str: ...


@dataclass
class OnDisk:
    """What a request has found of its text."""

    names: set[Name]  # its owner's files, and those that have since been handed over for it
    length: int  # of the start that could be restored
    n_bytes: int  # likewise
    n_copied: int = 0  # how many of its tokens have nothing more to be written
    is_later: bool = False  # whether it is read ahead beside a turn that will go on first


class Restored(NamedTuple):
    dump: SlotDump | None
    names: set[Name]  # of the owner's files, without any that proved damaged
    seconds: float


class DiskTier:
    """`model_key` names the model for `paceline cache`. Only `look_up` may be called from any thread."""

    def __init__(
        self, settings: PromptCache, identity: Identity, model_key: str, drafters: DrafterParts, forgets: bool
    ) -> None:
        self.is_on, self.drafters = settings.disk_mib != 0, drafters
        self.busy_s = 0.0  # the processor time that writing has taken
        self._identity, self._model_key, self._forgets = identity, model_key, forgets
        self._state_identity, self._root = (
            identity.of_state(has_media=False),
            conversations_folder(cache_folder()),
        )
        n_bytes = math.inf if settings.disk_mib < 0 else settings.disk_mib * 2**20
        self._limits = Limits(n_bytes, settings.disk_days * 24 * 3600)
        self._readers, self._writer = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._unwritten: dict[Future[None], int] = {}  # with their bytes
        self._last_complaint, self._is_closed = "", threading.Event()
        if self.is_on:
            threading.Thread(target=self._tidy, daemon=True).start()

    @property
    def n_unwritten_bytes(self) -> int:
        return sum(n_bytes for future, n_bytes in list(self._unwritten.items()) if not future.done())

    def chains(self, text: Prefix) -> list[Chain]:
        """Returns the target's, and then each draft model's."""
        chain = self._chain(text)
        return [chain, *map(chain.of_drafter, self.drafters.draft_models)]

    def look_up(self, text: Prefix, limit: int) -> OnDisk | None:
        """Returns None if the text is not to be kept. Up to `limit` of its tokens are of use."""
        if not (self.is_on and text.n_prompt):
            return None
        reader = self._reader(text)
        start = reader.find(limit)
        return OnDisk(reader.names, start.length, reader.n_bytes(start))

    def read(self, text: Prefix, limit: int) -> Future[Restored]:
        def read() -> Restored:
            started, reader, dump = perf_counter(), self._reader(text), None
            with suppress(MemoryError):
                dump = reader.read(limit, self.drafters)
            return Restored(dump, reader.names, perf_counter() - started)

        return self._readers.submit(read)

    def write(self, text: Prefix, batch: Batch) -> None:
        """If a file of the model has changed, nobody knows what made the state, and nothing is written."""
        if batch.contents and self._identity.of_state(has_media=False) == self._state_identity:
            self._submit(partial(writing.write, self._folder(text), batch, self._limits), batch.n_bytes)

    def forget(self, text: Prefix) -> None:
        if self.is_on and len(text.tokens) >= BLOCK:
            self._submit(partial(writing.forget, self._folder(text), self.chains(text)), 0)

    def wait(self, seconds: float) -> None:
        """Returns once all is written, or after this long."""
        wait(list(self._unwritten), max(seconds, 0))

    def close(self) -> None:
        self._is_closed.set()
        for threads in (self._readers, self._writer):
            threads.shutdown(cancel_futures=True)

    def _scope(self, text: Prefix) -> str:
        return ascii((_FORMAT, os.geteuid(), self._state_identity, *text.scope))

    def _folder(self, text: Prefix) -> Path:
        return self._root / f"{self._model_key}-{key_of(self._scope(text).encode())}"

    def _chain(self, text: Prefix) -> Chain:
        projector = self._identity.of_state(has_media=True) if text.attachments else ""
        return Chain(self._scope(text), keys_of(text, projector))

    def _reader(self, text: Prefix) -> Reader:
        folder = self._folder(text)
        return Reader(folder, names_in(folder), text, self._chain(text), self._forgets)

    def _submit(self, task: Callable[[], None], n_bytes: int) -> None:
        self._unwritten = {future: size for future, size in self._unwritten.items() if not future.done()}
        future = self._writer.submit(self._run, task)
        future.add_done_callback(lambda _: future.cancelled() or future.result())  # It logs any other error.
        self._unwritten[future] = n_bytes

    def _run(self, task: Callable[[], None]) -> None:
        started = thread_time()
        try:
            task()
        except (OSError, MemoryError) as error:
            complaint = getattr(error, "strerror", None) or "memory is short"
            if complaint != self._last_complaint:
                log.warning("Not all conversations can be kept in %s: %s", self._root, complaint)
            self._last_complaint = complaint
        self.busy_s += thread_time() - started

    def _tidy(self) -> None:
        """Conversations expire even while nothing is written."""
        while not self._is_closed.is_set():
            with suppress(OSError), locked(self._root, waits=True):
                make_room(self._root, self._limits)
            self._is_closed.wait(_TIDYING_EVERY_SECONDS)
