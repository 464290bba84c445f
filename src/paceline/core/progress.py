"""Telling the user how far a long load or download has got."""

import logging
import time

from paceline.core.clock import Clock

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 3


class LoadProgress:
    def __init__(self, name: str, clock: Clock = time.monotonic, verb: str = "Loaded") -> None:
        self._name, self._clock, self._verb = name, clock, verb
        self._started = self._last_told = clock()

    def __call__(self, share_loaded: float) -> None:
        now = self._clock()
        if now - self._last_told >= _SECONDS_BETWEEN_LINES and 0 < share_loaded < 1:
            self._last_told = now
            seconds_left = (now - self._started) * (1 - share_loaded) / share_loaded
            log.info(
                "%s %d%% of %s; about %.0f s to go", self._verb, 100 * share_loaded, self._name, seconds_left
            )
