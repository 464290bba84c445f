"""The real command, on a free loopback port."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

COMMAND = str(Path(sys.executable).with_name("paceline-server"))


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def metric(server, name):
    return float(server.client.get("/metrics").text.partition(f"\n{name} ")[2].split()[0])


class Served:
    def __init__(self, process, log_path):
        self.process, self._log_path = process, log_path
        self.url = eventually(lambda: self._check_alive() and re.search(r"Listening on (\S+)", self.log))[1]
        self.client = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def workers(self):
        found = []
        with suppress(psutil.Error):
            for child in psutil.Process(self.process.pid).children():
                with suppress(psutil.Error):  # It has just ended.
                    found += [child] * ("paceline.worker" in child.cmdline())
        return found

    @property
    def worker(self):
        (worker,) = self.workers
        return worker

    def wait_until_ready(self):
        eventually(lambda: self._check_alive() and self.client.get("/health").is_success, 900)

    def get(self, path):
        return self.client.get(path).raise_for_status().json()

    def post(self, path, **body):
        response = self.client.post(path, json=body)
        assert response.is_success, response.text
        return response.json()

    @contextmanager
    def stream(self, path, **body):
        """An iterator over the events' data."""
        with self.client.stream("POST", path, json=body | {"stream": True}) as response:
            assert response.headers["content-type"] == "text/event-stream", response.read()
            lines = (line.removeprefix("data: ") for line in response.iter_lines() if line)
            yield (line if line == "[DONE]" else json.loads(line) for line in lines)

    def events(self, path, **body):
        with self.stream(path, **body) as events:
            return list(events)

    def _check_alive(self):
        assert self.process.poll() is None, self.log
        return True


@contextmanager
def serving(*flags, environment=None, wait=True, before_start=None):
    """It has a folder of its own for conversations, unless `environment` names one."""
    with tempfile.NamedTemporaryFile() as log, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as own:
        environment = os.environ | {"PACELINE_CONVERSATIONS": own} | (environment or {})
        command = [COMMAND, "--port", "0", "-t", "1", *map(str, flags)]
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment, preexec_fn=before_start)
        try:
            served = Served(process, Path(log.name))
            with served.client:
                if wait:
                    served.wait_until_ready()
                yield served
            assert "Traceback" not in served.log, served.log
        finally:
            process.kill()
            process.wait()


def refusal(*flags, environment=None):
    """The one message of a command that must fail."""
    command = [COMMAND, "--port", "0", "-lv", "1", *map(str, flags)]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=60, env=os.environ | (environment or {})
    )
    assert result.returncode in (1, 2), result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr
