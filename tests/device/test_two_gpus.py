"""A model that is split over two devices."""

import pytest
from support import tiny
from support.engines import assert_mixed_drafting, ids, prompt, request, running

from paceline.core.events import Progress


@pytest.fixture
def two(all_gpus):
    if len(all_gpus) < 2:
        pytest.skip("needs two GPUs")
    return tuple(all_gpus[:2])


def test_a_prompt_alone_goes_in_chunks_of_several_passes(models, two):
    asked = request(prompt(0, 300))
    with running(models["hybrid"], devices=(), drafters=()) as plain:
        expected = plain.answer(asked)
    with running(
        models["hybrid"], devices=two, draft_fixed=True, batch_size=128, micro_batch_size=32
    ) as engine:
        answer = engine.submit(asked)
        reports = [engine.step() for _ in range(2)]
        engine.finish()
    events = [event for report in reports for _, event in report.events]
    assert [event.n_processed for event in events if isinstance(event, Progress)] == [0, 128, 256]
    assert ids(answer) == ids(expected)
    assert_mixed_drafting(answer)


def test_layers_move_to_the_gpu_with_room_before_anything_is_given_up(two, tmp_path, monkeypatch, caplog):
    model, settings = (
        tiny.hybrid(tmp_path / "tiny.gguf"),
        {"devices": two, "draft_max": 3, "fit_margins_mib": (0,)},
    )
    first, second = two
    with running(model, **settings, tensor_split=(1, 1)) as engine:
        needed = sum(engine.info.memory[second].values())
    assert needed > sum(engine.info.memory[first].values())  # It has the output and the head.
    monkeypatch.setattr(
        "paceline.worker.loading.layout.free_bytes", lambda _: dict.fromkeys(two, needed - 50_000)
    )
    with running(model, **settings) as engine:
        assert engine.answer(request(prompt(0, 20))).outcome.usage.n_accepted
    assert all(sum(engine.info.memory[gpu].values()) < needed for gpu in (first, second))
    assert "runs as with -ts" in caplog.text
