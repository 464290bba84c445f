"""What a real browser's pages can do. `stranger.example` leads to the server, as after DNS rebinding."""

import json

from support.servers import eventually, serving

STATUS = "([url, options]) => fetch(url, options).then(reply => reply.status, () => 'hidden')"
ASKING = {"method": "POST", "body": json.dumps({"prompt": "Hi", "n_predict": 1})}


def test_a_local_page_may_call_with_a_key_and_json(page, server):
    page.goto(f"{server.url.replace('127.0.0.1', 'localhost')}/health")
    headers = {"Content-Type": "application/json", "Authorization": "Bearer none"}
    assert page.evaluate(STATUS, [f"{server.url}/completion", ASKING | {"headers": headers}]) == 200


def test_a_strangers_page_may_not_call_by_either_name(page, server):
    assert page.goto(server.url.replace("127.0.0.1", "stranger.example")).status == 403
    for headers in ({}, {"X-Forwarded-For": "192.168.1.7", "Connection": "close"}):
        assert page.evaluate(STATUS, ["/props", {"headers": headers}]) == 403
        assert page.evaluate(STATUS, ["/completion", ASKING | {"headers": headers}]) == 403
    n_refused = server.log.count("may not call")
    assert page.evaluate(STATUS, [f"{server.url}/completion", ASKING]) == "hidden"
    eventually(lambda: server.log.count("may not call") > n_refused)


def test_a_strangers_page_may_not_read_a_server_that_is_open_to_a_network(page, tmp_path):
    """A Unix socket counts as such an opening, so the test needs no port beyond loopback."""
    with serving("--models-dir", tmp_path, "--host", f"127.0.0.1,{tmp_path}/s.sock") as server:
        assert page.goto(server.url.replace("127.0.0.1", "stranger.example")).status == 403
        disguise = {"Accept-Language": "", "Sec-Fetch-Mode": "cors", "Connection": "close"}
        for headers in ({}, disguise):
            assert page.evaluate(STATUS, ["/models", {"headers": headers}]) == 403
        assert server.client.get("/models", headers={"Host": "stranger.example"}).status_code == 200
