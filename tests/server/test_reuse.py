"""The reply, the log, the metrics and the doctor say what the cache did, and none quotes the client."""

import pytest
from support.servers import metric, serving

from paceline.tools.doctor.evidence import of_log, of_url

TOOL = {"type": "function", "function": {"name": "look", "description": "Looks"}}


@pytest.fixture(scope="module")
def server(models):
    with serving("-m", models["single"], "-np", 1, "--metrics", "-n", 2, "--temp", 0) as served:
        yield served


def chat(*texts):
    roles = ["system", *["user", "assistant"] * len(texts)]
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def cache_of(server, salt, messages, **fields):
    timings = server.post("/v1/chat/completions", messages=messages, cache_salt=salt, **fields)["timings"]
    return {name.removeprefix("cache_"): value for name, value in timings.items() if "cache" in name}


def test_timings_say_what_matched_and_where_it_came_from(server):
    first = chat("Hush. " * 20, "One é", "Two", "Three")
    assert cache_of(server, "a", first, max_tokens=1) == {"n": 0, "matched_n": 0}
    n_first = server.post("/v1/chat/completions/input_tokens", messages=first)["input_tokens"]
    longer = chat("Hush. " * 20, "One é", "Two", "Three", "Four", "Five")
    assert cache_of(server, "a", longer) == {"n": n_first, "matched_n": n_first, "source": "slot"}
    assert cache_of(server, "another's", longer) == {"n": 0, "matched_n": 0}
    longer[2]["content"] = "Twice"
    n_same = 1 + len(f"[system]{'Hush. ' * 20}\n[user]One é\n[assistant]Tw".encode())
    assert cache_of(server, "a", longer) == {
        "n": n_same - 1,  # The head needs the last one's hidden row.
        "matched_n": n_same,
        "source": "memory",
        "changed_part": "assistant",
        "changed_message": 2,
    }
    assert (
        f"{n_same} matched and {n_same - 1} reused from memory, first difference in message 2 (as"
        in server.log
    )
    assert metric(server, 'paceline:prompt_tokens_reused_total{source="memory"}') >= n_same - 1
    assert metric(server, 'paceline:prompt_changes_total{part="assistant"}') >= 1
    assert cache_of(server, "a", longer, cache_prompt=False) == {"n": 0, "matched_n": 0}


def test_a_change_in_the_tools_is_in_no_message(server):
    cache_of(server, "b", chat("Hush.", "One"), tools=[TOOL])
    other = TOOL | {"function": {"name": "look", "description": "Sees"}}
    found = cache_of(server, "b", chat("Hush.", "One"), tools=[other])
    assert (found["changed_part"], "changed_message" in found) == ("tools", False)
    assert "first difference in the tools" in server.log


def test_the_doctor_finds_the_same_in_the_log_and_in_the_metrics(server, tmp_path):
    for minute in range(3):
        cache_of(server, "c", chat(f"It is 10:0{minute}. " + "Hush. " * 150, "One"))
    (path := tmp_path / "log").write_text(server.log)
    logged, counted = (
        [finding for finding in findings if finding.topic == "cache"]
        for findings in (of_log(path, None), of_url(server.url, None, None, None))
    )
    assert logged[0] == counted[0]
    assert logged[1].value == counted[1].value > 1800
    assert "role system, mostly message 0" in logged[1].message
    assert "Hush" not in server.log + server.client.get("/metrics").text


def test_a_match_that_no_checkpoint_serves_is_told_apart(models, tmp_path):
    with serving("-m", models["hybrid"], "-np", 1, "-n", 1, "--ctx-checkpoints", 0) as server:
        replies = [server.post("/completion", prompt="Hush. " * 200 + end) for end in ("One", "Two")]
        (path := tmp_path / "log").write_text(server.log)
    assert (replies[1]["timings"]["cache_matched_n"], replies[1]["timings"]["cache_n"]) == (1201, 0)
    (warning,) = (one for one in of_log(path, None) if (one.topic, one.severity) == ("cache", "warning"))
    assert (warning.value, "--ctx-checkpoints" in warning.advice) == (1201, True)
