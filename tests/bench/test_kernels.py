"""The kernel benchmark's method. No test here asserts a speed."""

import sys
from pathlib import Path

import gguf
import pytest
from support import tiny

import paceline
from benchmarks.kernels import rounds
from benchmarks.kernels.accuracy import divergences
from benchmarks.kernels.bandwidth import weight_bytes_per_token
from benchmarks.kernels.llama_bench import passes_ms
from benchmarks.kernels.table import Plan, Timings, measure, rows
from paceline.core.errors import PacelineError
from paceline.core.settings import Compute, Settings, Source
from paceline.models.files import open_model
from paceline.native.kernels import flat_kernels

LLAMA_BENCH = """
import json, sys
widths = sys.argv[sys.argv.index("-p") + 1].split(",")
print(json.dumps([{"n_prompt": int(n), "samples_ns": [int(n) * 10**6]} for n in widths]))
"""


needs_kernels = pytest.mark.skipif(not flat_kernels().instruction_sets, reason="this CPU has no flat kernels")


@needs_kernels
def test_on_real_weights_the_kernels_are_as_close_to_float32_as_ggmls(demo):
    text = (Path(paceline.__file__).parent / "models" / "demo_head" / "LICENSE").read_text()
    ours, theirs = divergences(demo, Settings(compute=Compute(threads=2)), [" ".join(text.split())])
    assert 0 < ours < 1.1 * theirs < 0.01


@needs_kernels
@pytest.mark.parametrize("name", ["quantised", "hybrid"])
def test_everyone_is_timed_at_every_width_and_depth(models, name):
    plan = Plan(
        Settings(compute=Compute(threads=2)),
        ["Some text"],
        [1, 4, 100],
        [16, 600],
        2,
        [sys.executable, "-c", LLAMA_BENCH],
    )
    shallow, deep = measure(models[name], plan)
    assert list(deep.pass_ms) == [flat_kernels().instruction_sets[0], "ggml", "ggml, -fa off"]
    assert all([len(by_width[w]) for w in (1, 4, 100)] == [2, 2, 2] for by_width in deep.pass_ms.values())
    assert shallow.pass_ms["llama-bench"] == {1: [1, 1], 4: [4, 4], 100: [100, 100]}
    assert deep.bytes_per_token > shallow.bytes_per_token


def test_a_row_gives_the_best_variants_medians_and_the_share_of_bandwidth():
    variants = {"ggml": {1: [90, 100, 130], 8: [400]}, "ggml, -fa off": {1: [110], 8: [300]}}
    timings = Timings(16, 1e9, [19e9, 20e9, 30e9], variants)
    assert list(rows("m", timings)) == ["| m | 16 | ggml | 100.0 | 300.0 | 20% | 50% of 20.0 GB/s |"]


def test_only_weights_that_a_token_meets_are_counted(tmp_path):
    path = tiny.experts(tmp_path / "tiny.gguf")
    sizes = {tensor.name: tensor.n_bytes for tensor in gguf.GGUFReader(path).tensors}
    trunk = {name: size for name, size in sizes.items() if name.startswith(("blk.0", "blk.1", "output"))}
    expected = sum(size / 2 if "exps" in name else size for name, size in trunk.items())
    assert weight_bytes_per_token(open_model(path)) == expected


def test_a_peer_that_fails_is_quoted(tmp_path):
    with pytest.raises(PacelineError, match=r"(?s)no timings.*no such model"):
        passes_ms([sys.executable, "-c", "exit('no such model')"], tmp_path, [1], 1)


def test_the_rest_of_a_round_is_timed_for_each_sampling_and_depth(models):
    lines = list(
        rounds.rows(Settings(Source(models["single"]), compute=Compute(threads=1)), ["Some text"], [16, 300])
    )
    cells = [line.split(" | ") for line in lines]
    assert [(row[1], row[2]) for row in cells] == [(d, s) for d in ("16", "300") for s in rounds.SAMPLINGS]
    assert all(float(row[3]) > 0 and 1 < float(row[6]) <= 4 for row in cells)
