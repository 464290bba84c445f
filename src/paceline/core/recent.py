"""A cache that is bounded in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Kept = TypeVar("Kept")


class Recent(Generic[Kept]):
    """Keeps the latest values that fit in so many bytes, and always the very last. It is thread-safe."""

    def __init__(self, most_bytes: int) -> None:
        self.n_bytes, self._most_bytes, self._lock = 0, most_bytes, threading.Lock()
        self._kept = OrderedDict[Hashable, tuple[Kept, int]]()  # with their sizes, least recently used first

    def get(self, key: Hashable) -> Kept | None:
        with self._lock:
            if key not in self._kept:
                return None
            self._kept.move_to_end(key)
            return self._kept[key][0]

    def put(self, key: Hashable, value: Kept, n_bytes: int) -> None:
        with self._lock:
            _, n_replaced = self._kept.pop(key, (None, 0))
            self.n_bytes += n_bytes - n_replaced
            while self._kept and self.n_bytes > self._most_bytes:
                _, (_, n_dropped) = self._kept.popitem(last=False)
                self.n_bytes -= n_dropped
            self._kept[key] = value, n_bytes
