"""Getting an image's or a sound's bytes: from the request itself, from a folder, or from the web."""

import asyncio
import base64
import binascii
import ipaddress
import socket
from pathlib import Path
from urllib.parse import unquote

from paceline.core import limits
from paceline.core.errors import RequestError
from paceline.core.media import Kind
from paceline.core.settings import Media

_MOST_REDIRECTS = 3
_UNLABELLED = ("", "application/octet-stream")


async def read_source(source: str, kind: Kind | None, settings: Media, most_bytes: int) -> bytes:
    """`source` is a URL, or bare base64. Of a file or a fetch, little more than `most_bytes` is read."""
    scheme = source[:8].lower()
    if scheme.startswith(("http://", "https://")):
        data = await _fetch(source, settings, most_bytes)
    elif scheme.startswith("file://"):
        data = await asyncio.to_thread(_read_file, source[len("file://") :], settings.folder, most_bytes)
    else:
        data = await asyncio.to_thread(_decode, source, kind)
    return data


def _decode(source: str, kind: Kind | None) -> bytes:
    """Only the kind in a data URL's label counts, since clients often call every image a JPEG."""
    if source[:5].lower() == "data:":
        header, _, source = source[5:].partition(",")
        label, *options = header.lower().split(";")
        kind = kind or ("audio" if label.startswith("audio/") else "image")
        if not (label.startswith(f"{kind}/") or label in _UNLABELLED) or "base64" not in options:
            raise RequestError(
                f"the {kind}'s data URL must begin data:{kind}/TYPE;base64, not data:{header:.60}"
            )
    try:
        digits = "".join(unquote(source).split()).rstrip("=").replace("-", "+").replace("_", "/")
        return base64.b64decode(digits + "==")
    except (binascii.Error, ValueError):
        raise RequestError(f"the {kind or 'attachment'} is neither a URL nor valid base64") from None


def _read_file(name: str, folder: Path | None, most_bytes: int) -> bytes:
    """A missing file and one outside the folder get the same error, which so tells nothing of other files."""
    if not folder:
        raise RequestError("file:// needs the server to be started with --media-path")
    try:
        path = (folder / unquote(name)).resolve()
        if path.is_relative_to(folder.resolve()) and path.is_file():
            with path.open("rb") as file:
                return file.read(most_bytes + 1)
    except (OSError, ValueError, RuntimeError):
        pass
    raise RequestError(f"there is no file {name!r:.200} that can be read inside --media-path")


async def _fetch(address: str, settings: Media, most_bytes: int) -> bytes:
    """Each connection goes to the very address that was checked, whatever its name resolves to later."""
    if not settings.fetches:
        raise RequestError("this server does not fetch URLs: send a data URL, or start it with --media-fetch")
    import httpx  # Only a server that fetches has need of it.

    try:
        url, data = httpx.URL(address), bytearray()
        async with asyncio.timeout(limits.FETCH_SECONDS):
            for _ in range(1 + _MOST_REDIRECTS):
                name = url.raw_host.decode()
                pinned = url.copy_with(host=await _allowed_address(name, settings))
                headers = {"Host": url.netloc.decode(), "Accept-Encoding": "identity"}
                async with (
                    httpx.AsyncClient(trust_env=False, timeout=None) as client,
                    client.stream(
                        "GET", pinned, headers=headers, extensions={"sni_hostname": name}
                    ) as response,
                ):
                    if response.has_redirect_location:
                        url = url.join(response.headers["location"])
                        continue
                    if not response.is_success:
                        raise RequestError(f"fetching {address:.200} gave status {response.status_code}")
                    async for part in response.aiter_raw():
                        data += part
                        if len(data) > most_bytes:
                            break
                    return bytes(data)
        why = f"it redirects more than {_MOST_REDIRECTS} times"
    except TimeoutError:
        why = f"it took more than {limits.FETCH_SECONDS} seconds"
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, OverflowError) as error:
        why = str(error) or type(error).__name__
    raise RequestError(f"cannot fetch {address:.200}: {why}")


async def _allowed_address(name: str, settings: Media) -> str:
    found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    addresses = sorted((ipaddress.ip_address(one[4][0]) for one in found), key=lambda one: one.version)
    if not (settings.fetches_private or all(one.is_global for one in addresses)):
        raise RequestError(f"{name:.200} is a private address, which needs --media-allow-private-urls")
    return str(addresses[0])
