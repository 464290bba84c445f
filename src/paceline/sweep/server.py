"""A server under measurement: any that speaks llama-server's HTTP."""

import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import httpx
import psutil

from paceline.core.errors import PacelineError

PACELINE = (sys.executable, "-m", "paceline", "serve")
PATIENCE_SECONDS = 900  # for a load, which may include a download, or for the next token


class NeverReadyError(PacelineError):
    """It runs, and has not become healthy."""


@dataclass(frozen=True)
class Sample:
    """Answers that were streamed together, timed by the client."""

    n_tokens: int
    n_timed: int  # those that came after `started_s`
    started_s: float  # when every stream had its first token
    ended_s: float
    n_drafted: int
    n_accepted: int


class Server:
    def __init__(self, name: str, process: psutil.Popen, client: httpx.Client, log: IO[bytes]) -> None:
        self.name, self.process, self.client, self._log = name, process, client, log
        self.load_s = 0.0  # from its start until it was healthy

    def ask(self, path: str, body: object = None) -> Any:
        with self._request(path, body) as response:
            return json.loads(response.read())

    def generate(self, bodies: Sequence[Mapping[str, object]]) -> Sample:
        """Streams these `/completion` requests at once."""
        with ThreadPoolExecutor(len(bodies)) as pool:
            streams = list(pool.map(partial(self._stream, time.perf_counter()), bodies))
        # Parsing waits until the end: the client shares the server's cores.
        answers = [list(_events(stream)) for stream in streams]
        endings: list[Any] = [answer[-1][1] if answer else {} for answer in answers]
        if (broken := next((ending for ending in endings if "timings" not in ending), None)) is not None:
            raise PacelineError(f"{self.name} did not finish its answer: {broken}")
        started_s = max(answer[0][0] for answer in answers)
        n_early = sum(
            max([1, *(event["tokens_predicted"] for at, event in answer if at <= started_s)])
            for answer in answers
        )
        n_tokens = sum(ending["tokens_predicted"] for ending in endings)
        drafts = (sum(e["timings"].get(name, 0) for e in endings) for name in ("draft_n", "draft_n_accepted"))
        return Sample(n_tokens, n_tokens - n_early, started_s, max(a[-1][0] for a in answers), *drafts)

    def peak_bytes(self) -> int | None:
        """Peak resident memory, summed over its processes. Only Linux keeps that figure."""
        with suppress(OSError, psutil.Error):
            family = [self.process, *self.process.children(recursive=True)]
            statuses = "".join(Path(f"/proc/{process.pid}/status").read_text() for process in family)
            return 1024 * sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses)))
        return None

    def last_words(self) -> str:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()
        # A usage may follow the cause.
        errors = [line for line in lines[-40:-5] if re.search("error|failed", line, re.I)]
        return "\n".join([*errors[:3], *lines[-5:]]).rstrip()

    def wait_until_healthy(self, patience_s: float) -> None:
        start = time.perf_counter()
        while self.process.poll() is None and time.perf_counter() < start + patience_s:
            with suppress(httpx.TransportError):
                if self.client.get("/health", timeout=patience_s).is_success:
                    self.load_s = time.perf_counter() - start
                    return
            time.sleep(0.05)
        kind = NeverReadyError if self.process.poll() is None else PacelineError
        raise kind(f"{self.name} did not start. Its log ends:\n{self.last_words()}")

    def _stream(self, start: float, body: Mapping[str, object]) -> list[tuple[float, bytes]]:
        with self._request("/completion", {**body, "stream": True}) as response:
            return [(time.perf_counter() - start, data) for data in response.iter_bytes()]

    @contextmanager
    def _request(self, path: str, body: object) -> Iterator[httpx.Response]:
        try:
            with self.client.stream("GET" if body is None else "POST", path, json=body) as response:
                if response.is_error:
                    raise PacelineError(
                        f"{self.name} refused {path}: {response.read().decode(errors='replace')}"
                    )
                yield response
        except httpx.TransportError as error:
            raise PacelineError(f"{self.name} stopped answering {path}: {error!r}") from None


def _events(arrivals: Sequence[tuple[float, bytes]]) -> Iterator[tuple[float, Any]]:
    """Each server-sent event, with the time at which it was complete."""
    rest = b""
    for at, data in arrivals:
        *lines, rest = (rest + data).split(b"\n")
        yield from ((at, json.loads(line[6:])) for line in lines if line.startswith(b"data: "))


@contextmanager
def start_server(name: str, command: Sequence[str], patience_s: float = PATIENCE_SECONDS) -> Iterator[Server]:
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
    with client, tempfile.TemporaryFile("a+b") as log:
        try:
            command = [*command, "--host", "127.0.0.1", "--port", str(port)]
            process = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        except OSError as error:
            raise PacelineError(f"cannot run {command[0]}: {error.strerror}") from None
        try:
            server = Server(name, process, client, log)
            server.wait_until_healthy(patience_s)
            yield server
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in (process, *process.children(recursive=True)):  # a frozen one would outlive it
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()
