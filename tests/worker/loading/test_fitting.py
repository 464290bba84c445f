"""What a model takes, and what gives way when that is too much."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from support.engines import running, settings_of

from paceline.core.errors import ModelError
from paceline.core.settings import Layout, Settings
from paceline.models.locate import locate
from paceline.worker.loading.dry_run import DryRun
from paceline.worker.loading.fitting import Fitter, Layers, Room

WHOLE = 32768


@pytest.mark.parametrize(
    ("settings", "free", "expected"),
    [
        (Settings(), 10**7, (4, 4 * WHOLE)),
        (Settings(), 300_000, (2, 2 * WHOLE)),
        (Settings(), 50_000, (1, WHOLE)),
        (Settings(), 12_000, (1, 9472)),
        (Settings(), 4096, (1, 4096)),
        (settings_of(fit=False), 1, (1, WHOLE)),
        (settings_of(context_size=WHOLE), WHOLE, (1, WHOLE)),
        (settings_of(slots=4), 24_000, (4, 18432)),
    ],
)
def test_only_what_was_left_open_shrinks_to_fit(settings, free, expected):
    def measure(layout):
        return {"CPU": {"weights": 10**9, "cache": layout.n_cells, "snapshots": 0}}

    asked = Layout(settings.placement, n_slots=4, n_cells=4 * WHOLE, unified=False, max_draft_length=3)
    layout = Fitter(settings, measure, Room({"CPU": free}, maps_weights=True), Layers(8, False)).fit(asked)
    assert (layout.n_slots, layout.n_cells, layout.max_draft_length) == (*expected, 3)


@pytest.mark.parametrize("name", ["single", "chained", "shared", "hybrid", "sidecar"])
def test_a_dry_run_foretells_what_the_load_takes(models, name):
    with running(models[name], slots=2, draft_vocabulary=200) as engine, ExitStack() as resources:
        dry_run = DryRun(locate(engine.settings.source, engine.settings.drafting), engine.settings, resources)
        foretold, taken = dry_run.footprint(engine.loaded.target.shape)["CPU"], engine.info.memory["CPU"]
    assert foretold == pytest.approx(taken, rel=0.02)
    assert (taken["drafter"] > 0, taken["snapshots"] > 0) == (True, name == "hybrid")


def test_the_drafter_and_the_snapshots_count_against_free_memory(models, monkeypatch):
    settings = {"slots": 2, "draft_max": 12, "load_mode": "none", "kernels": "ggml"}
    with running(models["hybrid"], **settings) as engine:
        sizes = engine.info.memory["CPU"]
    free = SimpleNamespace(available=sum(sizes.values()) - min(sizes["drafter"], sizes["snapshots"]) // 2)
    monkeypatch.setattr("psutil.virtual_memory", lambda: free)
    refused = pytest.raises(
        ModelError, match=r"CPU has \d+ MiB free, .* need \d+ MiB \(weights .*snapshots .*Lower -c"
    )
    with refused, running(models["hybrid"], **settings):
        pass
    with running(models["hybrid"], **settings, drafters=()) as engine:
        assert engine.info.memory["CPU"]["drafter"] == engine.info.memory["CPU"]["snapshots"] == 0
