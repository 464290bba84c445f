"""What is kept in the cache folder, what goes by itself, and `paceline cache`."""

import os
import shutil
import time

import pytest
from support import tiny
from support.engines import running
from support.servers import eventually

from benchmarks.models.catalog import RECIPES
from paceline.cache_folder.contents import UNUSED_DAYS, entries
from paceline.commands import run
from paceline.core.paths import locked
from paceline.models.locate import DEMO_NAME

KEY = "0123456789abcdef"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def load(model):
    with running(model) as engine:
        planner = engine.loaded.speculator.planner
        engine.loaded.cost_file.write(planner.costs, planner.acceptance)
        return engine.loaded.cost_file.path


def fill(cache, *names):
    for name in names:
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).write_bytes(bytes(2000))


def files_in(cache):
    return {str(path.relative_to(cache)) for path in cache.rglob("*") if path.is_file()}


def test_copies_share_what_is_derived_and_it_goes_with_the_last_of_them(cache, models, tmp_path):
    first, second = (shutil.copy(models["headless"], tmp_path / name) for name in ("a.gguf", "b.gguf"))
    costs = load(first)
    assert load(second) == costs
    assert len(list(cache.glob("derived/*/phrases-*"))) == 1
    first.unlink()
    assert [entry.kind for entry in entries(cache)] == ["derived"]
    second.unlink()
    other = load(models["single"])
    eventually(lambda: list(cache.glob("derived/*")) == [other.parent])


def test_another_model_at_the_same_path_makes_an_orphan(cache, tmp_path):
    before = load(tiny.dense(tmp_path / "model.gguf"))
    after = load(tiny.hybrid(tmp_path / "model.gguf"))
    eventually(lambda: not before.parent.exists())
    assert after.exists()


def test_an_upgrade_makes_an_orphan(cache, models, monkeypatch):
    before = load(models["single"])
    monkeypatch.setattr("paceline.cache_folder.derived.VERSION", "99")
    assert load(models["single"]).exists()
    eventually(lambda: not before.parent.exists())


def test_what_has_long_been_unused_is_an_orphan_until_it_is_loaded(cache, models):
    folder, then = load(models["single"]).parent, time.time() - (UNUSED_DAYS + 1) * 24 * 3600
    os.utime(folder, (then, then))
    assert [entry.kind for entry in entries(cache)] == ["orphans"]
    load(models["single"])
    assert [entry.kind for entry in entries(cache)] == ["derived"]


def test_the_command_lists_sizes_and_prunes_only_what_paceline_made(cache, capsys):
    theirs = {"notes.txt", "models/Qwen-Q8_0.gguf", "heads/mine.gguf", "training/mine/data"}
    ours = {DEMO_NAME, f"training/{KEY}/corpus", *(f"models/{one.file_name}" for one in RECIPES.values())}
    ours.add("models/.paceline-unfinished-x1/twin-27b.gguf")
    fill(cache, *theirs, *ours, f"heads/\x1b[31m-{KEY}.gguf", f"costs/{KEY}.json")
    assert run(["cache"]) == 0
    listing = capsys.readouterr().out
    assert f"2.0 kB  demo        {DEMO_NAME}" in listing
    assert (f"{2 * (len(ours) + 2)}.0 kB  in all" in listing, "\x1b" in listing) == (True, False)
    assert run(["cache", "prune"]) == 0
    assert "4.0 kB  removed" in capsys.readouterr().out
    assert files_in(cache) == theirs | ours

    with locked(cache / "training" / KEY):
        assert run(["cache", "prune", "all"]) == 1
    assert "it is in use" in capsys.readouterr().err
    assert files_in(cache) == theirs | {f"training/{KEY}/corpus"}
    assert run(["cache", "prune", "training"]) == 0
    assert files_in(cache) == theirs


def test_a_missing_folder_is_empty_and_an_unknown_kind_is_named(cache, capsys):
    assert run(["cache"]) == 0
    assert "0 bytes  in all" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        run(["cache", "prune", "heads"])
    assert "no kind 'heads'" in capsys.readouterr().err
