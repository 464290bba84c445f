"""The servers that are loaded during a race. Loading a large model takes longer than a turn does."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from benchmarks.bench.settings import Setting
from paceline.core.paths import cache_folder
from paceline.tools.sweep.server import Server


class LoadedServers:
    """Keeps the `n_at_once` that were used last. `flags` are for all of them."""

    def __init__(self, model: Path, flags: Sequence[str], n_at_once: int) -> None:
        self.model, self._flags, self._n_at_once = model, flags, n_at_once
        self._loaded: dict[str, tuple[Server, ExitStack]] = {}  # the least recently used first

    def get(self, setting: Setting) -> Server:
        if setting.name in self._loaded:
            server, stack = self._loaded.pop(setting.name)
        else:
            self._keep_only(self._n_at_once - 1)
            stack = ExitStack()
            server = stack.enter_context(setting.start(["-m", str(self.model), *self._flags], cache_folder()))
            stack.callback(server.shut_down)
        self._loaded[setting.name] = server, stack
        return server

    def close(self) -> None:
        self._keep_only(0)

    def _keep_only(self, count: int) -> None:
        while len(self._loaded) > count:
            _, stack = self._loaded.pop(next(iter(self._loaded)))
            stack.close()
