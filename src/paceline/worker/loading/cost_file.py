"""What the planner has learnt, kept in the cache folder from one start to the next."""

import json
import logging
import math
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paceline.core.cache_folder.derived import key_of
from paceline.core.paths import replacing
from paceline.worker.planning.acceptance import Acceptance
from paceline.worker.planning.costs import CostTable, RoundLoad
from paceline.worker.planning.objective import Prices

log = logging.getLogger(__name__)

FORMAT = 2
_PRICES = ("verify", "propose")


class Learnt(NamedTuple):
    costs: CostTable
    acceptance: Acceptance


class CostFile:
    """`circumstances` is all that the costs depend on. A file can be lost at the price of a calibration."""

    def __init__(self, folder: Path, circumstances: object, max_length: int) -> None:
        self.key = key_of(ascii(circumstances).encode())
        self.path = folder / f"costs-{self.key}.json"
        self._max_length, self._written = max_length, -math.inf
        self.is_calibrated = False  # whether the costs began from a calibration that was not disturbed

    def read(self) -> Learnt | None:
        """Returns None if there is no such file, or it is damaged or of another format."""
        try:
            stored = json.loads(self.path.read_bytes())
            if stored["format"] != FORMAT or not stored["loads"]:
                return None
            known = {_load(one["load"]): self._prices(one) for one in stored["loads"]}
            counts = {name: _numbers(pair, 2) for name, pair in dict(stored["acceptance"]).items()}
            if any(n_hits > n_samples for n_hits, n_samples in counts.values()):
                raise ValueError("there are more hits than samples")
            learnt = Learnt(CostTable(known, *_numbers([stored["switch"]], 1)), Acceptance(counts))
            self.is_calibrated = stored["is_calibrated"] is True
            return learnt
        except (OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
            log.debug("No costs from %s: %s", self.path, error)
            return None

    def write(self, costs: CostTable, acceptance: Acceptance, min_interval_s: float = 0) -> None:
        """It does nothing if it wrote within the interval, or if the folder cannot be written."""
        if time.monotonic() < self._written + min_interval_s:
            return
        self._written = time.monotonic()
        stored = {
            "format": FORMAT,
            "is_calibrated": self.is_calibrated,
            "switch": costs.switch.value,
            "loads": [
                {"load": load, **dict(zip(_PRICES, one.prices(), strict=False))}
                for load, one in costs.loads.items()
            ],
            "acceptance": acceptance.counts(),
        }
        try:
            with replacing(self.path) as unfinished:
                unfinished.write_text(json.dumps(stored))
        except OSError as error:
            log.debug("Costs are not kept: %s", error)

    def _prices(self, stored: dict[str, object]) -> Prices:
        verify, propose = (_numbers(stored[name], self._max_length + 1) for name in _PRICES)
        if min(verify) < 1:
            raise ValueError("a pass is cheaper than a plain one")
        return Prices(verify, propose)


def _load(stored: list[int]) -> RoundLoad:
    if not 1 <= (load := RoundLoad(*map(int, stored))).n_passes <= load.n_slots:
        raise ValueError(f"{load} is no load")
    return load


def _numbers(stored: object, count: int) -> list[float]:
    if not (((numbers := np.array(stored, np.float64).reshape(count)) >= 0) & (numbers < 1e9)).all():
        raise ValueError("a number is out of range")
    return list(numbers.tolist())
