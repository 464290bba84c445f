"""Images, sounds and token ids as an embedding's input."""

import numpy as np
import openai
import pytest
from support import projectors, tiny
from support.projectors import data_url, image, in_base64, tone
from support.routers import error_of
from support.servers import serving

PNG, OTHER = image(1).data, image(2).data


def with_media(*files, text="See <__media__> here"):
    return {"prompt_string": text, "multimodal_data": list(map(in_base64, files))}


def rows(server, *inputs):
    return [np.array(one["embedding"]) for one in server.post("/embeddings", content=list(inputs))]


@pytest.mark.parametrize(
    ("write", "write_projector", "files"),
    [
        (tiny.hybrid, projectors.qwen, (PNG, OTHER)),
        (tiny.dense, projectors.gemma, (PNG, OTHER)),
        (tiny.dense, projectors.whisper, (tone(440), tone(880))),
    ],
    ids=["m-rope", "both ways", "sound"],
)
def test_the_last_row_is_the_one_that_generating_reads(write, write_projector, files, tmp_path):
    model = write(tmp_path / "tiny.gguf")
    flags = "-m", model, "--mmproj", write_projector(tmp_path / "p.gguf"), "--embeddings"
    with serving(*flags) as server:
        first, text, other = rows(server, with_media(files[0]), "See here", with_media(files[1]))
        reply = server.post("/completion", prompt=with_media(files[0]), n_predict=1, n_probs=20)
        np.testing.assert_array_equal(rows(server, "See here")[0], text)
    assert len(first) == reply["tokens_evaluated"] and not np.allclose(first[-1], other[-1], atol=1e-3)
    logits = 3 * tiny.noise("output", tiny.N_VOCAB, tiny.WIDTH) @ first[-1]
    top = reply["completion_probabilities"][0]["top_logprobs"]
    expected = logits[[one["id"] for one in top]] - np.log(np.exp(logits).sum())
    np.testing.assert_allclose([one["logprob"] for one in top], expected, atol=1e-3)


def test_both_shapes_and_any_batch_give_one_vector(tmp_path):
    model, projector = tiny.hybrid(tmp_path / "tiny.gguf"), projectors.qwen(tmp_path / "p.gguf")
    flags = "-m", model, "--mmproj", projector, "--embeddings", "--pooling", "mean"
    parts = [{"type": "text", "text": "See "}, {"type": "image_url", "image_url": {"url": data_url(PNG)}}]
    native = with_media(PNG, text="See <__media__>")
    with serving(*flags) as server:
        vector, same = rows(server, native, {"content": parts})
        status, _, _ = error_of(server.client.post("/embeddings", json={"content": with_media(b"no image")}))
    with serving(*flags, "-ub", 20) as server:
        np.testing.assert_array_equal([same, *rows(server, native)], [vector, vector])
    assert status == 400


def test_the_closing_token_follows_the_image(tmp_path):
    model, projector = tiny.hybrid(tmp_path / "tiny.gguf"), projectors.qwen(tmp_path / "p.gguf")
    flags = "-m", model, "--mmproj", projector, "--embeddings", "--pooling", "last"
    with serving(*flags) as server:
        spelled = rows(server, with_media(PNG, text="See <__media__><|im_end|>"))
    with serving(*flags, "--override-kv", "tokenizer.ggml.add_eos_token=bool:true") as server:
        np.testing.assert_array_equal(rows(server, with_media(PNG, text="See <__media__>")), spelled)


def test_ids_of_another_vocabulary_are_refused_where_langchain_would_send_them(models):
    text, foreign = (
        "A van in the drive, and a door that is off. " * 3,
        [ord("a")] * 20,
    )  # It would join those.
    with serving("-m", models["headless"], "--embeddings", "--pooling", "last") as server:
        embed = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none").embeddings.create
        own = server.post("/tokenize", content=text, add_special=True)["tokens"]
        assert embed(model="tiny", input=[own]).data == embed(model="text-embedding-3-small", input=text).data
        for model, ids in ("tiny", foreign), ("tiny", [50256]), ("text-embedding-ada-002", [ord("n")]):
            with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
                embed(model=model, input=[own, ids])
        assert server.post("/v1/embeddings", input=[foreign])["data"]
