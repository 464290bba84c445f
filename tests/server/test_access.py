"""API keys, CORS, a prefix and TLS. No model is needed to be refused, so these routers load none."""

import ssl
import subprocess

import httpx
import pytest
from support.routers import error_of
from support.servers import eventually, refusal, serving

from paceline.api import adapters, metrics, models, page, slots, status, unsupported
from paceline.api.generation.routes import ROUTERS

KEYS = ("first-secret", "zweiter-schlüssel")
BEARER = {"Authorization": f"Bearer {KEYS[0]}"}
FRIEND, STRANGER = "https://friend.example", "https://stranger.example"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    presets = tmp_path_factory.mktemp("guarded") / "presets.ini"
    presets.write_text("[one]\nmodel = one.gguf\napi-key = preset-secret\nhf-token = hub-secret\n")
    flags = ("--models-preset", presets, "--api-key", ",".join(KEYS), "--api-prefix", "/llm/", "-v")
    with serving(*flags, "--cors-origins", f"https://other.example, {FRIEND}", wait=False) as served:
        yield served


def test_every_route_but_health_and_the_page_needs_a_key(guarded):
    others = (adapters, metrics, models, page, slots, status, unsupported)
    routers = (*ROUTERS, models.management, *(module.router for module in others))
    calls = {
        (way, route.path) for each in routers for route in each.routes for way in route.methods - {"HEAD"}
    }
    answers = {(way, path): guarded.client.request(way, f"/llm{path}") for way, path in calls}
    public = {path for (_, path), answer in answers.items() if answer.status_code != 401}
    assert public == {"/health", "/v1/health", *page.FILES}
    assert all(answers["GET", path].status_code == 200 for path in public)
    assert error_of(answers["GET", "/v1/models"]) == (401, "authentication_error", "Invalid API Key")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (BEARER, 200),
        ({"Authorization": KEYS[0]}, 200),
        ({"X-Api-Key": KEYS[1].encode()}, 200),
        ({"Authorization": "Bearer unset", "X-Api-Key": KEYS[0]}, 200),
        ({"Authorization": "Bearer first"}, 401),
        ({"Authorization": "Bearer preset-secret"}, 401),
        ({"X-Api-Key": ""}, 401),
    ],
)
def test_a_key_comes_in_either_header(guarded, headers, status):
    assert guarded.client.get("/llm/models", headers=headers).status_code == status


def test_no_secret_is_shown(guarded):
    guarded.client.get("/llm/models", headers={"Authorization": "Bearer mistyped-secret"})
    shown = [guarded.client.get(f"/llm{path}", headers=BEARER).text for path in ("/models", "/props")]
    assert "one.gguf" in shown[0]
    assert not any("secret" in text or "zweiter" in text for text in (*shown, guarded.log))


def test_nothing_is_served_outside_the_prefix(guarded):
    assert guarded.client.get("/models", headers=BEARER).status_code == 404
    assert "Paceline" in guarded.client.get("/llm", follow_redirects=True).text


@pytest.mark.parametrize(
    ("path", "headers", "status", "allowed"),
    [
        ("/models", {"Origin": FRIEND}, 200, FRIEND),
        ("/nowhere", {"Origin": FRIEND}, 404, FRIEND),
        ("/models", {"Origin": STRANGER}, 403, None),
        ("/models", {"Origin": "http://localhost:1", "Host": "localhost:1"}, 200, None),
        ("/models", {"Origin": "http://localhost:2", "Host": "localhost:1"}, 403, None),
        ("/models", {"Origin": STRANGER, "Host": "stranger.example"}, 403, None),
        ("/models", {"Host": "friend.example"}, 200, None),
        ("/models", {"Host": "[::1]:80"}, 200, None),
        ("/models", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, 403, None),
        ("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, 200, None),
    ],
)
def test_only_listed_origins_may_call(guarded, path, headers, status, allowed):
    response = guarded.client.get(f"/llm{path}", headers=BEARER | headers)
    assert (response.status_code, response.headers.get("access-control-allow-origin")) == (status, allowed)


def test_a_preflight_needs_no_key(guarded):
    response = guarded.client.options("/llm/v1/chat/completions", headers={"Origin": FRIEND})
    allowed = [response.headers[f"access-control-allow-{what}"] for what in ("origin", "methods", "headers")]
    assert (response.status_code, allowed) == (200, [FRIEND, "GET, POST, DELETE, OPTIONS", "*"])


def test_any_origin_may_call_by_default(server):
    with server.client.stream(
        "POST",
        "/completion",
        json={"prompt": "Hi", "n_predict": 1, "stream": True},
        headers={"Origin": STRANGER},
    ) as response:
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, STRANGER)


def test_tls_on_a_port_and_a_unix_socket(tmp_path):
    key, certificate, path = tmp_path / "key.pem", tmp_path / "certificate.pem", tmp_path / "s.sock"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    assert "not a PEM certificate" in refusal("--ssl-key-file", certificate, "--ssl-cert-file", certificate)
    flags = ("--models-dir", tmp_path, "--ssl-key-file", key, "--ssl-cert-file", certificate, "--no-ui")
    with serving(*flags, "--host", f"127.0.0.1,{path}", wait=False) as server:
        assert server.url.startswith("https://")
        eventually(path.exists)
        for socket in (None, str(path)):
            transport = httpx.HTTPTransport(verify=ssl.create_default_context(cafile=certificate), uds=socket)
            with httpx.Client(transport=transport, base_url=server.url, timeout=60) as client:
                assert (client.get("/health").status_code, client.get("/").status_code) == (200, 404)
        server.process.terminate()
        assert (server.process.wait(30), path.exists()) == (0, False)
