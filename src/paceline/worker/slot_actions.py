"""Saving, restoring and erasing slots. Files are read and written on other threads, while rounds go on."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from safetensors import SafetensorError, safe_open

from paceline.core.errors import (
    ComputeError,
    NotSupportedError,
    PacelineError,
    RequestError,
    UnavailableError,
)
from paceline.core.events import Event, Failed, Finished, Report, SlotManaged
from paceline.core.media import Medium
from paceline.core.paths import remove_abandoned
from paceline.core.requests import Generate, ManageSlot, Sampling
from paceline.core.settings import Adapter
from paceline.engine.job import Job
from paceline.engine.slot import Phase, Slot
from paceline.loading.load import Loaded
from paceline.prompt_cache import slot_file
from paceline.prompt_cache.prefix import MARGIN, Prefix, Snapshot
from paceline.prompt_cache.slot_file import SavedSlot

log = logging.getLogger(__name__)

Task = Callable[[], None]
_LONGEST_NAME = 255  # bytes


@dataclass
class _Action:
    id: int
    slot: Slot
    started: float = field(default_factory=time.perf_counter)
    n_bytes: int = 0


class SlotActions:
    """Carries out `ManageSlot` requests.

    `in_engine` runs a task on the engine's thread, and `in_background` on another. Any thread may `reply`.
    """

    def __init__(
        self,
        loaded: Loaded,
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
        self._replays: dict[int, _Action] = {}
        self._erased: set[int] = set()  # slots that were emptied on purpose
        if folder:
            remove_abandoned(folder)

    def take(self, request_id: int, request: ManageSlot) -> None:
        """Starts an action. Any thread may call this."""
        action = _Action(request_id, self._loaded.engine.pool.slots[request.slot])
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
            self._reply(request_id, Failed(UnavailableError("the action was cancelled")))

    def conclude(self, report: Report) -> Report:
        """Runs the actions whose slots are now idle, and takes the events of replays out of the report.

        Call it after each round, and send the report that it returns.
        """
        self._run_ready()
        if not self._replays:
            return report
        events = []
        for request_id, event in report.events:
            if request_id not in self._replays:
                events.append((request_id, event))
            elif isinstance(event, Finished):
                self._done(self._replays.pop(request_id), event.usage.n_prompt)
            elif isinstance(event, Failed):
                self._reply(self._replays.pop(request_id).id, event)
        return replace(report, events=events)

    def _when_idle(self, action: _Action, task: Task) -> None:
        def enlist() -> None:
            self._waiting.append((action, task))
            self._run_ready()

        self._in_engine(enlist)

    def _run_ready(self) -> None:
        for action, task in [one for one in self._waiting if one[0].slot.phase is Phase.IDLE]:
            self._waiting.remove((action, task))
            with self._failing(action):
                task()

    def _erase(self, action: _Action) -> None:
        n_tokens = len(action.slot.prefix.tokens)
        action.slot.cut(0)
        self._erased.add(action.slot.id)
        self._done(action, n_tokens)

    def _save(self, action: _Action, path: Path) -> None:
        self._in_background(partial(self._write, action, path, action.slot.snapshot()))

    def _write(self, action: _Action, path: Path, snapshot: Snapshot) -> None:
        with self._failing(action):
            if not (snapshot.prefix.tokens or action.slot.id in self._erased) and _holds_tokens(path):
                raise RequestError(
                    f"the slot is empty, perhaps after a sleep or a restart, so {path.name} was kept: "
                    "restore it, or erase the slot first to save it empty"
                )
            slot_file.write(
                path, SavedSlot(snapshot, self._loaded.info.fingerprint, self._circumstances(snapshot))
            )
            action.n_bytes = path.stat().st_size
            self._done(action, len(snapshot.prefix.tokens))

    def _read(self, action: _Action, path: Path) -> None:
        with self._failing(action):
            if not path.is_file():
                raise RequestError(f"there is no saved slot named {path.name}")
            saved, action.n_bytes = slot_file.read(path), path.stat().st_size
            if saved.model != self._loaded.info.fingerprint:
                raise RequestError(f"{path.name} was saved from another model")
            if (n_tokens := len(saved.snapshot.prefix.tokens)) >= (room := self._loaded.info.slot_context):
                raise RequestError(f"{path.name} has {n_tokens} tokens, and a slot's context holds {room}")
            if saved.circumstances == self._circumstances(saved.snapshot) or not n_tokens:
                self._when_idle(action, partial(self._restore, action, saved.snapshot))
            else:
                self._when_idle(
                    action, partial(self._replay, action, self._job_for(action, saved.snapshot.prefix))
                )

    def _circumstances(self, snapshot: Snapshot) -> str:
        """What the arrays of a slot depend on."""
        loaded = self._loaded
        projector = f" {loaded.media and loaded.media.identity}" if snapshot.prefix.attachments else ""
        return f"{loaded.cost_file.key} {self._adapters!a}{projector}"

    def _restore(self, action: _Action, snapshot: Snapshot) -> None:
        pool = self._loaded.engine.pool
        if not pool.has_room_for(action.slot, snapshot.prefix):
            raise UnavailableError("running requests leave the shared cache no room for the saved slot")
        pool.restore(action.slot, snapshot)
        self._done(action, len(snapshot.prefix.tokens))

    def _job_for(self, action: _Action, prefix: Prefix) -> Job:
        """Returns one that runs the prefix again, from its tokens and its media."""
        prompt: list[int | Medium] = list(prefix.tokens)
        for start, stop, medium, _ in reversed(prefix.attachments):
            prompt[start:stop] = [medium]
        request = Generate(tuple(prompt), Sampling(), max_tokens=0, slot=action.slot.id)
        if len(prefix.adapter_scales) == len(self._adapters):
            request = replace(request, adapter_scales=prefix.adapter_scales)
        job = self._loaded.new_job(action.id, request)
        job.forks = [prefix.n_prompt, *(one.length + MARGIN for one in prefix.checkpoints)]
        return job

    def _replay(self, action: _Action, job: Job) -> None:
        log.info(
            "The slot was saved under other settings or by another version, so its tokens are run again."
        )
        self._loaded.engine.submit(job)
        self._replays[action.id] = action

    def _done(self, action: _Action, n_tokens: int) -> None:
        self._reply(
            action.id, SlotManaged(n_tokens, action.n_bytes, 1000 * (time.perf_counter() - action.started))
        )

    def _path(self, name: str) -> Path:
        if not self._folder:
            raise NotSupportedError("slots are saved and restored only with --slot-save-path")
        is_plain = name.isprintable() and not set(name) & set("/\\:") and name.strip(". ")
        if not is_plain or len(name.encode()) > _LONGEST_NAME:
            raise RequestError(f"the file name {name!r} is not a plain name of up to {_LONGEST_NAME} bytes")
        return self._folder / name

    @contextmanager
    def _failing(self, action: _Action) -> Iterator[None]:
        try:
            yield
        except PacelineError as error:
            self._reply(action.id, Failed(error))
        except (OSError, SafetensorError, MemoryError) as error:
            self._reply(action.id, Failed(ComputeError(f"the slot's file could not be used: {error!r}")))


def _holds_tokens(path: Path) -> bool:
    with suppress(OSError, SafetensorError), safe_open(path, "numpy") as file:
        return bool(file.get_slice("tokens").get_shape()[0])
    return False
