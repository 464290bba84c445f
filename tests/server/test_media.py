"""Images and sounds over HTTP."""

import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from urllib.parse import quote

import anthropic
import openai
import pytest
from support import projectors, tiny
from support.projectors import data_url, image, in_base64, tone
from support.routers import error_of
from support.servers import metric, serving

from paceline.core import limits

PNG, OTHER = image(1).data, image(2).data
LETTERS = [word for letter in b"nopqrstuvwxyz" for word in ("-l", f"{letter}+8")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeing")
    tiny.hybrid(folder / "tiny-Q8_0.gguf", quant=tiny.Q8_0)
    projectors.qwen(folder / "mmproj-tiny-F32.gguf")
    (folder / "media").mkdir()
    (folder / "media" / "my cat.png").write_bytes(PNG)
    (folder / "private.png").write_bytes(PNG)
    (folder / "media" / "link.png").symlink_to(folder / "private.png")
    return folder


def flags(folder, *more):
    return "-m", folder / "tiny-Q8_0.gguf", "--temp", 0, "--ignore-eos", "--spec-draft-fixed", *LETTERS, *more


@pytest.fixture(scope="module")
def server(folder):
    with serving(*flags(folder, "--media-path", folder / "media", "--metrics")) as served:
        yield served


def asking(url, **fields):
    content = [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": url}}]
    return {"messages": [{"role": "user", "content": content}], "max_tokens": 30} | fields


def seen(server, url):
    """What the first token's log-probability is, which any change in the image moves."""
    reply = server.post("/v1/chat/completions", **asking(url, logprobs=True, max_tokens=1))
    return reply["choices"][0]["logprobs"]["content"][0]["logprob"]


def refusal(server, url):
    return error_of(server.client.post("/v1/chat/completions", json=asking(url)))


def test_every_api_gives_the_same_answer(server):
    client, url = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none"), data_url(PNG)
    chat = client.chat.completions.create(model="", **asking(url))
    parts = [{"type": "input_text", "text": "See"}, {"type": "input_image", "image_url": url}]
    response = client.responses.create(
        model="", input=[{"role": "user", "content": parts}], max_output_tokens=30
    )
    source = {"type": "base64", "media_type": "image/png", "data": in_base64(PNG)}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "See"}, {"type": "image", "source": source}]}
    ]
    claude = anthropic.Anthropic(base_url=server.url, api_key="none").messages
    written = server.post("/apply-template", **asking(url))["prompt"]
    native = server.post(
        "/completion", prompt={"prompt_string": written, "multimodal_data": [source["data"]]}, n_predict=30
    )
    assert written == f"[user]See{server.get('/props')['media_marker']}\n[assistant]"
    texts = response.output_text, claude.create(model="", messages=messages, max_tokens=30).content[0].text
    assert {*texts, native["content"]} == {chat.choices[0].message.content}
    assert claude.count_tokens(model="", messages=messages).input_tokens == chat.usage.prompt_tokens > 48
    assert native["timings"]["draft_n"] and seen(server, url) != seen(server, data_url(OTHER))


def test_the_projector_is_described(server):
    props = server.get("/props")
    assert props["modalities"] == {"vision": True, "video": False, "audio": False}
    assert props["paceline"]["memory"]["CPU"]["projector"] > 500_000
    assert server.get("/v1/models")["data"][0]["architecture"]["input_modalities"] == ["text", "image"]


def test_a_tools_screenshot_is_seen(server):
    def count(*blocks):
        messages = [
            {"role": "user", "content": "Look"},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "shoot", "input": {}}]},
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "a", "content": list(blocks)}],
            },
        ]
        return server.post("/v1/messages/count_tokens", messages=messages)["input_tokens"]

    def responses_count(*parts):
        call = {"type": "function_call", "call_id": "a", "name": "shoot", "arguments": "{}"}
        items = [
            {"role": "user", "content": "Look"},
            call,
            {"type": "function_call_output", "call_id": "a", "output": list(parts)},
        ]
        return server.post("/v1/responses/input_tokens", input=items)["input_tokens"]

    text, n_added = {"type": "text", "text": "Here"}, 48 + len("<|vision_start|><|vision_end|>")
    assert (
        count(text, {"type": "image", "source": {"type": "base64", "data": in_base64(PNG)}}) - count(text)
        == n_added
    )
    assert (
        responses_count(text, {"type": "input_image", "image_url": data_url(PNG)}) - responses_count(text)
        == n_added
    )


