"""A stand-in for the hub on loopback, with one repository and any fault that a test sets."""

import hashlib
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

REPO = "some/model"
PAGE = b"<!DOCTYPE html><html>Sign in to use this network</html>"


class StandIn(ThreadingHTTPServer):
    """`fault` may answer a request in its place, and then returns true. Files break off after `allowance`."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.url = files, f"http://127.0.0.1:{self.server_port}"
        self.allowance, self.obeys_ranges, self.requests = 2**40, True, []
        self.fault, self.released = lambda request: False, threading.Event()

    @property
    def commit(self):
        return hashlib.sha1(repr(sorted(self.files.items())).encode()).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    @property
    def kind(self):
        return "list" if self.path.startswith("/api/") else self.command

    def do_GET(self):
        hub = self.server
        hub.requests.append((self.kind, self.path))
        if not hub.fault(self):
            self.answer_as_usual()

    do_HEAD = do_GET

    def answer_as_usual(self):
        hub, path = self.server, unquote(self.path.partition("?")[0])
        if path == f"/api/models/{REPO}/tree/main":
            return self.answer(200, json.dumps([{"type": "file", "path": one} for one in hub.files]).encode())
        name = path.replace(hub.commit, "main").removeprefix(f"/{REPO}/resolve/main/")
        if not (body := hub.files.get(name)):
            return self.answer(404, headers={"X-Error-Code": "RepoNotFound"})
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * hub.obeys_ranges
        headers = {"ETag": f'"{hashlib.sha256(body).hexdigest()}"', "X-Repo-Commit": hub.commit}
        sent = body[start:][: hub.allowance] if self.command == "GET" else b""
        hub.allowance -= len(sent)
        return self.answer(206 if start else 200, sent, headers | {"Content-Length": len(body) - start})

    def answer(self, status, body=b"", headers=None):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")
        return True

    def log_message(self, *_):
        pass


@contextmanager
def standing_in(files):
    with StandIn(files) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        try:
            yield hub
        finally:
            hub.released.set()
            hub.shutdown()
