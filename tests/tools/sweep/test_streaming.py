"""The streaming client, against a server that sends the bytes it is told to."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from paceline.tools.sweep.streaming import BrokenError, HungError, Request, StreamingClient

OK, CHUNKED = "HTTP/1.1 200 OK\r\n\r\n", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
EVENT = 'data: {"n": 1}\n\n'


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((self.path, self.headers["authorization"]))
        for part in body["parts"]:
            self.wfile.write(part.encode())
            time.sleep(0.01)
        if body.get("stays"):
            self.rfile.read()


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.seen, served.url = [], f"http://127.0.0.1:{served.server_port}"
        threading.Thread(target=served.serve_forever, args=[0.01]).start()
        yield served
        served.shutdown()


def chunk(text):
    return f"{len(text):x}\r\n{text}\r\n"


def test_events_are_whole_however_they_are_cut(server):
    parts = [CHUNKED, *map(chunk, [':\n\ndata: {"a"', ': 1}\n\ndata: {"b": "\\"error\\""}\n\n'])]
    parts += map(chunk, ["data: [DONE]\n\n", ""])
    (events,) = StreamingClient(server.url, 30).stream("/", [Request({"parts": parts, "stays": True})])
    assert [event.data for event in events] == [{"a": 1}, {"b": '"error"'}]


def test_a_request_waits_for_its_events_or_for_the_others_to_end(server):
    body = {"parts": [OK, *[EVENT] * 5]}
    requests = [Request(body), Request(body, after_events=3), Request(body, after_events=99)]
    first, second, third = StreamingClient(server.url, 30).stream("/", requests)
    assert first[2].at_s < second[0].at_s
    assert max(first[-1].at_s, second[-1].at_s) < third[0].at_s


def test_a_prefix_and_credentials_reach_the_server(server):
    requests = [Request({"parts": [OK]})]
    StreamingClient(f"{server.url}/api/", 30, "key").stream("/a", requests)
    StreamingClient(server.url.replace("//", "//me:pw@"), 30).stream("/a", requests)
    assert server.seen[-2:] == [("/api/a", "Bearer key"), ("/a", "Basic bWU6cHc=")]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"parts": ["HTTP/1.1 503 No\r\n\r\nloading"]}, "it answered 503: loading"),
        ({"parts": [CHUNKED, chunk(EVENT)]}, "closed before the answer ended"),
        ({"parts": []}, "closed before the answer ended"),
        ({"parts": ["hello\r\n"]}, "not HTTP"),
        ({"parts": [OK, "data: {oops\n\n"]}, "not JSON"),
        ({"parts": [OK, 'data: {"error": "full"}\n\n'], "stays": True}, 'it gave an error: "full"'),
    ],
)
def test_a_broken_answer(server, body, message):
    with pytest.raises(BrokenError, match=message):
        StreamingClient(server.url, 30).stream("/", [Request(body)])


def test_pings_do_not_hide_a_hang(server):
    with pytest.raises(HungError, match=r"nothing for 0\.2 s"):
        StreamingClient(server.url, 0.2).stream("/", [Request({"parts": [OK, ":\n\n"], "stays": True})])
