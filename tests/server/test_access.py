"""API keys, CORS, a prefix and TLS. No model is needed to be refused, so these routers load none."""

import ssl
import subprocess

import httpx
import pytest
from starlette.datastructures import Headers
from support.routers import error_of
from support.servers import eventually, refusal, serving

from paceline.core.settings import Http
from paceline.front.api import adapters, metrics, models, page, slots, status, unsupported
from paceline.front.api.generation.routes import ROUTERS
from paceline.front.api.sites import Sites

KEYS = ("first-secret", "zweiter-schlüssel")
BEARER = {"Authorization": f"Bearer {KEYS[0]}"}
FRIEND, STRANGER = "https://friend.example", "https://stranger.example"
ASKED = {"prompt": "Hi", "n_predict": 1}
RELAYED = {"X-Forwarded-For": "192.168.1.7", "Connection": "close"}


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


def test_a_star_lets_any_site_call(tmp_path):
    with serving("--models-dir", tmp_path, "--cors-origins", "*", wait=False) as server:
        response = server.client.get("/models", headers={"Origin": STRANGER, "Host": "stranger.example"})
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, STRANGER)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": STRANGER},
        {"Origin": "null"},
        {"Origin": f"blob:{STRANGER}"},
        {"Origin": "http://localhost.stranger.example"},
        {"Origin": "http://127.0.0.1.stranger.example:9931"},
        {"Origin": "http://localhost:1@stranger.example"},
        {"Origin": "http://192.168.1.7"},
        {"Host": "stranger.example:9931"},
        {"Host": "localhost.stranger.example."},
        {"Host": "stranger.example:9931", "Origin": "http://stranger.example:9931"},
        {"Host": "stranger.example", "Origin": "http://stranger.example", **RELAYED},
        {"Origin": STRANGER, **RELAYED},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"},
    ],
)
def test_other_sites_are_refused_by_default(server, headers):
    for call in ("GET /props", "POST /completion", "POST /lora-adapters", "OPTIONS /completion"):
        response = server.client.request(*call.split(), json=ASKED, headers=headers)
        status, kind, message = error_of(response)
        assert (status, kind, "--cors-origins" in message) == (403, "permission_error", True)
        assert "access-control-allow-origin" not in response.headers


def test_a_page_cannot_pass_for_a_proxy(server):
    headers = {"Host": "stranger.example", **RELAYED, "Connection": "keep-alive"}
    assert server.client.get("/props", headers=headers).status_code == 403


@pytest.mark.parametrize(
    "origin",
    [
        "http://localhost:3000",
        "https://localhost",
        "http://127.0.0.1:5173",
        "http://[::1]:8080",
        "http://0.0.0.0:8000",
        "http://tauri.localhost",
        "vscode-webview://1a2b3c",
        "vscode-file://vscode-app",
        "app://obsidian.md",
        "chrome-extension://abcdef",
        "file://",
    ],
)
def test_this_machines_pages_and_apps_need_no_flag(server, origin):
    for method in ("OPTIONS", "POST"):
        response = server.client.request(method, "/completion", json=ASKED, headers={"Origin": origin})
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, origin)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "host.docker.internal:9931"},
        {"Host": "host.containers.internal:9931"},
        {"Host": "172.17.0.1:9931"},
        {"Host": "llama:8080"},
        {"Host": "box.local", "Origin": "http://box.local:3000"},
        {"Host": "llm.friend.example", **RELAYED},
        {"Host": "box.lan:8080", "Origin": "http://box.lan:8080", **RELAYED},
        {"Host": "llm.friend.example", "Origin": "https://llm.friend.example", **RELAYED},
        {"Origin": "https://llm.friend.example", "Sec-Fetch-Site": "same-origin"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "cors"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "navigate"},
    ],
)
def test_containers_proxies_and_desktop_apps_need_no_flag(server, headers):
    assert server.client.get("/props", headers=headers).status_code == 200
    assert server.client.post("/completion", json=ASKED, headers=headers).status_code == 200


def test_on_a_network_programs_may_use_any_name_and_pages_may_not():
    def objection(origins="localhost", **headers):
        sites = Sites(Http(host="0.0.0.0", cors_origins=origins))
        return sites.objection("POST", Headers(headers), is_for_page=False)

    assert objection(host="gpu.friend.example:8080") is None
    assert objection(host="192.168.1.7:8080", origin="http://192.168.1.7:8080") is None
    page = {"host": "gpu.friend.example:8080", "origin": "http://gpu.friend.example:8080"}
    advised = objection(**page).partition("--cors-origins ")[2]
    assert advised == "localhost,http://gpu.friend.example:8080"
    assert objection(advised, **page) is None


@pytest.mark.parametrize(
    ("headers", "may_read"),
    [
        ({}, True),
        ({"connection": "keep-alive"}, True),
        ({"connection": "keep-alive", "accept-language": "*", "sec-fetch-mode": "cors"}, True),
        ({"accept-language": "en", "x-forwarded-for": "192.168.1.7"}, True),
        ({"connection": "keep-alive", "accept-language": "en"}, False),
        ({"connection": "keep-alive", "accept-language": "", "x-forwarded-for": "192.168.1.7"}, False),
    ],
    ids=["curl", "httpx", "node", "a proxy", "a page", "a page in disguise"],
)
def test_on_a_network_a_strangers_page_cannot_even_read(headers, may_read):
    def is_allowed(host):
        sites = Sites(Http(host="0.0.0.0"))
        return sites.objection("GET", Headers(headers | {"host": host}), is_for_page=False) is None

    assert (is_allowed("stranger.example:8080"), is_allowed("192.168.1.7:8080")) == (may_read, True)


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
