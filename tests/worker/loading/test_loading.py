"""Finding models and heads, and sizing the context."""

import logging
import shutil
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np
import pytest
from support import tiny
from support.engines import assert_mixed_drafting, distributions, ids, prompt, request, running

from paceline.core.errors import ModelError, PacelineError, UsageError
from paceline.core.settings import Adapter
from paceline.native.kernels import flat_kernels


def answer_of(path, **settings):
    with running(path, draft_fixed=True, **settings) as engine:
        return engine.answer(request(prompt(0, 20)))


def test_a_head_drafts_the_same_built_in_beside_or_named(models, tmp_path):
    built_in = answer_of(models["single"])
    assert_mixed_drafting(built_in)
    named = tiny.dense(tmp_path / "any-name.gguf", trunk=False)
    for other in (answer_of(models["sidecar"]), answer_of(models["headless"], head=named)):
        assert ids(other) == ids(built_in)
        assert other.outcome.usage.accepted_by_position == built_in.outcome.usage.accepted_by_position


def test_a_split_model_is_loaded_from_any_part(models, tmp_path):
    tiny.dense(tmp_path / "split.gguf", tensors_per_part=12)
    parts = sorted(tmp_path.glob("split-*.gguf"))
    assert len(parts) == 3
    for part in parts:
        assert_mixed_drafting(answer := answer_of(part))
        assert ids(answer) == ids(answer_of(models["single"]))
    parts[1].unlink()
    with pytest.raises(ModelError, match=f"cannot open .*{parts[1].name}"):
        answer_of(parts[0])


def test_a_model_without_a_head_says_so(models, caplog):
    caplog.set_level(logging.INFO)
    answer = answer_of(models["headless"], drafters=("head",))
    assert (len(answer.tokens), answer.outcome.usage.n_drafted) == (40, 0)
    assert "Decoding plainly: the model has no MTP head" in caplog.text
    answer_of(models["headless"])
    assert "Drafting without a drafter: the model has no MTP head" in caplog.text


def test_another_models_head_in_the_folder_is_passed_over(models, tmp_path, caplog):
    model = shutil.copy(models["headless"], tmp_path / "tiny.gguf")
    tiny.dense(tmp_path / "mtp-tiny.gguf", trunk=False, width=96)
    assert answer_of(model, drafters=("head",)).outcome.usage.n_drafted == 0
    assert "does not fit" in caplog.text
    tiny.dense(tmp_path / "mtp-other.gguf", trunk=False)
    assert_mixed_drafting(answer_of(model))


@pytest.mark.parametrize("cache", ["f16", "q8_0"])
@pytest.mark.parametrize("quant", ["Q8_0", "Q4_0"])
def test_every_choice_of_kernels_gives_ggmls_logprobs(tmp_path, quant, cache):
    model = tiny.hybrid(tmp_path / "tiny.gguf", quant=gguf.GGMLQuantizationType[quant])
    firsts = []
    for kernels in ["ggml", *flat_kernels().instruction_sets]:
        with running(model, kernels=kernels, key_type=cache, value_type=cache) as engine:
            assert engine.info.kernels == kernels
            assert_mixed_drafting(answer := engine.answer(request(prompt(0, 70), top_logprobs=0)))
        firsts.append(answer.tokens[0].logprob)
    assert {first.token for first in firsts} == {firsts[0].token}
    assert [first.value for first in firsts] == pytest.approx([firsts[0].value] * len(firsts), abs=0.1)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"slots": None, "context_size": None}, (4, tiny.CONTEXT, False)),
        ({"slots": None, "context_size": 512}, (4, 512, False)),
        ({"slots": 2, "context_size": 1024}, (2, 512, False)),
        ({"slots": 2, "context_size": 1024, "unified_cache": True}, (2, 1024, True)),
    ],
)
@pytest.mark.parametrize("name", ["single", "hybrid", "shared"])
def test_slots_and_context(models, name, settings, expected):
    with running(models[name], **settings) as engine:
        assert (engine.info.n_slots, engine.info.slot_context, engine.info.unified_cache) == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"micro_batch_size": 1},
        {"batch_size": 3, "slots": 4},
        {"context_size": 1},
        {"flash_attention": "off"},
        {"draft_max": 16, "slots": 3, "micro_batch_size": 8},
        {"threads": 1, "batch_threads": 3},
        {"load_mode": "mmap"},
        {"full_window_cache": True, "check_tensors": True, "repack": False, "head_batch_size": 1},
        {"key_type": "q5_1", "value_type": "q4_0", "head_key_type": "f32"},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["chained", "hybrid", "shared"])
def test_unusual_settings_still_draft(models, name, settings):
    with running(models[name], draft_fixed=True, **settings) as engine:
        assert_mixed_drafting(*engine.answer_all([request(prompt(seed, 30)) for seed in range(4)]))


