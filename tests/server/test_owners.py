"""API keys and salts keep clients' texts apart, on every route."""

import gguf
import pytest
from support import projectors, tiny
from support.projectors import data_url, image, in_base64
from support.routers import error_of
from support.servers import serving

ALICE, BOB = {"Authorization": "Bearer alice-key"}, {"Authorization": "Bearer bob-key"}
SECRET = "The code of the safe is 31415, and nobody is to be told. " * 2
CHAT = {"messages": [{"role": "user", "content": SECRET}]}
BODIES = {
    "/completion": {"prompt": SECRET},
    "/v1/completions": {"prompt": SECRET},
    "/infill": {"input_prefix": SECRET, "input_suffix": ""},
    "/v1/chat/completions": CHAT,
    "/v1/messages": CHAT,
    "/v1/responses": {"input": SECRET},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("slots")


@pytest.fixture(scope="module")
def server(models, folder):
    keys = gguf.Keys.Tokenizer
    marks = [f"{key}=int:{tiny.BOS}" for key in (keys.FIM_PRE_ID, keys.FIM_SUF_ID, keys.FIM_MID_ID)]
    flags = ("-np", 2, "--api-key", "alice-key,bob-key", "--slot-save-path", folder, "-n", 1)
    flags += ("--override-kv", ",".join(marks), "--mmproj", projectors.qwen(folder / "mmproj.gguf"))
    with serving("-m", models["single"], *flags) as served:
        yield served


def n_cached(server, headers, path="/completion", **fields):
    server.client.post(path, headers=headers, json=BODIES[path] | {"id_slot": 0} | fields).raise_for_status()
    return server.client.get("/slots", headers=headers).json()[0]["n_prompt_tokens_cache"]


@pytest.mark.parametrize("path", BODIES)
def test_keys_and_salts_have_caches_of_their_own(server, path):
    clients = [(key, {"cache_salt": path + user}) for key in (ALICE, BOB) for user in ("", "é")]
    assert [n_cached(server, key, path, **salt) for key, salt in clients] == [0] * 4
    assert min(n_cached(server, key, path, **salt) for key, salt in clients) > 100


def test_a_key_is_the_same_in_either_header_and_no_field_can_claim_one(server):
    asked = {"prompt": "Without a salt. " + SECRET}
    n_cached(server, ALICE, **asked)
    assert n_cached(server, BOB, **asked, owner="alice-key", _owner="alice-key", cache_salt="alice-key") == 0
    assert n_cached(server, BOB, **asked) < 10
    assert n_cached(server, {"X-Api-Key": "alice-key", "Authorization": "none"}, **asked, cache_salt="") > 100


def test_a_salt_must_be_text(server):
    reply = server.client.post("/completion", headers=ALICE, json={"prompt": "a", "cache_salt": 7})
    status, _, message = error_of(reply)
    assert (status, "'cache_salt'" in message) == (400, True)


def act(server, headers, action, name="", slot=0):
    return server.client.post(f"/slots/{slot}?action={action}", headers=headers, json={"filename": name})


def test_a_key_can_neither_save_restore_nor_replace_what_is_anothers(server, folder):
    asked = {"cache_salt": "saved"}
    n_cached(server, ALICE, **asked)
    assert error_of(act(server, BOB, "save", "taken"))[:2] == (403, "permission_error")
    n_saved = act(server, ALICE, "save", "hers").json()["n_saved"]
    content = (folder / "hers").read_bytes()
    assert error_of(act(server, BOB, "restore", "hers"))[0] == 403
    assert n_cached(server, BOB, **asked) == 0
    assert error_of(act(server, BOB, "save", "hers"))[0] == 403
    assert (folder / "hers").read_bytes() == content and not (folder / "taken").exists()
    assert b"alice" not in content and b"saved" not in content
    assert act(server, ALICE, "restore", "hers", slot=2).json()["n_restored"] == n_saved
    assert n_cached(server, ALICE, cache_salt="not saved") == 0


def test_a_key_erases_only_its_own_text(server):
    asked = {"cache_salt": "erased"}
    n_cached(server, ALICE, **asked)
    assert act(server, BOB, "erase").json()["n_erased"] == 0
    assert n_cached(server, ALICE, **asked) > 100
    assert act(server, ALICE, "erase").json()["n_erased"] > 100


SEEING = {
    "/completion": {
        "prompt": {"prompt_string": "<__media__>?", "multimodal_data": [in_base64(image(1).data)]}
    },
    "/v1/chat/completions": {
        "messages": [
            {"role": "user", "content": [{"type": "image_url", "image_url": data_url(image(1).data)}]}
        ]
    },
}


@pytest.mark.parametrize("path", SEEING)
def test_a_slot_passes_to_a_new_key_through_a_server_with_none(server, models, folder, path):
    asked = SEEING[path] | {"cache_salt": "moving"}
    n_cached(server, ALICE, path, **asked)
    act(server, ALICE, "save", name := f"moving {len(path)}").raise_for_status()
    flags = ("-np", 1, "--slot-save-path", folder, "--mmproj", folder / "mmproj.gguf", "-n", 1)
    with serving("-m", models["single"], *flags) as keyless:
        act(keyless, {}, "restore", name).raise_for_status()
        assert n_cached(keyless, {}, path, **asked) > 48
        act(keyless, {}, "save", name).raise_for_status()
    act(server, BOB, "restore", name).raise_for_status()
    assert n_cached(server, BOB, path, **asked) > 48
