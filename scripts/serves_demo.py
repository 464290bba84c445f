"""Fail unless this environment's `paceline-server` serves the demo, drafting, on the flat kernels."""

import sys
from pathlib import Path

from paceline.tools.sweep.server import start_server

with start_server("Paceline", [str(Path(sys.executable).with_name("paceline-server"))]) as server:
    messages = [{"role": "user", "content": "Explain how a bicycle works."}]
    timings = server.ask("/v1/chat/completions", {"messages": messages, "max_tokens": 48, "temperature": 0})[
        "timings"
    ]
    kernels, n_accepted = server.ask("/props")["paceline"]["kernels"], timings.get("draft_n_accepted", 0)
    has_page = server.client.get("/").is_success
print(f"{n_accepted} drafted tokens accepted, on the {kernels} kernels")
sys.exit(0 if n_accepted and kernels != "ggml" and has_page else "That is not a sound installation.")
