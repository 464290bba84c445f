"""What happens where the flat kernels have nothing to offer."""

import pytest
from support.engines import assert_mixed_drafting, prompt, request, running

from paceline.core.errors import UsageError
from paceline.native import kernels


def test_a_cpu_with_no_instruction_set_drafts_on_ggmls_kernels(models, monkeypatch, caplog):
    monkeypatch.setattr(kernels.flat_kernels(), "instruction_sets", [])
    with running(models["quantised"]) as engine:
        assert_mixed_drafting(engine.answer(request(prompt(0, 20))))
        assert engine.info.kernels == "ggml"
    assert caplog.text.count("no flat kernels for this CPU") == 1


def test_kernels_that_fail_their_self_test_are_not_used(monkeypatch, caplog):
    monkeypatch.setattr(kernels, "kernels_work", lambda buffers: False)
    assert kernels.flat_kernels().choose("auto") == "ggml"
    assert "so ggml's are used" in caplog.text


def test_an_unknown_instruction_set_is_refused_with_the_choices():
    with pytest.raises(UsageError, match=r"choose from auto, .*ggml"):
        kernels.flat_kernels().choose("mmx")
