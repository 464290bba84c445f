"""Which web pages may call the server, and by which names.

A page of any site can send requests to this machine, which run even if the page cannot read the reply. It can
also point its site's name here (DNS rebinding), and then passes for the server's own page.
"""

import ipaddress
import re
import shlex
import socket

from starlette.datastructures import Headers

from paceline.core.settings import Http

_ANY, _THIS_MACHINE = "*", "localhost"  # llama-server's special values of --cors-origins
_WEB_SCHEMES = {"http", "https", "ws", "wss", "ftp", "ipfs", "ipns"}  # Any other is an installed app's own.
_PRIVATE_DOMAINS = (".localhost", ".localdomain", ".local", ".internal", ".lan", ".home", ".home.arpa")


class Sites:
    def __init__(self, settings: Http) -> None:
        self._origins = {origin.strip().rstrip("/").lower() for origin in settings.cors_origins.split(",")}
        self._sends_credentials = settings.cors_credentials
        listeners = [name.strip(" []").lower() for name in settings.host.split(",")]
        self._own_names = {socket.gethostname().lower(), *listeners, *map(_name_of, self._origins)}
        self._has_tls, self._is_on_network = (
            bool(settings.ssl_certificate),
            not all(map(_is_loopback, listeners)),
        )

    def objection(self, method: str, headers: Headers, *, is_for_page: bool) -> str | None:
        """Says why the request is refused, if it is. `is_for_page`: it asks for the server's own page."""
        if _ANY in self._origins:
            return None
        origin, host = headers.get("origin", "").lower(), headers.get("host", "").lower()
        if not (self._is_private(host) or self._may_use_any_name(method, headers)):
            return _advice(f"the host {host} is not a name of this server", f"http://{host}")
        if origin and not (self._is_allowed(origin, host) or self._is_own_page(origin, host, headers)):
            return _advice(f"pages of {origin} may not call this server", origin)
        if not origin and self._is_link_from_elsewhere(host, headers):
            opens_page = is_for_page and headers.get("sec-fetch-mode") == "navigate"
            return None if opens_page else _advice("another site's link or image leads here", _ANY)
        return None

    def reply_headers(self, headers: Headers) -> dict[str, str]:
        """Returns the headers that let an allowed page read the reply."""
        origin = headers.get("origin", "")
        if _ANY in self._origins and not self._sends_credentials:
            return {"Access-Control-Allow-Origin": _ANY}
        if origin and self._is_allowed(origin.lower(), headers.get("host", "").lower()):
            return {"Access-Control-Allow-Origin": origin, "Vary": "Origin"}
        return {}

    def _is_private(self, host: str) -> bool:
        """Whether no stranger can own the host's name, and so point it at this machine."""
        name = _name_of(host)
        is_public_name = "." in name and not _address(name) and not name.endswith(_PRIVATE_DOMAINS)
        return not is_public_name or name in self._own_names

    def _may_use_any_name(self, method: str, headers: Headers) -> bool:
        """A program may, if it comes over a network or through a proxy such as llama-swap. A page may not.

        With any method but GET and HEAD, a page gives itself away by its origin. With those, it can add
        headers, but not remove its browser's Connection and Accept-Language. Node's `fetch` sends both too,
        along with Sec-Fetch-Mode, which no page has under a public name over plain HTTP.
        """
        may_be_a_page = method in ("GET", "HEAD") and headers.get("connection", "").lower() == "keep-alive"
        if self._is_on_network:
            may_be_a_page &= "accept-language" in headers and "sec-fetch-mode" not in headers
        is_from_afar = self._is_on_network or "x-forwarded-for" in headers
        return self._has_tls or (is_from_afar and not may_be_a_page)

    def _is_allowed(self, origin: str, host: str) -> bool:
        if not self._origins.isdisjoint((_ANY, origin)):
            return True
        if _THIS_MACHINE not in self._origins or "://" not in origin:  # Any page can make its origin "null".
            return False
        name, is_app = _name_of(origin), _WEB_SCHEMES.isdisjoint(origin.partition("://")[0].split(":"))
        is_on_another_port = name == _name_of(host) and self._is_private(host)
        return is_app or is_on_another_port or _is_loopback(name) or name == "0.0.0.0"

    def _is_own_page(self, origin: str, host: str, headers: Headers) -> bool:
        """A site cannot rebind a name over HTTPS, since this server's certificate is not for that name."""
        if origin.startswith("https://"):  # A proxy may have rewritten the host.
            return origin == f"https://{host}" or headers.get("sec-fetch-site") == "same-origin"
        return origin == f"http://{host}" and self._is_private(host)

    def _is_link_from_elsewhere(self, host: str, headers: Headers) -> bool:
        """Links, images and scripts send no origin. In the mode `cors`, only an app can leave it out."""
        site = headers.get("sec-fetch-site")
        is_local = site == "same-site" and _THIS_MACHINE in self._origins and self._is_private(host)
        return (
            site in ("cross-site", "same-site") and not is_local and headers.get("sec-fetch-mode") != "cors"
        )


def _advice(problem: str, origin: str) -> str:
    """The user may paste the flag into a shell, and a stranger has chosen the origin."""
    flag = shlex.join(["--cors-origins", _ANY if origin == _ANY else f"{_THIS_MACHINE},{origin}"])
    return f"{problem}: to allow that, start the server with {flag}"


def _name_of(place: str) -> str:
    """Returns an origin or a host without its scheme and port."""
    return re.sub(r":\d*$", "", place.split("://", 1)[-1]).strip("[]").removesuffix(".")


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name == "localhost" or name.endswith(".localhost")
