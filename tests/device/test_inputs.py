"""Images, embeddings and scoring give on a device what they give on the host."""

import numpy as np
import pytest
from support import projectors, tiny
from support.engines import assert_mixed_drafting, distributions, prompt, request, running
from support.servers import serving


def test_drafting_goes_on_after_an_image(models, gpu, tmp_path):
    projector, firsts = projectors.qwen(tmp_path / "projector.gguf"), []
    asked = request((*prompt(0, 30), projectors.image(1), *prompt(1, 9)), top_logprobs=tiny.N_VOCAB)
    for devices in ({"devices": ()}, {}):
        with running(models["hybrid"], projector=projector, draft_fixed=True, slots=2, **devices) as engine:
            _, answer = engine.answer_all([request(prompt(3, 5)), asked], stagger=2)
            firsts.append(distributions(answer)[0])
    assert engine.info.memory[gpu]["projector"] > 0
    np.testing.assert_allclose(*firsts, atol=0.1)
    assert_mixed_drafting(answer)


def test_a_prompt_is_scored(models):
    asked, scores = request(prompt(0, 50), 0, top_logprobs=0, scores_prompt=True), []
    for devices in ({"devices": ()}, {}):
        with running(models["hybrid"], slots=2, **devices) as engine:
            _, answer = engine.answer_all([request(prompt(3, 5)), asked], stagger=2)
            scores.append([token.logprob.value for token in answer.scored_prompt[1:]])
    np.testing.assert_allclose(*scores, atol=0.1)


@pytest.mark.parametrize("write", [tiny.encoder, tiny.dense])
def test_a_full_pass_of_short_inputs_leaves_room_for_the_next(write, gpu_flags, tmp_path):
    flags, found = ("-m", write(tmp_path / "tiny.gguf"), "--embeddings", "--pooling", "mean"), []
    for devices in (("--device", "none"), gpu_flags):
        with serving(*flags, *devices) as server:
            requests = [prompt(n, 20) for n in range(25)], [prompt(0, 400)], [prompt(0, 900)]
            replies = [server.post("/v1/embeddings", input=inputs)["data"] for inputs in requests]
        found.append(np.array([one["embedding"] for reply in replies for one in reply]))
    assert (found[0] * found[1]).sum(1).min() > 0.999
