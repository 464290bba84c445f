"""Drafters that read the target's layers guess on a device as they do on the host."""

import logging

import pytest
from support import counting
from support.engines import assert_mixed_drafting, ids, prompt, request, running


@pytest.mark.parametrize("target", [counting.dense, counting.hybrid])
@pytest.mark.parametrize("kind", counting.DRAFTERS)
def test_acceptance_is_that_of_the_host(tmp_path, kind, target, caplog):
    caplog.set_level(logging.INFO)
    model, drafter = target(tmp_path / "tiny.gguf"), counting.DRAFTERS[kind](tmp_path / "drafter.gguf")
    asked, counts = [request(prompt(n, n), 40) for n in (90, 7, 40, 91)], []
    for devices in ({"devices": ()}, {}):
        with running(
            model, head=drafter, draft_fixed=True, slots=3, micro_batch_size=32, **devices
        ) as engine:
            answers = engine.answer_all(asked, stagger=2)
        counts.append(sum(answer.outcome.usage.n_accepted for answer in answers))
    assert f"hidden rows {'no' if kind == 'eagle3' else 'yes'}" in caplog.text
    assert counts[1] == pytest.approx(counts[0], abs=4)
    assert counts[1] > 40


@pytest.mark.parametrize("kind", counting.DRAFTERS)
@pytest.mark.parametrize("is_named", [False, True])
def test_a_standby_keeps_rows_that_the_device_overwrites(tmp_path, kind, is_named):
    model, asked = counting.dense(tmp_path / "tiny.gguf"), request(prompt(0, 30), 60)
    drafter = counting.DRAFTERS[kind](tmp_path / f"{kind}-tiny.gguf")
    with running(model, head=drafter if is_named else None, drafters=("head", "eagle3", "dflash")) as engine:
        assert_mixed_drafting(first := engine.answer(asked))
        engine.loaded.speculator.drafter.exchange()
        second = engine.answer(request((*asked.prompt, *ids(first)), 60))
    assert second.outcome.usage.n_cached > 80
    assert second.outcome.usage.n_accepted > 15