def test_a_model_that_only_just_fits_is_mapped_and_gives_the_same_bits(models, monkeypatch, caplog):
    free = SimpleNamespace(available=1.02 * models["quantised"].stat().st_size)
    monkeypatch.setattr("psutil.virtual_memory", lambda: free)
    with running(models["quantised"], fit=False) as engine:
        assert engine.info.kernels != "ggml"
        mapped = distributions(engine.answer(asked := request(prompt(0, 30), top_logprobs=tiny.N_VOCAB)))
    monkeypatch.undo()
    with running(models["quantised"]) as engine:
        np.testing.assert_array_equal(distributions(engine.answer(asked)), mapped)
    assert "so it is mapped" in caplog.text


def test_no_cache_is_made_beyond_what_the_model_was_trained_on(models, caplog):
    with running(models["single"], slots=2, context_size=100_000) as engine:
        assert engine.loaded.target.n_cells == 2 * tiny.CONTEXT
    assert "trained on 2048 tokens" in caplog.text


def test_a_bias_flag_for_a_token_that_the_model_lacks_stops_the_load(models):
    biased = running(models["single"], sampling={"logit_bias": ((9999, 1.0),)})
    with pytest.raises(UsageError, match="--logit-bias names token 9999"), biased:
        pass


def first_logprobs(path, n_prompt=60, **settings):
    with running(path, **settings) as engine:
        return distributions(engine.answer(request(prompt(0, n_prompt), 1, top_logprobs=tiny.N_VOCAB)))


def test_rope_flags_and_metadata_reach_the_model(models):
    plain = first_logprobs(models["hybrid"])
    by_flag = first_logprobs(models["hybrid"], rope_freq_base=50.0)
    assert abs(by_flag - plain).max() > 0.01
    assert (first_logprobs(models["hybrid"], metadata={"qwen35.rope.freq_base": 50.0}) == by_flag).all()


def test_stretched_positions_lift_the_limit_on_the_context(models):
    with running(models["hybrid"], rope_scaling="yarn", rope_freq_scale=0.5, context_size=4096) as engine:
        assert_mixed_drafting(engine.answer(request(prompt(0, 3000))))


@pytest.mark.parametrize("lengths", [{}, {"draft_max": 5}, {"tail_max": 5, "tail_depth": 1}])
def test_a_cap_holds_for_any_other_draft_length(models, lengths):
    with running(models["single"], draft_cap=2, **lengths) as engine:
        assert len(engine.answer(request(prompt(0, 20))).outcome.usage.accepted_by_position) == 2


def test_gpu_placement_without_a_gpu_is_a_warning(models, caplog):
    placement = {
        "devices": ("CUDA0",),
        "main_gpu": 1,
        "split_mode": "none",
        "tensor_overrides": (("exps", "CUDA0"),),
    }
    assert_mixed_drafting(answer_of(models["single"], **placement))
    assert "finds no GPU" in caplog.text


def test_each_request_has_its_own_scale_for_an_adapter(models, tmp_path):
    adapter = Adapter(tiny.adapter(tmp_path / "lora.gguf"), 1.0)
    asked = [request(prompt(0, 40), adapter_scales=scales) for scales in (None, (0.0,), (1.0,), (0.0,))]
    with running(models["single"], adapters=(adapter,), slots=2, draft_fixed=True) as engine:
        default, off, on, off_again = answers = engine.answer_all(asked)
    with running(models["single"]) as plain:
        assert ids(default) == ids(on) != ids(off) == ids(off_again) == ids(plain.answer(asked[0]))
    assert_mixed_drafting(*answers)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"adapters": (Adapter(Path("none.gguf"), 1),)}, "cannot load the adapter none.gguf"),
        ({"chat_template": "chatmk"}, "needs Jinja source, or one of .*chatml"),
        ({"jinja": False}, "libllama has no template like this one"),
    ],
)
def test_settings_that_cannot_work_stop_the_load(models, settings, message):
    with pytest.raises(PacelineError, match=message), running(models["single"], **settings):
        pass


def test_packed_copies_keep_within_their_memory_and_change_no_bit(models):
    asked, found = request(prompt(0, 30), 5, top_logprobs=tiny.N_VOCAB, cache_prompt=False), {}
    with running(models["quantised"], repack=False, drafters=()) as engine:
        for allowed in (0, 30_000, 10**9):
            flat_kernels().allow_copies(allowed)
            answer = distributions(engine.answer(asked))
            found[flat_kernels().n_bytes_copied] = answer
            assert flat_kernels().n_bytes_copied <= allowed
    in_place, partly_copied, copied = found.values()
    np.testing.assert_array_equal([partly_copied, copied], [in_place] * 2)