def test_an_answer_goes_on_after_its_worker_is_killed(server):
    def streamed(midway):
        with server.stream("/v1/chat/completions", **asking(data_url(PNG), max_tokens=1500)) as events:
            first = list(islice(events, 20))
            midway()
            return "".join(one["choices"][0]["delta"].get("content") or "" for one in [*first, *events][:-1])

    assert streamed(lambda: None) == streamed(lambda: server.worker.send_signal(signal.SIGKILL))
    assert metric(server, "paceline:resumed_requests_total") == 1


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (data_url(PNG[:200]), "attachment 0: the image is damaged"),
        (data_url(b"%PDF-1.4 and so on"), "none of the formats"),
        (data_url(tone(440)), "none of the formats"),
        (data_url(b""), "none of the formats"),
        (data_url(PNG, "text/plain"), "must begin data:image/"),
        ("data:image/png,abc", "must begin data:image/"),
        ("café", "neither a URL nor valid base64"),
        ("http://127.0.0.1:1/cat.png", "--media-fetch"),
        *(
            (f"file://{name}", "inside --media-path")
            for name in ("../private.png", "link.png", "gone", "", "a\0")
        ),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_bad_image_is_refused_and_the_next_is_served(server, url, cause):
    worker, (status, _, message) = server.worker, refusal(server, url)
    assert status == 400 and cause in message
    assert seen(server, data_url(PNG)) < 0 and server.worker == worker


def test_a_file_and_a_label_of_another_format_change_nothing(server):
    assert (
        seen(server, "file://my%20cat.png")
        == seen(server, data_url(PNG, "image/jpeg"))
        == seen(server, data_url(PNG))
    )


def test_base64_may_be_spelled_for_a_url(server):
    plain = in_base64(PNG)
    assert {"+", "/"} <= set(plain)
    spellings = plain.replace("+", "-").replace("/", "_").rstrip("="), quote(plain, safe="")
    assert {seen(server, f"data:image/png;base64,{one}") for one in spellings} == {seen(server, plain)}


def session(urls):
    """An agent's history, with a screenshot in each result."""
    messages = [{"role": "user", "content": "Go"}]
    for url in urls:
        call = {"id": "a", "function": {"name": "shoot", "arguments": "{}"}}
        result = {"role": "tool", "content": [{"type": "image_url", "image_url": {"url": url}}]}
        messages += [{"role": "assistant", "tool_calls": [call]}, result]
    return messages


def test_many_images_are_seen_and_past_the_limit_only_the_oldest_are_left_out(server):
    dot = data_url(image(1, (8, 8)).data)
    many = server.post("/apply-template", messages=session([dot] * 257))
    assert (many["prompt"].count("<__media__>"), "warnings" in many) == (257, False)
    prompt = server.post("/apply-template", messages=session([dot] * (limits.MEDIA + 2)))["prompt"]
    assert (prompt.count("<__media__>"), prompt.partition("<__media__>")[0].count("left out")) == (
        limits.MEDIA,
        2,
    )
    body = asking(dot)
    body["messages"][0]["content"] *= limits.MEDIA + 1
    assert f"limit of {limits.MEDIA}" in error_of(server.client.post("/v1/chat/completions", json=body))[2]


