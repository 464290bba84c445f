"""The cost table, kept in the cache folder from one start to the next."""

import hashlib
import json
import logging
import time

import numpy as np

from paceline.core.paths import cache_folder, replacing
from paceline.core.versions import BINDINGS_VERSION, VERSION
from paceline.planning.costs import CostTable, Curve, Load

log = logging.getLogger(__name__)

FORMAT = 1
_SAVE_EVERY_SECONDS = 60


class CostFile:
    """`circumstances` is all that the costs depend on. A file can be lost at the price of a calibration."""

    def __init__(self, circumstances: object, max_length: int) -> None:
        key = repr((circumstances, VERSION, BINDINGS_VERSION)).encode(errors="backslashreplace")
        self.key = hashlib.sha256(key).hexdigest()[:16]
        self.path = cache_folder() / "costs" / f"{self.key}.json"
        self._max_length, self._due = max_length, 0.0

    def read(self) -> CostTable | None:
        """None if there is no such file, or it is damaged or of another format."""
        try:
            stored = json.loads(self.path.read_bytes())
            if stored["format"] != FORMAT or not stored["curves"]:
                return None
            curves = {self._load(curve["load"]): self._curve(curve) for curve in stored["curves"]}
            return CostTable(curves)
        except (OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
            log.debug("No costs from %s: %s", self.path, error)
            return None

    def keep_current(self, costs: CostTable) -> None:
        """Writes at most once a minute, and not at all where it cannot."""
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _SAVE_EVERY_SECONDS
        curves = [
            {
                "load": load,
                "verify_ms": np.exp(curve.log_ms).tolist(),
                "step_ms": curve.step_ms,
                "switch_factor": curve.switch_factor,
            }
            for load, curve in costs.curves.items()
        ]
        try:
            with replacing(self.path) as unfinished:
                unfinished.write_text(json.dumps({"format": FORMAT, "curves": curves}))
        except OSError as error:
            log.debug("Costs are not kept: %s", error)

    def _load(self, stored: list[int]) -> Load:
        if not 1 <= (load := Load(*map(int, stored))).n_passes <= load.n_slots:
            raise ValueError(f"{load} is no load")
        return load

    def _curve(self, stored: dict[str, object]) -> Curve:
        verify_ms = _times(stored["verify_ms"]).reshape(self._max_length + 1)
        return Curve(verify_ms, *(_times(stored[name]).item() for name in ("step_ms", "switch_factor")))


def _times(stored: object) -> np.ndarray:
    if not (((times := np.array(stored, np.float64)) >= 1e-6) & (times < 1e9)).all():
        raise ValueError("a time is out of range")
    return times
