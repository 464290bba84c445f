"""A server under measurement: any that speaks llama-server's HTTP."""

import json
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import psutil

from paceline.core.errors import PacelineError

PATIENCE_SECONDS = 900  # for a load, which may include a download, or for the next token


@dataclass(frozen=True)
class Sample:
    """One streamed answer, timed by the client."""

    n_tokens: int
    first_token_s: float
    last_token_s: float
    n_drafted: int
    n_accepted: int


class Server:
    def __init__(self, name: str, process: subprocess.Popen[bytes], client: httpx.Client) -> None:
        self.name, self._process, self._client = name, process, client

    def ask(self, path: str, body: object = None) -> Any:
        with self._request(path, body) as response:
            return json.loads(response.read())

    def generate(self, prompt: str, n_tokens: int) -> Sample:
        """Greedy, with nothing reused from earlier requests."""
        body = {
            "prompt": prompt,
            "n_predict": n_tokens,
            "temperature": 0,
            "cache_prompt": False,
            "stream": True,
        }
        start = time.perf_counter()
        with self._request("/completion", body) as response:
            # Parsing waits until the end: the client shares the server's cores.
            arrivals = [(time.perf_counter() - start, data) for data in response.iter_bytes()]
        last = json.loads(b"".join(data for _, data in arrivals).rpartition(b"\ndata: ")[2])
        if "timings" not in last:
            raise PacelineError(f"{self.name} did not finish its answer: {last}")
        drafts = (last["timings"].get(name, 0) for name in ("draft_n", "draft_n_accepted"))
        first_token_s = next(at for at, data in arrivals if b"data: " in data)
        return Sample(last["tokens_predicted"], first_token_s, arrivals[-1][0], *drafts)

    def peak_bytes(self) -> int | None:
        """Peak resident memory, summed over its processes. Only Linux keeps that figure."""
        family = [
            psutil.Process(self._process.pid),
            *psutil.Process(self._process.pid).children(recursive=True),
        ]
        with suppress(OSError):
            statuses = "".join(Path(f"/proc/{process.pid}/status").read_text() for process in family)
            return 1024 * sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses)))
        return None

    def wait_until_healthy(self) -> bool:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if self._client.get("/health").is_success:
                    return True
            time.sleep(0.1)
        return False

    @contextmanager
    def _request(self, path: str, body: object) -> Iterator[httpx.Response]:
        try:
            with self._client.stream("GET" if body is None else "POST", path, json=body) as response:
                if response.is_error:
                    raise PacelineError(
                        f"{self.name} refused {path}: {response.read().decode(errors='replace')}"
                    )
                yield response
        except httpx.TransportError as error:
            raise PacelineError(f"{self.name} stopped answering {path}: {error!r}") from None


@contextmanager
def start_server(name: str, command: Sequence[str]) -> Iterator[Server]:
    """On a free loopback port, and healthy. It is killed when the block ends."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # A connection for each request, since servers close idle ones at different times.
    client = httpx.Client(
        base_url=f"http://127.0.0.1:{port}",
        timeout=PATIENCE_SECONDS,
        trust_env=False,
        headers={"Connection": "close"},
    )
    with client, tempfile.TemporaryFile() as log:
        try:
            command = [*command, "--host", "127.0.0.1", "--port", str(port)]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        except OSError as error:
            raise PacelineError(f"cannot run {command[0]}: {error.strerror}") from None
        try:
            server = Server(name, process, client)
            if not server.wait_until_healthy():
                log.seek(0)
                ending = b"".join(log.readlines()[-5:]).decode(errors="replace").rstrip()
                raise PacelineError(f"{name} did not start. Its log ends:\n{ending}")
            yield server
        finally:
            process.kill()
            process.wait()