def test_screenshots_do_not_count_against_the_limit_on_text(server):
    files = [image(seed, (56, 56)).data + bytes(3 * 2**20) for seed in range(12)]
    messages, native = session(map(data_url, files)), {"multimodal_data": list(map(in_base64, files))}
    native["prompt_string"] = server.post("/apply-template", messages=messages)["prompt"]
    usage = server.post("/v1/chat/completions", messages=messages, max_tokens=1)["usage"]
    assert (
        server.post("/completion", prompt=native, n_predict=1)["tokens_evaluated"] == usage["prompt_tokens"]
    )
    wordy = {"messages": [{"role": "user", "content": "a " * (limits.BODY_BYTES // 2)}]}
    assert error_of(server.client.post("/v1/chat/completions", json=wordy))[0] == 413


@pytest.mark.parametrize(
    "url", ["file://gone.png", data_url(b"<svg/>"), data_url(PNG, "application/pdf")], ids=len
)
def test_an_earlier_image_that_cannot_be_read_is_left_out(server, url):
    later = [{"role": "assistant", "content": "Yes"}, {"role": "user", "content": "More"}]
    reply = server.post("/apply-template", messages=asking(url)["messages"] + later)
    assert "[attachment left out: it could not be read]" in reply["prompt"]
    assert "attachment 0" in reply["warnings"][0]


def test_an_image_that_the_template_drops_is_named(folder):
    with serving(*flags(folder, "--chat-template", "{{ messages[-1].content }}")) as server:
        messages = asking(data_url(PNG))["messages"] * 2
        warnings = server.post("/apply-template", messages=messages)["warnings"]
    assert warnings == ["the template leaves out 1 of the images and sounds"]


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        moved = {"/moved": "/cat.png", "/loop": "/loop"}.get(self.path)
        self.send_response(302 if moved else 404 if self.path == "/gone" else 200)
        self.send_header("Location", moved or "")
        self.end_headers()
        self.wfile.write(PNG)
        try:
            while self.path == "/endless":
                self.wfile.write(bytes(2**20))
        except OSError:
            pass

    def log_message(self, *_):
        pass


def test_fetching_is_bounded_and_keeps_off_private_addresses(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        site.paths, at = [], f"http://localhost:{site.server_port}"
        with serving(*flags(folder, "--media-fetch")) as server:
            assert "private address" in refusal(server, f"{at}/cat.png")[2] and not site.paths
        with serving(*flags(folder, "--media-fetch", "--media-allow-private-urls")) as server:
            assert seen(server, f"{at}/moved") == seen(server, data_url(PNG))
            for path, cause in (
                ("gone", "status 404"),
                ("loop", "redirects"),
                ("endless", "passes the limit"),
            ):
                assert cause in refusal(server, f"{at}/{path}")[2]
        site.shutdown()


def test_audio_takes_the_same_path(folder, tmp_path):
    def heard(data):
        content = [{"type": "input_audio", "input_audio": {"data": in_base64(data), "format": "wav"}}]
        body = {"messages": [{"role": "user", "content": content}], "max_tokens": 20, "logprobs": True}
        return server.client.post("/v1/chat/completions", json=body)

    with serving(*flags(folder, "--mmproj", projectors.whisper(tmp_path / "ears.gguf"))) as server:
        low, high, again = (heard(tone(hertz)).json() for hertz in (200, 2000, 2000))
        assert (
            low["choices"][0]["logprobs"] != high["choices"][0]["logprobs"] == again["choices"][0]["logprobs"]
        )
        assert again["timings"]["prompt_n"] < 20 < high["timings"]["prompt_n"] and high["timings"]["draft_n"]
        linked = {"type": "audio_url", "audio_url": {"url": data_url(tone(200), "audio/wav")}}
        body = {"messages": [{"role": "user", "content": [linked]}], "max_tokens": 20, "logprobs": True}
        assert server.post("/v1/chat/completions", **body)["choices"] == low["choices"]
        native = {"prompt_string": "<__media__>", "multimodal_data": [in_base64(tone(200))]}
        assert server.post("/completion", prompt=native, n_predict=1)["tokens_evaluated"] > 20
        assert "none of WAV" in error_of(heard(PNG))[2] and all(
            "0.1 to 600" in error_of(heard(tone(9, seconds)))[2] for seconds in (601, 1 / 8000)
        )
        assert refusal(server, data_url(PNG))[0] == 501


def test_a_projector_on_which_libmtmd_aborts_is_left_out(folder, tmp_path):
    with serving(*flags(folder, "--mmproj", projectors.qwen(tmp_path / "odd.gguf", aborts=True))) as server:
        assert "Serving without images or audio" in server.log and refusal(server, data_url(PNG))[0] == 501
        assert server.post("/completion", prompt="Hi", n_predict=3)["tokens_predicted"] == 3
