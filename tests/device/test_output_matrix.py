"""Drafting with the output matrix in each place that flags, or a back end's own limits, can leave it."""

from dataclasses import replace

import pytest
from support import tiny
from support.engines import assert_same_until_a_near_tie, prompt, request, running
from support.servers import serving

from benchmarks.models.twins import twin_tokens

_ON_THE_HOST = (r"^(output|token_embd)\.weight", "CPU")
PLACEMENTS = {  # Each has its settings, and whether the matrix is then on the GPU.
    "on the GPU": ({}, True),
    "alone on the GPU": ({"gpu_layers": 1}, True),
    "packed on the host": ({"tensor_overrides": (_ON_THE_HOST,), "pins_weights": False}, False),
    "pinned on the host": ({"tensor_overrides": (_ON_THE_HOST,)}, False),
    "unpacked on the host": ({"tensor_overrides": (_ON_THE_HOST,), "repack": False}, False),
    "with all layers on the host": ({"gpu_layers": 0}, False),
}


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_trimmed_head_drafts_wherever_the_matrix_is(placement, tmp_path):
    settings, is_on_gpu = PLACEMENTS[placement]
    model, asked = tiny.hybrid(tmp_path / "tiny.gguf", quant=tiny.Q8_0), request(prompt(0, 20), 40)
    with running(model, drafters=(), **settings) as plain:
        expected = plain.answer(replace(asked, top_logprobs=3))
    with running(model, draft_vocabulary=230, step_ms=0.1, **settings) as engine:
        head, answer = engine.loaded.speculator.drafter, engine.answer(asked)
        assert head.trimming
        assert (
            head.context.outputs.has_device_top_k
            == engine.loaded.target.outputs.has_device_top_k
            == is_on_gpu
        )
    assert answer.outcome.usage.n_accepted
    assert_same_until_a_near_tie(answer, expected)


@pytest.mark.parametrize("flags", [(), ("-ot", "output=CPU")], ids=str)
def test_a_whole_vocabulary_starts_with_no_stepping_down(twin, gpu_flags, flags):
    """The software driver cannot hold so large a matrix, so there it is on the host with no flag too."""
    with serving("-m", twin, "-c", 512, "-ub", 32, *gpu_flags, *flags) as server:
        answer = server.post("/completion", prompt=twin_tokens(20, 0), n_predict=40, temperature=0)
        assert answer["timings"]["draft_n_accepted"]
        assert not server.get("/props")["paceline"]["stepped_down"]
