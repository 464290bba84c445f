"""The first measure of prices, on a machine whose passes take known times."""

import pytest
from support.engines import running

from paceline.native.context import Context
from paceline.worker.loading import load
from paceline.worker.loading.calibration import calibrate


def test_a_model_too_slow_to_time_at_each_width_does_not_take_long_drafts_for_free(
    models, monkeypatch, tmp_path
):
    seconds, launch, found = [0.0], Context.launch, []

    def timed_launch(self, batch, *rest, **named):
        seconds[0] += max(1, sum(len(entry.tokens) for entry in batch) / 2)  # Only the second row is free.
        return launch(self, batch, *rest, **named)

    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path))
    monkeypatch.setattr(Context, "launch", timed_launch)
    monkeypatch.setattr(load, "calibrate", lambda *given: found.append(calibrate(*given)) or found[0])
    with running(models["single"], row_ms=None, clock=lambda: seconds[0]):
        [prices] = found
    assert prices.verify[:4] == pytest.approx([1, 1, 1.5, 2])
