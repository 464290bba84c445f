"""Taking files from the hub's repositories, so that a start never waits long for what it can do without.

What is on disk is brought up to date in a thread. A start waits a moment for that, and then goes on with
what it has, while the thread fetches the rest for the next start.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import constants

from paceline.core.errors import FileError, ModelError
from paceline.core.settings import Source
from paceline.models.downloads import download_files, is_of_its_kind
from paceline.models.files import open_model
from paceline.models.hub_cache import cached_files, files_in, snapshots
from paceline.models.hub_client import HubClient
from paceline.models.names import part_names

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 2.0  # over all of a start's files

Choose = Callable[[Sequence[str]], str | None]  # picks one of the names of a repository's files


class Repositories:
    """The hub and its caches, for one start."""

    def __init__(self, source: Source) -> None:
        self._token, self._is_offline = source.hf_token, source.offline or constants.HF_HUB_OFFLINE
        self._listings: dict[str, list[str]] = {}
        self._patience_s: float | None = PATIENCE_SECONDS  # None once the start has had to download
        self._updating: threading.Thread | None = None
        self._told: set[str] = set()

    def known_names(self, repo: str) -> list[str]:
        """Returns the names of the files on disk, and the hub's if it has given them."""
        return sorted({*cached_files(repo), *self._listings.get(repo, ())})

    def ask_for_names(self, repo: str) -> list[str]:
        if cached_files(repo):
            self._update(lambda: self._listing(repo))
        elif self._is_offline:
            raise _not_downloaded(repo)
        else:
            self._listing(repo)
        return self.known_names(repo)

    def needed(self, repo: str, choose: Choose) -> Path:
        """Returns the chosen file, after waiting for its download if no version of it is on disk."""
        if kept := on_disk(repo, choose):
            return self._newest(repo, choose) or kept
        if self._is_offline:
            raise _not_downloaded(repo)
        path = self._download(repo, choose)
        if not path:
            raise ModelError(f"{repo} has no such file")
        self._patience_s = None
        return path

    def optional(self, repo: str, choose: Choose) -> Path | None:
        """Returns the chosen file if it is on disk or comes in time. A failure only warns."""
        return self._newest(repo, choose) or on_disk(repo, choose)

    def together(self, repo: str, names: Sequence[str]) -> Path:
        """Returns a folder with these files, of any kind. One that is on disk is not brought up to date."""
        for snapshot in snapshots(repo):
            if all(is_of_its_kind(snapshot / name) for name in names):
                return snapshot
        if self._is_offline:
            raise _not_downloaded(repo)
        with _explained(repo):
            return download_files(HubClient(repo, self._token), names)[0].parent

    def _newest(self, repo: str, choose: Choose) -> Path | None:
        arrived: list[Path | None] = []
        self._update(lambda: arrived.append(self._download(repo, choose)))
        return next(iter(arrived), None)

    def _update(self, work: Callable[[], object]) -> None:
        """Does the work after any that was begun before, and waits for it while patience lasts."""
        if self._is_offline:
            return
        before, started = self._updating, time.monotonic()

        def run() -> None:
            if before:
                before.join()
            try:
                work()
            except ModelError as error:
                self._tell(logging.WARNING, f"Using only what is on disk: {error}")

        self._updating = threading.Thread(target=run, daemon=True)
        self._updating.start()
        self._updating.join(self._patience_s)
        if self._patience_s:
            self._patience_s = max(0, self._patience_s - (time.monotonic() - started))
        if self._updating.is_alive():
            self._tell(
                logging.INFO,
                "Starting with what is on disk. Anything newer on the hub is downloaded for the next start.",
            )

    def _download(self, repo: str, choose: Choose) -> Path | None:
        name = choose(self._listing(repo))
        if not name:
            return None
        with _explained(repo):
            return open_model(download_files(HubClient(repo, self._token), part_names(name))[0]).path

    def _listing(self, repo: str) -> list[str]:
        if repo not in self._listings:
            with _explained(repo):
                self._listings[repo] = HubClient(repo, self._token).list_files()
        return self._listings[repo]

    def _tell(self, level: int, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            log.log(level, "%s", message)


def on_disk(repo: str, choose: Choose) -> Path | None:
    """Returns the newest version that opens, from whichever commit."""
    for snapshot in snapshots(repo):
        with suppress(ModelError):
            name = choose([name for name in files_in(snapshot) if is_of_its_kind(snapshot / name)])
            if name:
                return open_model(snapshot / name).path
    return None


def _not_downloaded(repo: str) -> ModelError:
    return ModelError(f"what is asked for of {repo} has not been downloaded, and --offline is set")


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    """Besides the hub, a proxy's or a certificate's variable can fail, in any way that a library likes."""
    try:
        yield
    except Exception as error:
        raise FileError(f"cannot download {repo}: {error}") from error
