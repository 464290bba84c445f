"""Asking the hub about a repository, with a plain message for each way in which that fails.

The hub's own client resumes no download, and its errors come from an HTTP library that varies by release.
"""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar
from urllib.parse import quote

import httpx
from huggingface_hub import constants
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from paceline.core.errors import FileError
from paceline.models.hub_cache import endpoint

log = logging.getLogger(__name__)

T = TypeVar("T")

PAUSES = (0.5, 1, 2, 4)  # the seconds between tries that bring nothing
_LONGEST_PAUSE = 300  # The hub counts requests in windows of so many seconds.
_TIMEOUT_SECONDS = max(20, constants.HF_HUB_ETAG_TIMEOUT, constants.HF_HUB_DOWNLOAD_TIMEOUT)
_MOST_REDIRECTS = 10
_BUSY = (408, 429, 500, 502, 503, 504)
NOT_THE_HUB = "a proxy or a sign-in page may be answering for the hub"


class PassingError(FileError):
    """A failure that another try may not meet. `wait_s` is how long the hub has asked for."""

    def __init__(self, message: str, wait_s: float = 0) -> None:
        super().__init__(message)
        self.wait_s = wait_s


class UnreachableError(PassingError):
    """Nothing has answered."""


class RemoteFile(NamedTuple):
    name: str
    commit: str
    etag: str  # For a large file it is the SHA-256.
    size: int


class HubClient:
    """Its errors give a cause, and leave it to the caller to say what was being done."""

    def __init__(self, repo: str, token: str | None) -> None:
        self.repo, self.token = repo, token
        self._headers = build_hf_headers(token=token) | {"Accept-Encoding": "identity"}
        if not re.fullmatch(r"[ -~]*[!-~]", self._headers.get("authorization", "none")):
            raise FileError("the token has a character that no token has: check HF_TOKEN or --hf-token")

    def list_files(self) -> list[str]:
        return retrying(self._list_files, ends_on=(UnreachableError,))

    def describe(self, name: str) -> RemoteFile:
        return retrying(lambda: self._describe(name))

    @contextmanager
    def reading(self, name: str, start: int) -> Iterator[httpx.Response]:
        """Makes one try. The reply may begin at the file's start, and its status then says so."""
        asked = {"Range": f"bytes={start}-"} if start else {}
        with self._connected() as http, http.stream("GET", self._url(name), headers=asked) as reply:
            yield self._checked(reply)

    def _list_files(self) -> list[str]:
        url: str | None = f"{endpoint()}/api/models/{self.repo}/tree/main?recursive=true"
        names: list[str] = []
        with self._connected() as http:
            while url:
                reply = self._checked(http.get(url))
                try:
                    page = [str(entry["path"]) for entry in reply.json() if entry["type"] == "file"]
                except (ValueError, LookupError, TypeError):
                    raise FileError(f"what came is no list of files: {NOT_THE_HUB}") from None
                names += page
                url = reply.links.get("next", {}).get("url")
        return names

    def _describe(self, name: str) -> RemoteFile:
        """For a large file the hub's redirect has the facts, and the store behind it has others."""
        facts: dict[str, str] = {}
        with self._connected() as http:
            request = http.build_request("HEAD", self._url(name))
            for _ in range(_MOST_REDIRECTS):
                reply = self._checked(http.send(request, follow_redirects=False))
                facts = {**reply.headers, **{key: facts[key] for key in facts if key.startswith("x-")}}
                if "x-linked-size" in facts or not reply.next_request:
                    break
                request = reply.next_request
        commit = facts.get("x-repo-commit", "")
        etag = facts.get("x-linked-etag", facts.get("etag", "")).removeprefix("W/").strip('"')
        size = facts.get("x-linked-size", facts.get("content-length", ""))
        if not (size.isdecimal() and all(re.fullmatch(r"[\w-]+", one) for one in (commit, etag))):
            raise FileError(f"{name} comes with no size, checksum or commit: {NOT_THE_HUB}")
        return RemoteFile(name, commit, etag, int(size))

    def _url(self, name: str) -> str:
        return f"{endpoint()}/{self.repo}/resolve/main/{quote(name)}"

    @contextmanager
    def _connected(self) -> Iterator[httpx.Client]:
        try:
            with httpx.Client(headers=self._headers, timeout=_TIMEOUT_SECONDS, follow_redirects=True) as http:
                yield http
        except (httpx.ConnectError, httpx.TimeoutException) as error:
            raise UnreachableError(f"the hub is out of reach ({error})") from None
        except (httpx.NetworkError, httpx.RemoteProtocolError) as error:
            raise PassingError(f"the connection broke ({error})") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise FileError(f"the hub cannot be asked ({error})") from None

    def _checked(self, reply: httpx.Response) -> httpx.Response:
        status, code = reply.status_code, reply.headers.get("X-Error-Code")
        answer = f"{status} {reply.reason_phrase}"
        if status in _BUSY:
            raise PassingError(f"the hub answers {answer}", _asked_pause(reply))
        if status == httpx.codes.UNAUTHORIZED and "authorization" in self._headers:
            raise FileError(f"the hub refuses the token ({answer}): renew HF_TOKEN, --hf-token or your login")
        if code == "GatedRepo":
            raise FileError("it is gated: accept its terms on the hub and set HF_TOKEN")
        if code == "RepoNotFound" or status == httpx.codes.UNAUTHORIZED:
            raise FileError(f"the hub has no repository {self.repo}; for a private one, set HF_TOKEN")
        if reply.is_error:
            raise FileError(
                f"the hub answers {answer}: {reply.headers.get('X-Error-Message', reply.url.path)}"
            )
        return reply


def retrying(attempt: Callable[[], T], ends_on: tuple[type[PassingError], ...] = ()) -> T:
    for usual_s in PAUSES:
        try:
            return attempt()
        except ends_on:
            raise
        except PassingError as error:
            if error.wait_s > _LONGEST_PAUSE:
                raise FileError(f"{error}, and asks for a wait of {error.wait_s:.0f} s") from None
            pause_s = max(usual_s, error.wait_s)
            log.info("Trying again in %g s: %s", pause_s, error)
        _pause(pause_s)
    return attempt()


def wait_until(condition: Callable[[], bool]) -> None:
    """It wakes often, because the watchdog ends a loading worker that takes no CPU time at all."""
    while not condition():
        time.sleep(0.005)


def _pause(seconds: float) -> None:
    end = time.monotonic() + seconds
    wait_until(lambda: time.monotonic() >= end)


def _asked_pause(reply: httpx.Response) -> float:
    """The hub's `RateLimit` has the requests that remain, `r`, and the seconds until there are more, `t`."""
    asked = re.fullmatch(r"(\d+)", reply.headers.get("Retry-After", "")) or re.search(
        r"\br=0;\s*t=(\d+)", reply.headers.get("RateLimit", "")
    )
    return float(asked[1]) if asked else 0
