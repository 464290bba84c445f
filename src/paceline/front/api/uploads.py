"""Receiving a request's body within the limit on its size, which holds before and after decompression."""

import asyncio
import gzip
import io
import zlib

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Message, Receive

from paceline.core import limits
from paceline.core.errors import RequestError, TooLargeError
from paceline.front.api.errors import refusal

# The routes whose bodies may hold all the screenshots of a session.
_MEDIA_ROUTES = (
    *("/completion", "/completions", "/messages", "/responses"),
    *("/input_tokens", "/count_tokens", "/apply-template"),
)


def _gunzip(body: bytes, n_bytes: int) -> bytes:
    with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
        return file.read(n_bytes)


def _inflate(body: bytes, n_bytes: int) -> bytes:
    """Some clients, such as those of .NET, leave out zlib's header."""
    has_header = body[0] % 16 == zlib.DEFLATED and int.from_bytes(body[:2]) % 31 == 0
    stream = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    plain = stream.decompress(body, n_bytes)
    if len(plain) < n_bytes and not stream.eof:
        raise EOFError("it is cut short")
    return plain


_DECOMPRESSORS = {"gzip": _gunzip, "x-gzip": _gunzip, "deflate": _inflate}  # Each stops at `n_bytes`.


def unknown_encoding(headers: Headers) -> Response | None:
    """Returns the refusal of a body that cannot be decompressed here."""
    encoding = _encoding(headers)
    if not encoding or encoding in _DECOMPRESSORS:
        return None
    response = refusal(415, f"a body cannot have the Content-Encoding {encoding}: use gzip, deflate or none")
    response.headers["Accept-Encoding"] = "gzip, deflate"
    return response


def plain_body(receive: Receive, headers: Headers, path: str) -> Receive:
    """Wraps `receive`, so that it gives the body decompressed, and raises an error past the limit."""
    encoding, n_bytes, compressed = _encoding(headers), 0, bytearray()
    most_bytes = limits.BODY_BYTES_WITH_MEDIA if path.endswith(_MEDIA_ROUTES) else limits.BODY_BYTES

    async def receive_within_limit() -> Message:
        nonlocal n_bytes
        _check_size(int(headers.get("content-length", 0)), most_bytes)
        message = await receive()
        n_bytes += len(message.get("body", b""))
        _check_size(n_bytes, most_bytes)
        return message

    async def receive_decompressed() -> Message:
        message = await receive_within_limit()
        if message["type"] != "http.request":
            return message
        compressed.extend(message.get("body", b""))
        if message.get("more_body") or not compressed:
            return {**message, "body": b""}
        body = bytes(compressed)
        compressed.clear()
        # Only media may take a body past the usual limit, and they hardly shrink.
        most_plain_bytes = min(most_bytes, limits.BODY_BYTES + 2 * len(body))
        return {**message, "body": await asyncio.to_thread(_decompress, body, encoding, most_plain_bytes)}

    return receive_decompressed if encoding else receive_within_limit


def _encoding(headers: Headers) -> str:
    names = (name.strip() for name in ",".join(headers.getlist("content-encoding")).lower().split(","))
    # Some clients put the character set here.
    return ", ".join(name for name in names if name not in ("", "identity", "utf-8", "utf8"))


def _decompress(body: bytes, encoding: str, most_bytes: int) -> bytes:
    try:
        plain = _DECOMPRESSORS[encoding](body, most_bytes + 1)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise RequestError(f"the body is not valid {encoding}: {error}") from None
    _check_size(len(plain), most_bytes)
    return plain


def _check_size(n_bytes: int, most_bytes: int) -> None:
    if n_bytes > most_bytes:
        raise TooLargeError(f"the body passes the limit of {most_bytes} bytes (request_too_large)")
