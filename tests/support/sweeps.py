"""Running `paceline sweep`."""

import json
import subprocess
import sys

SWEEP = [sys.executable, "-m", "paceline", "sweep"]


def sweep(folder, options, *server, fails=False):
    command = [*SWEEP, *options, "--out", folder, *(["--", *server] if server else [])]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)
    assert (done.returncode != 0, "Traceback" in done.stderr) == (fails, False), done.stderr
    return done.stderr if fails else json.loads((folder / "summary.json").read_text())
