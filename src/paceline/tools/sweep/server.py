"""Starting and stopping a server to measure, which may be any that speaks llama-server's HTTP."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import httpx
import psutil

from paceline.core.cache_folder.conversations import CONVERSATIONS, CONVERSATIONS_VARIABLE
from paceline.core.errors import PacelineError

PACELINE = (sys.executable, "-m", "paceline", "serve")
PATIENCE_SECONDS = 900  # The longest wait for a load, which may include a download, or for the next token.
_SHUTDOWN_SECONDS = 30


class NeverReadyError(PacelineError):
    """The server is running, but has not become healthy."""


class Server:
    def __init__(self, name: str, process: psutil.Popen, client: httpx.Client, log: IO[bytes]) -> None:
        self.name, self.process, self.client, self._log = name, process, client, log
        self.url = str(client.base_url)
        self.load_s = 0.0  # The time from its start until it was healthy.

    def ask(self, path: str, body: object = None) -> Any:
        """Posts the body, or gets the path if there is none, and returns the reply's JSON."""
        try:
            response = self.client.request("GET" if body is None else "POST", path, json=body)
        except httpx.TransportError as error:
            raise PacelineError(f"{self.name} stopped answering {path}: {error!r}") from None
        if response.is_error:
            raise PacelineError(f"{self.name} refused {path}: {response.text}")
        return response.json()

    def shut_down(self) -> None:
        """Stops the server as a service manager would, so that it can store what it has learnt."""
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            self.process.terminate()
            self.process.wait(_SHUTDOWN_SECONDS)

    def signal_all(self, number: int) -> None:
        """Signals each of its processes."""
        with suppress(psutil.NoSuchProcess):
            for member in (self.process, *self.process.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    member.send_signal(number)

    def peak_bytes(self) -> int | None:
        """Returns the peak resident memory, summed over its processes. Only Linux keeps that figure."""
        with suppress(OSError, psutil.Error):
            family = [self.process, *self.process.children(recursive=True)]
            statuses = "".join(Path(f"/proc/{process.pid}/status").read_text() for process in family)
            return 1024 * sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses)))
        return None

    def last_words(self) -> str:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()
        # A usage text can push the cause out of the last lines.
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


@contextmanager
def private_cache() -> Iterator[Path]:
    """Yields an empty cache folder, which is deleted when the block ends."""
    with tempfile.TemporaryDirectory(prefix="paceline-bench-") as folder:
        yield Path(folder)


@contextmanager
def start_server(
    name: str,
    command: Sequence[str],
    patience_s: float = PATIENCE_SECONDS,
    cache: Path | None = None,
    conversations: Path | None = None,
) -> Iterator[Server]:
    """Yields a healthy server on a free loopback port, and kills it when the block ends.

    `cache` replaces Paceline's cache folder. The server finds no conversations but those in it, or in
    `conversations`, so that no earlier run makes it look faster.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # Each request has its own connection, since servers close idle ones at different times.
    client = httpx.Client(
        base_url=f"http://127.0.0.1:{port}",
        timeout=PATIENCE_SECONDS,
        trust_env=False,
        headers={"Connection": "close"},
    )
    with client, tempfile.TemporaryFile("a+b") as log, private_cache() as empty:
        environment = os.environ | {
            CONVERSATIONS_VARIABLE: str(conversations or (cache or empty) / CONVERSATIONS)
        }
        environment |= {"PACELINE_CACHE": str(cache)} if cache else {}
        try:
            command = [*command, "--host", "127.0.0.1", "--port", str(port)]
            process = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
        except OSError as error:
            raise PacelineError(f"cannot run {command[0]}: {error.strerror}") from None
        server = Server(name, process, client, log)
        try:
            server.wait_until_healthy(patience_s)
            yield server
        finally:
            server.signal_all(signal.SIGKILL)  # A frozen worker would outlive the front.
            process.wait()
