"""Embeddings and reranking, from encoders and from models that also chat."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from support import tiny
from support.engines import prompt
from support.routers import error_of, running
from support.servers import eventually, metric, serving

LENGTHS = (1, 7, 33, 64, 65, 130, 200, 300, 700)
INPUTS = [list(prompt(length, length)) for length in LENGTHS]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tiny.encoder(folder / "encoder.gguf", quant=tiny.Q8_0)
    tiny.encoder(folder / "reranker.gguf", classifies=True)
    tiny.dense(folder / "dense.gguf")
    tiny.hybrid(folder / "hybrid.gguf")
    return folder


@pytest.fixture(scope="module")
def encoder(folder):
    with serving("-m", folder / "encoder.gguf", "--metrics") as served:
        yield served


@pytest.fixture(scope="module")
def reranker(folder):
    with serving("-m", folder / "reranker.gguf") as served:
        yield served


def vectors(server, inputs, **fields):
    return np.array(
        [one["embedding"] for one in server.post("/v1/embeddings", input=inputs, **fields)["data"]]
    )


def test_the_openai_client_and_the_native_route_agree(encoder):
    client = openai.OpenAI(base_url=f"{encoder.url}/v1", api_key="none")
    reply = client.embeddings.create(model="any", input=["one", "and two"])  # It asks for base64.
    native = encoder.post("/embedding", content=["one", "and two"])
    assert [[one.embedding] for one in reply.data] == [one["embedding"] for one in native]
    assert (reply.model, reply.usage.prompt_tokens) == ("any", len("oneand two") + 4)
    tokens = encoder.post("/tokenize", content="one", add_special=True)["tokens"]
    assert vectors(encoder, tokens).tolist() == vectors(encoder, "one").tolist() == [reply.data[0].embedding]


def test_normalisations_and_dimensions(encoder):
    (raw,) = vectors(encoder, "text", embd_normalize=-1)
    scales = {
        0: np.abs(raw).max() / 32760,
        1: np.abs(raw).sum(),
        2: np.linalg.norm(raw),
        999: np.abs(raw).max(),
    }
    for order, scale in scales.items():
        np.testing.assert_allclose(vectors(encoder, "text", embd_normalize=order)[0], raw / scale, rtol=1e-3)
    np.testing.assert_allclose(
        vectors(encoder, "text", dimensions=8)[0], raw[:8] / np.linalg.norm(raw[:8]), rtol=1e-5
    )


@pytest.mark.parametrize("name", ["encoder", "dense", "hybrid"])
def test_an_embedding_does_not_depend_on_its_neighbours_or_on_the_batch(folder, name):
    flags = "-m", folder / f"{name}.gguf", "--embeddings", "--pooling", "mean"
    with serving(*flags) as server:
        assert server.get("/props")["paceline"]["exact"]
        alone = np.concatenate([vectors(server, [one]) for one in INPUTS])
        np.testing.assert_array_equal(vectors(server, INPUTS), alone)
        np.testing.assert_array_equal(vectors(server, INPUTS[:5]), alone[:5])
    with serving(*flags, "-ub", 48, "-t", 2) as server, ThreadPoolExecutor(4) as clients:
        np.testing.assert_array_equal(
            np.concatenate([*clients.map(lambda one: vectors(server, [one]), INPUTS)]), alone
        )
    with serving(*flags, "--kernels", "ggml") as server:
        assert (vectors(server, INPUTS) * alone).sum(1).min() > 0.999


def test_short_inputs_share_passes(encoder):
    before = metric(encoder, "llamacpp:n_decode_total")
    assert len(vectors(encoder, [f"passage {number}" for number in range(200)])) == 200
    assert metric(encoder, "llamacpp:n_decode_total") - before < 10


def test_each_pooling_is_made_of_the_tokens_rows(folder):
    flags = "-m", folder / "dense.gguf", "--embeddings", "-ub", 48, "--embd-normalize", -1
    with serving(*flags) as server:
        rows = np.array(server.post("/embeddings", content=INPUTS[5])[0]["embedding"])
        assert rows.shape == (130, tiny.WIDTH)
        assert "--pooling" in error_of(server.client.post("/v1/embeddings", json={"input": "a"}))[2]
    for pooling, expected in {"mean": rows.mean(0), "cls": rows[0], "last": rows[-1]}.items():
        with serving(*flags, "--pooling", pooling) as server:
            np.testing.assert_allclose(vectors(server, INPUTS[5])[0], expected, atol=1e-6)


def test_a_model_chats_and_drafts_while_it_embeds(folder):
    flags = "--rerank", "--spec-draft-fixed", "--temp", 0
    with serving("-m", folder / "hybrid.gguf", *flags) as server:
        assert "has no classifier" in server.log
        expected = server.post("/completion", prompt="Go", n_predict=300, ignore_eos=True)
        with server.stream("/completion", prompt="Go", n_predict=300, ignore_eos=True) as events:
            texts = [next(events)["content"]]
            assert len(server.post("/embedding", content=INPUTS)) == len(INPUTS)
            texts += [event["content"] for event in events]
    assert "".join(texts) == expected["content"] and expected["timings"]["draft_n_accepted"]


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/v1/embeddings", {"input": ["a", "b" * 9000]}, 400, "input 1: it has at least"),
        ("/v1/embeddings", {"input": [[1], []]}, 400, "input 1: it is empty"),
        ("/v1/embeddings", {"input": [[1], [2], [99999]]}, 400, "input 2: token 99999"),
        ("/v1/embeddings", {"input": []}, 400, "something to embed"),
        ("/v1/embeddings", {"input": ["a"] * 2049}, 400, "limit of 2048"),
        ("/v1/embeddings", {"input": "a", "dimensions": 65}, 400, "has only 64"),
        ("/v1/embeddings", {"input": "a", "encoding_format": "hex"}, 400, "encoding_format"),
        ("/embeddings", {"content": {"prompt_string": "a", "multimodal_data": ["AA"]}}, 501, "a projector"),
        ("/embeddings", {"content": {"content": [{"type": "image_url"}]}}, 501, "image input"),
        ("/v1/rerank", {"query": "a", "documents": ["b"]}, 501, "classifier"),
        ("/completion", {"prompt": "a"}, 501, "is an encoder"),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "a"}]}, 501, "is an encoder"),
    ],
)
def test_refusals(encoder, path, body, status, cause):
    code, _, message = error_of(encoder.client.post(path, json=body))
    assert code == status and cause in message


def test_an_input_works_up_to_the_context(encoder):
    assert vectors(encoder, [5] * tiny.CONTEXT).shape == (1, tiny.WIDTH)


def test_a_request_outlives_its_worker_and_one_that_is_dropped_ends(encoder):
    inputs = [list(prompt(seed, 1500)) for seed in range(30)]
    expected, n_passes = vectors(encoder, inputs), metric(encoder, "llamacpp:n_decode_total")
    with ThreadPoolExecutor() as client:
        answer = client.submit(vectors, encoder, inputs)
        eventually(lambda: metric(encoder, "llamacpp:n_decode_total") > n_passes)
        encoder.worker.send_signal(signal.SIGKILL)
    np.testing.assert_array_equal(answer.result(), expected)
    n_tokens = metric(encoder, "llamacpp:prompt_tokens_total")
    with pytest.raises(Exception, match="timed out"):
        encoder.client.post("/v1/embeddings", json={"input": inputs * 20}, timeout=1)
    eventually(lambda: not metric(encoder, "llamacpp:requests_deferred"))
    assert metric(encoder, "llamacpp:prompt_tokens_total") == n_tokens and len(vectors(encoder, "a"))


def test_reranking_in_jinas_and_teis_shapes(reranker):
    texts = ["red", "green grass", "blue", "a {query} of my own"]
    alone = [reranker.post("/rerank", query="sky", texts=[text])[0]["score"] for text in texts]
    order = np.argsort(alone)[::-1].tolist()
    tei = reranker.post("/reranking", query="sky", texts=texts, return_text=True)
    assert (
        tei == [{"index": at, "score": alone[at], "text": texts[at]} for at in order] and len(set(alone)) == 4
    )
    documents = [{"text": text} for text in texts]
    jina = reranker.post("/v1/rerank", query="sky", documents=documents, top_n=2, return_documents=True)
    assert jina["results"] == [
        {"index": at, "relevance_score": alone[at], "document": documents[at]} for at in order[:2]
    ]
    assert reranker.post("/v1/reranking", query="sea", texts=texts[:1])[0]["score"] != alone[0]
    for path, body, status in (
        ("/rerank", {"query": "a", "documents": []}, 400),
        ("/embedding", {"content": "a"}, 501),
    ):
        assert error_of(reranker.client.post(path, json=body))[0] == status


def scores(server, **fields):
    reply = server.post("/v1/rerank", **{"query": "sky"} | fields)
    return [one["relevance_score"] for one in sorted(reply["results"], key=lambda one: one["index"])]


def test_texts_beside_documents_only_asks_for_teis_reply(reranker):
    tei = reranker.post("/rerank", query="sky", texts=["red", "blue"])
    assert reranker.post("/rerank", query="sky", documents=["red", "blue"], texts=True) == tei
    assert error_of(reranker.client.post("/rerank", json={"query": "sky", "texts": True}))[0] == 400


def test_a_document_is_cut_when_that_is_asked_for(reranker):
    long, room = "abcdefg" * 500, tiny.CONTEXT - len("sky") - 3  # Each letter is a token, beside three marks.
    assert error_of(reranker.client.post("/rerank", json={"query": "sky", "documents": [long]}))[0] == 400
    for fields, kept in (
        ({"max_tokens_per_doc": 9}, long[:9]),
        ({"max_tokens_per_doc": 4096}, long[:room]),
        ({"truncate": True}, long[:room]),
        ({"truncate": True, "truncation_direction": "Left"}, long[-room:]),
    ):
        assert scores(reranker, documents=[long, "red"], **fields) == scores(
            reranker, documents=[kept, "red"]
        )
    cut = scores(reranker, query=long, documents=["red"], truncate=True)
    assert cut == scores(reranker, query=long[:room], documents=["red"])


def test_an_input_is_cut_within_its_marks(encoder):
    long, room = "abcdefg" * 500, tiny.CONTEXT - 2
    ids = encoder.post("/tokenize", content=long, add_special=True)["tokens"]
    start, end = long[:room], long[-room:]
    for truncate, kept in ((True, start), ("END", start), ("RIGHT", start), ("START", end), ("left", end)):
        found = vectors(encoder, [long, ids, "short"], truncate=truncate)
        np.testing.assert_array_equal(found, vectors(encoder, [kept, kept, "short"]))
    assert encoder.client.post("/v1/embeddings", json={"input": long, "truncate": "NONE"}).status_code == 400


def test_an_input_may_be_an_object(encoder):
    parts = {"content": [{"type": "text", "text": "a van"}, {"type": "text", "text": " in the drive"}]}
    text, expected = {"prompt_string": "a van in the drive"}, vectors(encoder, "a van in the drive")
    for given in (text, [text], parts, [parts]):
        np.testing.assert_array_equal(vectors(encoder, given), expected)
    assert encoder.post("/embeddings", content=[text])[0]["embedding"] == expected.tolist()


def test_a_reranker_without_its_pooler_gives_no_scores(tmp_path):
    with serving("-m", tiny.encoder(tmp_path / "m.gguf", classifies=True, has_pooler=False)) as server:
        status, _, message = error_of(server.client.post("/rerank", json={"query": "a", "texts": ["b"]}))
    assert (status, "lacks the pooler" in message) == (501, True)


def test_no_flag_stretches_learned_positions(folder):
    flags = "--rope-scaling", "yarn", "--rope-scale", 4, "-c", 4 * tiny.CONTEXT, "--metrics"
    with serving("-m", folder / "encoder.gguf", *flags) as server:
        assert len(vectors(server, [5] * tiny.CONTEXT)) == 1
        response = server.client.post("/v1/embeddings", json={"input": [5] * (tiny.CONTEXT + 1)})
        assert error_of(response)[:2] == (400, "exceed_context_size_error")
        assert metric(server, "paceline:restarts_total") == 0


def test_embeddings_follow_the_adapters_scales(folder, tmp_path):
    flags = "-m", folder / "dense.gguf", "--embeddings", "--pooling", "last"
    with serving(*flags) as server:
        plain = vectors(server, "text")
    with serving(*flags, "--lora", tiny.adapter(tmp_path / "lora.gguf")) as server:
        assert not np.allclose(vectors(server, "text"), plain, atol=1e-3)
        server.client.post("/lora-adapters", json=[]).raise_for_status()
        np.testing.assert_allclose(vectors(server, "text"), plain, atol=1e-6)


def test_a_router_holds_them_beside_a_chat_model_and_lets_them_sleep(folder):
    with serving("--models-dir", folder, "--sleep-idle-seconds", 1) as server:
        first = vectors(server, "a", model="encoder")
        assert server.post("/completion", model="dense", prompt="a", n_predict=2, ignore_eos=True)[
            "tokens_predicted"
        ]
        assert server.post("/v1/rerank", model="reranker", query="a", documents=["b"])["results"]
        eventually(lambda: running(server)["encoder"] == "sleeping")
        np.testing.assert_array_equal(vectors(server, "a", model="encoder"), first)
