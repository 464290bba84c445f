import logging
from types import SimpleNamespace

import pytest
from support.engines import assert_mixed_drafting, ids, prompt, request, running

from paceline.core.progress import LoadProgress
from paceline.core.settings import Loading, Placement
from paceline.models.files import open_model
from paceline.native.kernels import flat_kernels
from paceline.native.model import Model
from paceline.worker.loading.weights import load_mode


@pytest.mark.parametrize(
    ("asked", "n_times_free", "mode"), [("auto", 3, "none"), ("auto", 1.5, "dio"), ("mmap", 1.5, "mmap")]
)
def test_a_file_is_read_directly_if_it_cannot_stay_cached(models, monkeypatch, asked, n_times_free, mode):
    flat_kernels().choose("auto")
    free = SimpleNamespace(available=n_times_free * models["quantised"].stat().st_size)
    monkeypatch.setattr("psutil.virtual_memory", lambda: free)
    assert load_mode(open_model(models["quantised"]), Loading(mode=asked), Placement(devices=())) == mode


def test_a_file_that_is_read_directly_gives_the_same_answer(models):
    answers = []
    for mode in ("none", "dio"):
        with running(models["quantised"], load_mode=mode) as engine:
            assert_mixed_drafting(ticket := engine.answer(request(prompt(0, 30))))
            answers.append(ids(ticket))
    assert answers[0] == answers[1]


def test_a_load_reports_each_tensor(models):
    shares = []
    Model(models["single"], Loading(), Placement(), with_head=True, on_progress=shares.append).close()
    assert shares == sorted(shares) and len(set(shares)) > 10 and shares[-1] == 1


def test_progress_is_logged_every_few_seconds_with_the_time_left(caplog):
    caplog.set_level(logging.INFO)
    progress = LoadProgress("big.gguf", iter(range(11)).__next__)
    for tenths in range(1, 11):
        progress(tenths / 10)
    assert caplog.messages == [f"Loaded {n}0% of big.gguf; about {10 - n} s to go" for n in (3, 6, 9)]
