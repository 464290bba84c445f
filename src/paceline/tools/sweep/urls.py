"""The address of a server, as people give it."""

import httpx

from paceline.core.errors import UsageError


def server_url(text: str) -> str:
    """Returns the address with a scheme, and without any `/v1`."""
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL as error:
        raise UsageError(f"--url is not an address: {error}") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise UsageError("--url needs an address such as http://localhost:8080")
    return str(url.copy_with(query=None, fragment=None)).rstrip("/").removesuffix("/v1")


def without_secrets(url: str) -> str:
    return str(httpx.URL(url).copy_with(userinfo=b""))
