"""A server that does as its flags say: `scripted.py --act ACT`, where the act shows only when it drafts."""

import argparse
import hashlib
import json
import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in ("--port", "--spec-draft-n-max", "--spec-draft-window", "-c", "--collapse-from", "--drag-from"):
    parser.add_argument(flag, type=int, default=0)
parser.add_argument("--act", default="")
parser.add_argument("--always-draft", action="store_true")
parser.add_argument("-ctk", "-ctv", choices=("f16", "q8_0"))
parser.add_argument("--note", "-hft")
given, _ = parser.parse_known_args()
act = given.act if given.spec_draft_n_max else ""
HOSTILE = "=1+1 <script>x</script> | [a](b) @all \x1b[31m "


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.do_GET()
        while act == "hang":
            self.wfile.write(b":\n\n")
            time.sleep(0.05)
        if act == "crash":
            print(HOSTILE, "with", given, flush=True)
            os._exit(1)
        n_tokens, prompt = 3 if act == "stop" else body["max_tokens"], str(body["messages"])
        for index in range(n_tokens):
            seed = "" if act == "loop" else f"{prompt}{index}{act == 'change'}"
            self.send(
                {
                    "choices": [
                        {"delta": {"content": HOSTILE * (not index) + hashlib.md5(seed.encode()).hexdigest()}}
                    ]
                }
            )
            time.sleep(0.1 if 0 < given.drag_from <= given.c else 0.001)
        has_collapsed = act == "collapse" or 0 < given.collapse_from <= given.c
        drafts = {"draft_n": 100, "draft_n_accepted": 1 if has_collapsed else 60}
        drafts = drafts if (given.spec_draft_n_max or given.always_draft) and act != "idle" else {}
        self.send({"choices": [], "timings": {"predicted_n": n_tokens, "prompt_n": len(prompt), **drafts}})

    def send(self, event):
        self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())


ThreadingHTTPServer(("127.0.0.1", given.port), Handler).serve_forever()
