"""Saving, restoring and erasing slots. Files are read and written on other threads, while rounds go on."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from safetensors import SafetensorError

from paceline.core.errors import (
    ComputeError,
    ForbiddenError,
    NotSupportedError,
    PacelineError,
    RequestError,
    UnavailableError,
)
from paceline.core.events import Event, Failed, Finished, Report, SlotManaged, StopReason
from paceline.core.media import Medium
from paceline.core.owners import Owner
from paceline.core.paths import remove_abandoned
from paceline.core.requests import Generate, ManageSlot, Sampling
from paceline.core.settings import Adapter
from paceline.worker.engine.job import Job
from paceline.worker.engine.slot import Phase, Slot
from paceline.worker.loading.load import LoadedModel
from paceline.worker.prompt_cache import slot_folder
from paceline.worker.prompt_cache.prefix import MARGIN, Prefix, SlotDump
from paceline.worker.prompt_cache.slot_file import SavedSlot

log = logging.getLogger(__name__)

Task = Callable[[], None]


@dataclass
class _Action:
    id: int
    slot: Slot
    key: str
    started: float = field(default_factory=time.perf_counter)
    n_bytes: int = 0


class SlotActions:
    """Carries out `ManageSlot` requests.

    `in_engine` runs a task on the engine's thread, and `in_background` on another. Any thread may `reply`.
    """

    def __init__(
        self,
        loaded: LoadedModel,
        folder: Path | None,
        adapters: tuple[Adapter, ...],
        in_engine: Callable[[Task], object],
        in_background: Callable[[Task], object],
        reply: Callable[[int, Event], object],
    ) -> None:
        self._loaded, self._folder = loaded, folder
        self._in_engine, self._in_background, self._reply = in_engine, in_background, reply
        self._adapters = adapters
        self._waiting: list[tuple[_Action, Task]] = []  # these wait for their slots to be idle
        self._rereadings: dict[int, _Action] = {}
        if folder:
            remove_abandoned(folder)

    def take(self, request_id: int, request: ManageSlot) -> None:
        """Starts an action. Any thread may call this."""
        action = _Action(request_id, self._loaded.engine.pool.slots[request.slot], request.key)
        if request.action == "erase":
            self._when_idle(action, partial(self._erase, action))
        elif request.action == "save":
            self._when_idle(action, partial(self._save, action, self._path(request.file_name)))
        else:
            self._in_background(partial(self._read, action, self._path(request.file_name)))

    def cancel(self, request_id: int) -> None:
        """Drops an action that is still waiting for its slot. Call it on the engine's thread."""
        for one in [one for one in self._waiting if one[0].id == request_id]:
            self._waiting.remove(one)
            self._cancelled(one[0])

    def conclude(self, report: Report) -> Report:
        """Runs the actions whose slots are now idle, and takes the events of rereadings out of the report.

        Call it after each round, and send the report that it returns.
        """
        if self._rereadings:
            report = replace(report, events=self._without_rereadings(report.events))
        self._run_ready()
        return report

    def _without_rereadings(self, reported: Sequence[tuple[int, Event]]) -> list[tuple[int, Event]]:
        events = []
        for request_id, event in reported:
            if request_id not in self._rereadings:
                events.append((request_id, event))
            elif isinstance(event, Finished) and event.reason is StopReason.CANCELLED:
                self._cancelled(self._rereadings.pop(request_id))
            elif isinstance(event, Finished):
                self._done(self._rereadings.pop(request_id), event.usage.n_prompt)
            elif isinstance(event, Failed):
                self._reply(self._rereadings.pop(request_id).id, event)
        return events

    def _when_idle(self, action: _Action, task: Task) -> None:
        def enlist() -> None:
            self._waiting.append((action, task))
            self._run_ready()

        self._in_engine(enlist)

    def _run_ready(self) -> None:
        while ready := next((one for one in self._waiting if self._is_free(one[0].slot)), None):
            self._waiting.remove(ready)
            action, task = ready
            with self._failing(action):
                task()

    def _is_free(self, slot: Slot) -> bool:
        """A rereading has its slot from when it is submitted, so that no later action overtakes it."""
        return slot.phase is Phase.IDLE and all(one.slot is not slot for one in self._rereadings.values())

    def _erase(self, action: _Action) -> None:
        self._done(action, self._loaded.engine.pool.erase(action.slot, action.key))

    def _save(self, action: _Action, path: Path) -> None:
        """An erasure lets only the next save replace a file's tokens with none."""
        slot = action.slot
        if slot.text.tokens and slot.text.owner.key != action.key:
            raise ForbiddenError(f"slot {slot.id} now holds the text of another API key")
        dump = slot.dump()
        is_meant = bool(dump.prefix.tokens) or slot.erased_by == action.key
        if not dump.prefix.tokens:
            dump = dump._replace(prefix=Prefix(owner=Owner(action.key)))
        slot.erased_by = None
        self._in_background(partial(self._write, action, path, dump, is_meant))

    def _write(self, action: _Action, path: Path, dump: SlotDump, is_meant: bool) -> None:
        with self._failing(action):
            identity = self._loaded.identity
            saved = SavedSlot(dump, identity.fingerprint, identity.family, self._identity_of(dump))
            slot_folder.save(path, saved, may_lose_tokens=is_meant)
            action.n_bytes = path.stat().st_size
            self._done(action, len(dump.prefix.tokens))

    def _read(self, action: _Action, path: Path) -> None:
        with self._failing(action):
            saved, identity = slot_folder.load(path, action.key), self._loaded.identity
            dump, action.n_bytes = saved.dump, path.stat().st_size
            if saved.family != identity.family and saved.fingerprint != identity.fingerprint:
                raise RequestError(f"{path.name} was saved from another model")
            if (n_tokens := len(dump.prefix.tokens)) >= (room := self._loaded.info.slot_context):
                raise RequestError(f"{path.name} has {n_tokens} tokens, and a slot's context holds {room}")
            if saved.identity == self._identity_of(dump) or not n_tokens:
                self._when_idle(action, partial(self._restore, action, dump))
            else:
                log.info("The slot was saved with other files or settings, so its tokens are run again.")
                self._reread(action, dump)

    def _identity_of(self, dump: SlotDump) -> str:
        return self._loaded.identity.of_state(has_media=bool(dump.prefix.attachments))

    def _restore(self, action: _Action, dump: SlotDump) -> None:
        pool = self._loaded.engine.pool
        if not pool.has_room_for(action.slot, dump.prefix):
            raise UnavailableError("running requests leave the shared cache no room for the saved slot")
        try:
            pool.restore(action.slot, dump)
        except ComputeError as error:
            log.warning("The slot could not be restored, so its tokens are run again: %s", error)
            self._in_background(partial(self._reread, action, dump))
        else:
            self._done(action, len(dump.prefix.tokens))

    def _reread(self, action: _Action, dump: SlotDump) -> None:
        """Its images may have to be decoded, so keep this off the engine's thread."""
        with self._failing(action):
            self._when_idle(action, partial(self._submit, action, self._job_for(action, dump)))

    def _job_for(self, action: _Action, dump: SlotDump) -> Job:
        """Returns one that runs the text again, from its tokens and its media."""
        prefix = dump.prefix
        prompt: list[int | Medium] = list(prefix.tokens)
        for start, stop, medium, _ in reversed(prefix.attachments):
            prompt[start:stop] = [medium]
        request = Generate(tuple(prompt), Sampling(), max_tokens=0, slot=action.slot.id, owner=prefix.owner)
        if len(prefix.adapter_scales) == len(self._adapters):
            request = replace(request, adapter_scales=prefix.adapter_scales)
        job = self._loaded.new_job(action.id, request)
        job.forks = [prefix.n_prompt - MARGIN, *(one.length for one in dump.checkpoints)]
        return job

    def _submit(self, action: _Action, job: Job) -> None:
        self._loaded.engine.submit(job)
        self._rereadings[action.id] = action

    def _done(self, action: _Action, n_tokens: int) -> None:
        self._reply(
            action.id, SlotManaged(n_tokens, action.n_bytes, 1000 * (time.perf_counter() - action.started))
        )

    def _cancelled(self, action: _Action) -> None:
        self._reply(action.id, Failed(UnavailableError("the action was cancelled")))

    def _path(self, name: str) -> Path:
        if not self._folder:
            raise NotSupportedError("slots are saved and restored only with --slot-save-path")
        return slot_folder.path_in(self._folder, name)

    @contextmanager
    def _failing(self, action: _Action) -> Iterator[None]:
        try:
            yield
        except PacelineError as error:
            self._reply(action.id, Failed(error))
        except (OSError, SafetensorError, MemoryError) as error:
            self._reply(action.id, Failed(ComputeError(f"the slot's file could not be used: {error!r}")))
