"""The server that a session runs on, and the ways to disturb it between two turns."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path

from paceline.core.errors import PacelineError, UsageError
from paceline.tools.sweep.client import Client
from paceline.tools.sweep.server import Server, private_cache

_POLL_S = 0.1


class Disturbance(StrEnum):
    RESTART = "restart"  # SIGTERM and a new start, which is how llama-swap swaps.
    CRASH = "crash"  # SIGKILL and a new start.
    SWAP = "swap"  # A router unloads the model.
    SLEEP = "sleep"  # The server is left idle until it sleeps.

    @property
    def needs_command(self) -> bool:
        return self in (Disturbance.RESTART, Disturbance.CRASH)


class Host:
    """`start` starts the server. Without it, the server is the one at the client's URL."""

    def __init__(self, client: Client, start: Callable[[], AbstractContextManager[Server]] | None) -> None:
        self.client, self._start = client, start
        self._running = ExitStack()
        self.server: Server | None = None

    def load(self) -> None:
        if self._start and not self.server:
            self.server = self._running.enter_context(self._start())
            self.client = replace(self.client, url=self.server.url)
        self.client.tokenize("Load")  # A router loads the model for this, and a sleeping server wakes.

    def disturb(self, how: Disturbance) -> float:
        """Returns the seconds that a client would wait until the model is loaded again."""
        if how is Disturbance.SLEEP:
            props = partial(self.client.get, "/props")
            self._wait_until(lambda: props().get("is_sleeping"), "sleep: give it --sleep-idle-seconds")
        started = time.perf_counter()
        if how is Disturbance.SWAP:
            self.client.post("/models/unload", {})
            self._wait_until(self._is_unloaded, "unload the model")
        if how is Disturbance.RESTART and self.server:
            self.server.shut_down()
        if how.needs_command:
            self.close()
        self.load()
        return time.perf_counter() - started

    def close(self) -> None:
        self._running.close()
        self.server = None

    def _is_unloaded(self) -> bool:
        models = self.client.get("/models").get("data", ())
        named = (one for one in models if self.client.model in (one.get("id"), *one.get("aliases", ())))
        return all(one.get("status", {}).get("value") == "unloaded" for one in named)

    def _wait_until(self, is_so: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + self.client.patience_s
        while not is_so():
            if time.monotonic() > deadline:
                raise UsageError(f"in {self.client.patience_s:g} s the server did not {what}")
            time.sleep(_POLL_S)


@contextmanager
def hosting(client: Client, start: Callable[[Path], AbstractContextManager[Server]] | None) -> Iterator[Host]:
    """Yields a host whose model is loaded. `start` is given a new cache folder, which outlasts restarts."""
    with private_cache() as cache, closing(Host(client, start and partial(start, cache))) as host:
        try:
            host.load()
        except PacelineError as error:
            raise PacelineError(f"the server cannot be used: {error}") from None
        yield host
