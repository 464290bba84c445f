"""The streaming client of the sweep and the benchmarks.

It shares its cores with the server that it measures. So while answers stream, it only cuts them into events
and notes the time. It parses HTTP in C, and parses JSON once all answers have ended. httpx takes over twice
the processor time for an event, about 0.2 ms, which at 500 tokens a second is a tenth of a core.
"""

import asyncio
import base64
import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import httptools
import httpx

from paceline.core.errors import PacelineError

_DATA = b"data: "
QUOTED = 300  # characters of a server's error


class HungError(PacelineError):
    """The server keeps the connection open, and sends no event."""


class BrokenError(PacelineError):
    """The server has dropped the connection, or has sent an error."""


class AbsentError(BrokenError):
    """Nothing accepts the connection."""


@dataclass(frozen=True)
class Request:
    body: Mapping[str, Any]
    after_events: int = 0  # The request waits until the others have had this many events, or have all ended.


class Event(NamedTuple):
    at_s: float  # The time of its arrival, counted from when the first request was sent.
    data: Any


@dataclass(frozen=True)
class StreamingClient:
    url: str
    patience_s: float  # The longest wait between two events of an answer. A ping is not an event.
    key: str | None = None

    def stream(self, path: str, requests: Sequence[Request]) -> list[list[Event]]:
        """Posts the requests concurrently, and returns each one's server-sent events."""
        return asyncio.run(self._stream_all(self.address_of(path), requests))

    async def _stream_all(self, url: httpx.URL, requests: Sequence[Request]) -> list[list[Event]]:
        schedule, start = _Schedule(requests), time.perf_counter()

        async def stream_one(index: int) -> _Response:
            await schedule.opened[index].wait()
            response = _Response(schedule.count_events)
            await self._exchange(url, requests[index].body, response)
            schedule.count_ending()
            return response

        responses = await asyncio.gather(*map(stream_one, range(len(requests))))
        return [[Event(at - start, _parse(data)) for at, data in one.arrivals] for one in responses]

    async def _exchange(self, url: httpx.URL, body: Mapping[str, Any], response: "_Response") -> None:
        transport = await self._connect(url, response)
        try:
            transport.write(self._message(url, body))
            while not response.ended.done():
                if (left_s := response.heard_at + self.patience_s - time.perf_counter()) <= 0:
                    raise self.silence()
                await asyncio.wait([response.ended], timeout=left_s)
            if error := response.ended.result():
                raise error
        finally:
            transport.abort()

    async def _connect(self, url: httpx.URL, response: "_Response") -> asyncio.Transport:
        tls = httpx.create_ssl_context(trust_env=False) if url.scheme == "https" else None
        host, port = url.raw_host.decode(), url.port or (443 if tls else 80)
        try:
            async with asyncio.timeout(self.patience_s):
                loop = asyncio.get_running_loop()
                transport, _ = await loop.create_connection(lambda: response, host, port, ssl=tls)
        except TimeoutError:
            raise self.silence() from None
        except (OSError, OverflowError) as error:
            raise AbsentError(f"the connection failed: {error}") from None
        return transport

    def _message(self, url: httpx.URL, body: Mapping[str, Any]) -> bytes:
        content = json.dumps({**body, "stream": True}).encode()
        headers = {"Host": url.netloc.decode(), **self.headers_for(url), "Content-Length": len(content)}
        lines = [f"POST {url.raw_path.decode()} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items())]
        return "\r\n".join([*lines, "", ""]).encode() + content

    def address_of(self, path: str) -> httpx.URL:
        return httpx.URL(self.url.rstrip("/") + path)

    def headers_for(self, url: httpx.URL) -> dict[str, str]:
        headers = {"Accept-Encoding": "identity", "Connection": "close", "Content-Type": "application/json"}
        if url.userinfo:
            credentials = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            headers["Authorization"] = f"Basic {credentials}"
        elif self.key:
            if not self.key.isprintable():
                raise BrokenError("the API key has a character that no header can carry")
            headers["Authorization"] = f"Bearer {self.key}"
        return headers

    def silence(self) -> HungError:
        return HungError(f"it gave nothing for {self.patience_s:g} s")


class _Schedule:
    """Lets each request go when its `after_events` have arrived."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self.opened = [asyncio.Event() for _ in requests]
        self._waiting = sorted(((one.after_events, at) for at, one in enumerate(requests)), reverse=True)
        self._n_events = self._n_running = 0
        self.count_events(0)

    def count_events(self, count: int) -> None:
        self._n_events += count
        while self._waiting and (self._waiting[-1][0] <= self._n_events or not self._n_running):
            self.opened[self._waiting.pop()[1]].set()
            self._n_running += 1

    def count_ending(self) -> None:
        self._n_running -= 1
        self.count_events(0)


class _Response(asyncio.Protocol):
    """One response as it arrives. The HTTP parser calls the methods whose names begin with `on_`."""

    def __init__(self, count_events: Callable[[int], None]) -> None:
        self.arrivals: list[tuple[float, bytes]] = []
        self.heard_at = time.perf_counter()
        self.ended: asyncio.Future[BrokenError | None] = asyncio.get_running_loop().create_future()
        self._count_events, self._parser = count_events, httptools.HttpResponseParser(self)
        self._status, self._declares_end, self._rest = 0, False, b""

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._end(BrokenError(f"its answer is not HTTP: {error}"))

    def connection_lost(self, error: Exception | None) -> None:
        if error or self._declares_end or not self._status:
            self._end(BrokenError(f"the connection failed: {error or 'it closed before the answer ended'}"))
        self.on_message_complete()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._declares_end |= name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_body(self, data: bytes) -> None:
        if self._status >= 300:
            self._rest += data
            return
        *lines, self._rest = (self._rest + data).split(b"\n")
        if events := [line[len(_DATA) :] for line in lines if line.startswith(_DATA + b"{")]:
            self.heard_at = time.perf_counter()
            self.arrivals += [(self.heard_at, event) for event in events]
            self._count_events(len(events))
        # An error is looked for at once, because the server may go silent after it.
        for event in events:
            if b'"error"' in event:
                try:
                    _parse(event)
                except BrokenError as error:
                    self._end(error)

    def on_message_complete(self) -> None:
        if self._status >= 300:
            text = self._rest.decode(errors="replace")[:QUOTED]
            self._end(BrokenError(f"it answered {self._status}: {text}"))
        elif self._status >= 200:
            self._end(None)

    def _end(self, error: BrokenError | None) -> None:
        if not self.ended.done():
            self.ended.set_result(error)


def _parse(data: bytes) -> Any:
    try:
        event = json.loads(data)
    except ValueError:
        raise BrokenError("it sent an event that is not JSON") from None
    if "error" in event:
        raise BrokenError(f"it gave an error: {json.dumps(event['error'])[:QUOTED]}")
    return event
