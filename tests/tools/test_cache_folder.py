"""What is kept in the cache folder, what goes by itself, and `paceline cache`."""

import os
import re
import shutil
import time

import pytest
from support import tiny
from support.engines import running
from support.servers import eventually

from benchmarks.models.catalog import RECIPES, Recipe, demo_file, model_files
from paceline.commands import run
from paceline.core.cache_folder.contents import KINDS, UNUSED_DAYS, entries
from paceline.core.cache_folder.receipts import keeping
from paceline.core.paths import locked
from paceline.core.versions import LLAMA_VERSION
from paceline.models.locate import DEMO_NAME
from paceline.tools.training.folder import WorkFolder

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
    monkeypatch.setattr("paceline.core.cache_folder.derived.VERSION", "99")
    assert load(models["single"]).exists()
    eventually(lambda: not before.parent.exists())


def test_what_has_long_been_unused_is_an_orphan_until_it_is_loaded(cache, models):
    folder, then = load(models["single"]).parent, time.time() - (UNUSED_DAYS + 1) * 24 * 3600
    os.utime(folder, (then, then))
    assert [entry.kind for entry in entries(cache)] == ["orphans"]
    load(models["single"])
    assert [entry.kind for entry in entries(cache)] == ["derived"]


LOOK_ALIKES = {
    "notes.txt",
    DEMO_NAME.replace("-1-", "-7-"),
    "peer/2024-review/report.docx",
    f"peer/{LLAMA_VERSION}-x86_64/source/main.c",
    f"heads/mine-{KEY}.gguf",
    f"costs/{KEY}.json",
    f"phrases/{KEY}.npz",
    f"derived/{KEY}/thesis.tex",
    f"derived/{KEY[::-1]}",
    f"training/{KEY}/checkpoint.bak",
    "training/mine/checkpoint.20240101",
    "models/twin-peaks.gguf",
    "models/small-Q8_0.gguf",
}


@pytest.fixture
def used(cache, models, monkeypatch):
    """A user's folder, in which Paceline has then written one of each kind."""
    fill(cache, *LOOK_ALIKES)
    monkeypatch.setattr("paceline.models.demo.assemble_demo", lambda path, offline: tiny.dense(path))
    monkeypatch.setitem(RECIPES, "dense", Recipe("\x1b[31m-Q8_0.gguf", tiny.dense))
    load(demo_file())
    model_files(["dense"])
    fill(cache, ".paceline-unfinished-x2/demo.gguf")
    WorkFolder(cache / "training" / KEY).add("checkpoint", lambda path: path.write_bytes(bytes(2000)))
    with keeping(cache / "peer" / "1-arm" / "source") as folder:
        fill(folder, "src/llama.cpp")
    return cache


def test_the_command_lists_each_kind_with_its_size(used, capsys):
    assert run(["cache"]) == 0
    listing = capsys.readouterr().out
    assert re.findall(r"  (\w+) +\S+: ", listing) == [*KINDS[1:4], "benchmarks", "benchmarks", "unfinished"]
    assert (f"2.0 kB  training       training/{KEY}" in listing, "\x1b" in listing) == (True, False)


def test_only_what_paceline_wrote_is_removed(used, capsys):
    (derived,) = (entry.path for entry in entries(used) if entry.kind == "derived")
    fill(used, beside := f"derived/{derived.name}/costs-of-the-trip.json")
    before = files_in(used)
    assert (run(["cache", "prune"]), files_in(used)) == (0, before)
    with locked(used / "training" / KEY):
        assert run(["cache", "prune", "all"]) == 1
    assert "it is in use" in capsys.readouterr().err
    assert [entry.kind for entry in entries(used)] == ["training"]
    assert run(["cache", "prune", "training"]) == 0
    assert files_in(used) == LOOK_ALIKES | {beside}


def test_a_file_that_has_replaced_one_of_pacelines_is_kept(used):
    fill(used, DEMO_NAME)
    assert (run(["cache", "prune", "all"]), (used / DEMO_NAME).exists()) == (0, True)


def test_a_file_that_appears_while_one_is_made_is_kept(cache):
    with keeping(cache / DEMO_NAME) as unfinished:
        unfinished.write_text("Ours")
        (cache / DEMO_NAME).write_text("Theirs")
    assert ((cache / DEMO_NAME).read_text(), list(entries(cache))) == ("Theirs", [])


def test_a_missing_folder_is_empty_and_an_unknown_kind_is_named(cache, capsys):
    assert run(["cache"]) == 0
    assert "0 bytes  in all" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        run(["cache", "prune", "heads"])
    assert "no kind 'heads'" in capsys.readouterr().err
