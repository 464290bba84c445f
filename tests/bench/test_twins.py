"""Twins, in their tiny size."""

import pytest
from support.servers import COMMAND

from benchmarks.bench.samples import take_sample
from benchmarks.bench.workload import Script, Workload
from benchmarks.models.catalog import RECIPES, is_twin_file, model_files, written
from paceline.core.errors import ModelError
from paceline.core.paths import cache_folder
from paceline.tools.sweep.server import start_server


@pytest.fixture(scope="module")
def twin():
    (path,) = model_files(["twin-tiny"])
    yield path
    path.unlink()


def test_a_named_model_is_written_once_into_the_cache(twin):
    written_at = twin.stat().st_mtime_ns
    assert model_files(["twin-tiny", str(twin)]) == [cache_folder() / "models" / "twin-tiny.gguf"] * 2
    assert (twin.stat().st_mtime_ns, twin.stat().st_size) == (written_at, 94_629_344)
    assert RECIPES["dense"].file_name == "dense-Q8_0.gguf"


def test_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ModelError, match="cannot write"):
        written("twin-tiny", tmp_path / "file")


def test_a_twin_is_known_under_any_name(twin, models, tmp_path):
    (tmp_path / "a.gguf").symlink_to(twin)
    assert (is_twin_file(tmp_path / "a.gguf"), is_twin_file(models["hybrid"])) == (True, False)


def test_a_twin_gets_token_ids_keeps_their_background_cached_and_drafts(twin):
    workload = Workload(["Unused"], limit=2, n_tokens=40, depth=100, context_size=256, threads=1)
    command = [str(COMMAND), "-m", str(twin), *workload.flags, "--spec-draft-fixed", "--draft", "1"]
    with start_server("Paceline", command) as server:
        script = Script.of(workload, twin, server)
        take_sample(server, script.warm_up(1))
        bodies = [script.turn(1, turn)[0].body for turn in range(4)]
        timings = [server.ask("/completion", body)["timings"] for body in bodies]
    prompts = [body["prompt"] for body in bodies]
    assert all(body["ignore_eos"] for body in bodies)
    assert all(len(ids) == 116 and min(ids) >= 300 and max(ids) < 80_000 for ids in prompts)
    assert len({tuple(ids[:100]) for ids in prompts}) == 1
    assert len({tuple(ids[100:]) for ids in prompts}) == 4
    assert all(90 <= one["cache_n"] <= 100 for one in timings)
    assert (
        0.4 < sum(one["draft_n_accepted"] for one in timings) / sum(one["draft_n"] for one in timings) < 0.9
    )
