"""Routes that describe the server and its tokenizer."""

from prometheus_client.parser import text_string_to_metric_families
from support import tiny
from support.servers import serving


def read_metrics(server):
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    return {
        (sample.name.removeprefix("llamacpp:"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_health_props_and_models(server, models):
    assert server.get("/health") == server.get("/v1/health") == {"status": "ok"}
    props = server.get("/props")
    expected = {"total_slots": 2, "model_path": str(models["quantised"]), "chat_template": tiny.TEMPLATE}
    assert props.items() >= expected.items()
    assert props["default_generation_settings"]["n_ctx"] == 512
    assert props["default_generation_settings"]["params"]["temperature"] == 0
    assert props["paceline"].items() >= {"drafter": "single", "copies": False, "draft_max": 3}.items()
    assert props["paceline"]["exact"] == (props["paceline"]["kernels"] != "ggml")
    (model,) = server.get("/v1/models")["data"]
    assert (model["id"], model["meta"]["n_vocab"], model["meta"]["n_embd"]) == (
        "tiny",
        tiny.N_VOCAB,
        tiny.WIDTH,
    )


def test_an_idle_slot_shows_its_last_request(server):
    timings = server.post("/completion", prompt="In the second slot", id_slot=1, n_predict=7)["timings"]
    first, second = server.get("/slots?fail_on_no_slot=1")
    idle = {"n_ctx": 512, "speculative": True, "is_processing": False}
    assert first.items() >= (idle | {"id": 0}).items()
    assert second.items() >= (idle | {"id": 1, "n_prompt_tokens_processed": timings["prompt_n"]}).items()
    ended = {"has_next_token": False, "n_decoded": 7, "n_remain": -1}
    assert second["next_token"][0].items() >= ended.items()


def test_slots_show_no_text_of_a_client(server):
    fields = {"stop": ["secret"], "dry_sequence_breakers": ["secret"], "preserved_tokens": ["secret"]}
    fields |= {
        "logit_bias": [["secret", 1], [257, 1]],
        "grammar": 'root ::= "secret"+',
        "cache_salt": "secret",
    }
    server.post("/completion", prompt="secret", id_slot=0, n_predict=12, top_k=7, ignore_eos=False, **fields)
    slot = server.get("/slots")[0]
    assert slot["params"]["top_k"] == 7
    assert "secret" not in str(slot) and "logit_bias" not in slot["params"]


def test_slots_past_the_last_start_again_from_the_first(server):
    asked = (2, 3, 9, 2**40)
    used = [server.post("/completion", prompt="a", n_predict=1, id_slot=slot)["id_slot"] for slot in asked]
    assert used == [0, 1, 1, 0]


def test_metrics_add_up_to_the_timings(server):
    before = read_metrics(server)
    timings = server.post("/completion", prompt="Count this", n_predict=60)["timings"]
    grown = {key: value - before.get(key, 0) for key, value in read_metrics(server).items()}
    assert grown["prompt_tokens_total",] == timings["prompt_n"]
    assert grown["tokens_predicted_total",] == 60
    assert grown["spec_decode_num_draft_tokens_total",] == timings["draft_n"]
    by_position = [grown["spec_decode_num_accepted_tokens_per_pos_total", str(at)] for at in range(3)]
    assert (
        grown["spec_decode_num_accepted_tokens_total",] == sum(by_position) == timings["draft_n_accepted"] > 0
    )
    assert grown["n_decode_total",] == 60 - timings["draft_n_accepted"]
    assert f"({timings['draft_n_accepted']:5} accepted / {timings['draft_n']:5} generated)" in server.log
    shares = (count / grown["spec_decode_num_drafts_total",] for count in by_position)
    assert f"acc per pos = ({', '.join(f'{share:.3f}' for share in shares)})" in server.log


def test_optional_routes_say_how_to_get_them(models):
    with serving("-m", models["headless"], "--no-slots", "-n", 3) as server:
        for path, flag in (("/metrics", "--metrics"), ("/slots", "--no-slots")):
            error = server.client.get(path).json()["error"]
            assert (error["code"], error["type"], flag in error["message"]) == (
                501,
                "not_supported_error",
                True,
            )
        assert server.post("/completion", prompt="Hello", ignore_eos=True)["tokens_predicted"] == 3
        assert "the model has no MTP head" in server.log


def test_text_survives_tokenizing(server):
    text = "naïve 日本語 🙂\r\n\0<|im_end|>"
    tokens = server.post("/tokenize", content=text)["tokens"]
    assert tokens[-1] == tiny.EOS
    assert server.post("/detokenize", tokens=tokens) == {"content": text}
    assert tiny.EOS not in server.post("/tokenize", content=text, parse_special=False)["tokens"]
    pieces = server.post("/tokenize", content="xé", with_pieces=True)["tokens"]
    assert pieces == [{"id": 120, "piece": "x"}, {"id": 0xC3, "piece": [0xC3]}, {"id": 0xA9, "piece": [0xA9]}]


def test_health_answers_a_head_request(server):
    assert server.client.head("/health").status_code == 200


def test_the_start_time_is_spelled_as_scripts_expect(server):
    assert dict(server.client.get("/metrics").headers.raw)[b"Process-Start-Time-Unix"].isdigit()
