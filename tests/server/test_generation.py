"""The generating routes, whole and streamed."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.tiny import BOS, EOS

HELLO = [{"role": "user", "content": "Hello"}]
ONLY_LETTERS = [[token, False] for token in range(256) if not bytes([token]).isalpha()] + [
    [BOS, False],
    [BOS + 1, False],
]
ROUTES = {
    "/completion": {"prompt": "Hello"},
    "/v1/completions": {"prompt": "Hello"},
    "/v1/chat/completions": {"messages": HELLO},
}
TIMINGS = {"cache_n", "draft_n", "draft_n_accepted"} | {
    f"{phase}_{figure}"
    for phase in ("prompt", "predicted")
    for figure in ("n", "ms", "per_token_ms", "per_second")
}


def text_in(reply):
    if "choices" not in reply:
        return reply["content"]
    (choice,) = reply["choices"]
    return choice["text"] if "text" in choice else choice.get("message", choice.get("delta")).get("content")


@pytest.mark.parametrize("path", ROUTES)
def test_a_stream_has_one_chunk_for_each_token_of_the_whole_answer(server, path):
    body = ROUTES[path] | {"max_tokens": 50, "logit_bias": ONLY_LETTERS}
    whole, events = server.post(path, **body), server.events(path, **body)
    if path != "/completion":
        assert events.pop() == "[DONE]"
    if "chat" in path:
        assert events.pop(0)["choices"][0]["delta"] == {"role": "assistant", "content": None}
    *chunks, last = events
    assert len(chunks) == 50
    assert "".join(map(text_in, chunks)) == text_in(whole)
    assert not text_in(last)
    for timings in (whole["timings"], last["timings"]):
        assert set(timings) >= TIMINGS
        assert timings["predicted_n"] == 50
        assert 0 < timings["draft_n_accepted"] < timings["draft_n"]
        assert timings["predicted_per_second"] == pytest.approx(49_000 / timings["predicted_ms"])


def test_native_replies(server):
    whole = server.post("/completion", prompt="Hello", n_predict=9, return_tokens=True, id_slot=1, top_k=7)
    *chunks, last = server.events("/completion", prompt="Hello", n_predict=9)
    assert [chunk["tokens"] for chunk in chunks] == [[token] for token in whole["tokens"]]
    assert [chunk["stop"] for chunk in (*chunks, last)] == [False] * 9 + [True]
    expected = {
        "id_slot": 1,
        "model": "tiny",
        "tokens_predicted": 9,
        "tokens_evaluated": 5,
        "prompt": "Hello",
    }
    assert whole.items() >= (expected | {"stop_type": "limit", "truncated": False}).items()
    assert whole["generation_settings"].items() >= {"top_k": 7, "temperature": 0, "n_predict": 9}.items()
    assert server.post("/completion", prompt="Hello", n_predict=9)["tokens"] == []


def test_a_prompt_may_be_text_tokens_or_both(server):
    tokens = server.post("/tokenize", content="Hello", add_special=True)["tokens"]
    forms = ["Hello", tokens, ["He", *tokens[3:]], ["Hello"], [tokens]]
    assert len({server.post("/completion", prompt=form, n_predict=20)["content"] for form in forms}) == 1


def test_usage_and_finish_reasons(server):
    cut = server.post("/v1/chat/completions", messages=HELLO, max_completion_tokens=3, cache_prompt=False)
    n_prompt = cut["timings"]["prompt_n"]
    usage = {"completion_tokens": 3, "prompt_tokens": n_prompt, "total_tokens": n_prompt + 3}
    assert cut["usage"] == usage | {"prompt_tokens_details": {"cached_tokens": 0}}
    assert (cut["object"], cut["choices"][0]["finish_reason"]) == ("chat.completion", "length")

    ending = {"ignore_eos": False, "logit_bias": {str(EOS): 100}, "stream_options": {"include_usage": True}}
    *_, finish, counted, _ = server.events("/v1/chat/completions", messages=HELLO, **ending)
    assert (finish["object"], finish["choices"][0]["finish_reason"]) == ("chat.completion.chunk", "stop")
    assert (counted["choices"], counted["usage"]["completion_tokens"]) == ([], 1)
    assert "draft_n" not in counted["timings"]


def test_the_prompt_cache_can_be_switched_off(server):
    body = {"prompt": "A prompt that is asked three times", "n_predict": 2}
    first, again, fresh = (server.post("/completion", **body, cache_prompt=on) for on in (False, True, False))
    assert [reply["timings"]["cache_n"] for reply in (first, fresh)] == [0, 0]
    assert again["timings"]["prompt_n"] <= 2
    assert again["timings"]["cache_n"] + again["timings"]["prompt_n"] == first["timings"]["prompt_n"]


def test_an_answer_that_fills_the_context_is_truncated(server):
    reply = server.post("/completion", prompt=[65] * 500)
    assert (reply["tokens_predicted"], reply["truncated"], reply["stop_type"]) == (12, True, "limit")


def test_a_seed_repeats_and_no_seed_does_not(server):
    def answer(**fields):
        return server.post("/completion", prompt="Hello", n_predict=40, temperature=1.5, **fields)

    first, second = answer(), answer(seed=-1)
    assert first["content"] != second["content"]
    assert answer(seed=first["generation_settings"]["seed"])["content"] == first["content"]


def test_logit_bias_in_all_its_forms(server):
    for bias in (
        [[122, 100]],
        {"122": 100},
        [["z", 100]],
        {"z": 100},
        [["y", False], ["y", 200], ["z", 100]],
        {"50256": 200, "-1": 200, "122": 100},  # Those of another vocabulary are skipped.
        [[10**30, False], [122, 100]],
    ):
        assert server.post("/completion", prompt="Hello", n_predict=5, logit_bias=bias)["content"] == "zzzzz"


def test_a_bias_that_is_skipped_is_named(server):
    reply = server.post("/completion", prompt="Once", n_predict=1, logit_bias={"50256": 1, "122": 1, "z": 1})
    assert reply["warnings"] == ["1 of the ids in 'logit_bias' are not this model's, and were skipped"]


@pytest.mark.parametrize(
    ("samplers", "skipped"),
    [
        (["top_k", "tfs_z", "top_p", "temperature"], "tfs_z"),
        (["repetition_penalty", "top_k", "eta_cutoff", "top_p", "temp"], "repetition_penalty, eta_cutoff"),
        ("kfpt", "tfs_z"),
    ],
)
def test_a_sampler_that_is_retired_or_another_engines_is_skipped_and_named(server, samplers, skipped):
    reply = server.post("/completion", prompt="Once", n_predict=1, samplers=samplers)
    assert reply["generation_settings"]["samplers"] == ["top_k", "top_p", "temperature"]
    assert reply["warnings"][0].endswith(f"skipped: {skipped}")


def test_a_stop_string_is_never_sent(server):
    body = {"prompt": "Hello", "logit_bias": [["z", 100]], "stop": "zzz"}
    *chunks, last = server.events("/completion", **body)
    assert [chunk["content"] for chunk in chunks] == ["", "", ""]
    assert (last["stop_type"], last["stopping_word"]) == ("word", "zzz")


def test_logprobs_are_the_same_on_every_route(server):
    prompt = server.post("/apply-template", messages=HELLO)["prompt"]
    native = server.post("/completion", prompt=prompt, n_predict=8, n_probs=3)["completion_probabilities"]
    text = server.post("/v1/completions", prompt=prompt, max_tokens=8, logprobs=3)
    chat = server.events("/v1/chat/completions", messages=HELLO, max_tokens=8, logprobs=True, top_logprobs=3)
    streamed = [chunk["choices"][0]["logprobs"]["content"][0] for chunk in chat[1:-2]]
    for entries in (text["choices"][0]["logprobs"]["content"], streamed):
        assert [entry["id"] for entry in entries] == [entry["id"] for entry in native]
        assert [entry["logprob"] for entry in entries] == pytest.approx(
            [e["logprob"] for e in native], abs=0.1
        )
    for entry in native:
        assert set(entry) == {"id", "token", "bytes", "logprob", "top_logprobs"}
        assert len(entry["top_logprobs"]) == 3
        assert 0 < sum(math.exp(rival["logprob"]) for rival in entry["top_logprobs"]) <= 1


def test_a_chat_prompt_has_one_bos(server):
    parts = [{"type": "text", "text": "x"}, {"type": "text", "text": "y"}]
    messages = [{"role": "system", "content": "{{ 1 + 1 }}"}, {"role": "user", "content": parts}]
    prompt = server.post("/apply-template", messages=messages)["prompt"]
    assert prompt == "[system]{{ 1 + 1 }}\n[user]x\ny\n[assistant]"
    tokens = server.post("/tokenize", content=prompt, add_special=True)["tokens"]
    assert tokens.count(BOS) == 1
    assert server.post("/chat/completions", messages=messages, max_tokens=1)["usage"]["prompt_tokens"] == len(
        tokens
    )


def test_more_clients_than_slots_each_get_their_own_answer(server):
    def answer(index):
        return server.post("/completion", prompt="Number " + "xyz"[index % 3], n_predict=10 + index)

    with ThreadPoolExecutor(8) as clients:
        replies = list(clients.map(answer, range(8)))
    assert [reply["tokens_predicted"] for reply in replies] == list(range(10, 18))
    assert [reply["prompt"][-1] for reply in replies] == list("xyzxyzxy")


def test_a_developer_speaks_as_the_system(server):
    reply = server.post("/apply-template", messages=[{"role": "developer", "content": "Be terse"}])
    assert reply["prompt"] == "[system]Be terse\n[assistant]"


def test_logprobs_is_another_name_for_n_probs(server):
    samplers = ["penalties", "dry", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"]
    reply = server.post("/completion", prompt="a", n_predict=1, logprobs=2, samplers=samplers)
    assert len(reply["completion_probabilities"][0]["top_logprobs"]) == 2


def test_echo_gives_the_prompts_logprobs_as_lm_eval_reads_them(server):
    body = {"prompt": [72, 195, 169, 33], "echo": True, "logprobs": 2, "max_tokens": 1}
    whole = server.post("/v1/completions", **body)["choices"][0]["logprobs"]
    assert whole["tokens"][:4] == ["H", "", "é", "!"] and whole["text_offset"] == [0, 1, 1, 2, 3]
    assert whole["token_logprobs"] == [one["logprob"] for one in whole["content"]]
    assert whole["token_logprobs"][0] is whole["top_logprobs"][0] is None
    assert whole["token_logprobs"][-1] == max(whole["top_logprobs"][-1].values())
    chunks = [one["choices"][0]["logprobs"] for one in server.events("/v1/completions", **body)[:-2]]
    assert {name: [item for chunk in chunks for item in chunk[name]] for name in whole} == whole
    native = server.post("/completion", **body | {"max_tokens": 0})
    assert native["completion_probabilities"] == whole["content"][:4]
