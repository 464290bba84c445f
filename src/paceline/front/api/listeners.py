"""The sockets that the server listens on, and its certificate."""

import errno
import logging
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from paceline.core.errors import UsageError
from paceline.core.settings import Http

log = logging.getLogger(__name__)


@contextmanager
def listening(settings: Http) -> Iterator[list[socket.socket]]:
    """Opens a socket for each name in `--host`. A name that ends in `.sock` is a Unix socket's path."""
    scheme = "https" if settings.ssl_certificate else "http"
    with ExitStack() as stack:
        listeners = []
        for name in map(str.strip, settings.host.split(",")):
            if name.endswith(".sock"):
                listeners.append(stack.enter_context(_listen_at_path(name)))
                stack.callback(_remove_socket, Path(name), _identity(Path(name)))
                log.info("Listening on unix://%s", name)
            else:
                listeners.append(stack.enter_context(_listen(name.strip("[]"), settings.port)))
                host, port = listeners[-1].getsockname()[:2]
                log.info("Listening on %s://%s:%d", scheme, f"[{host}]" if ":" in host else host, port)
        yield listeners


def tls_context(settings: Http) -> ssl.SSLContext | None:
    certificate, key = settings.ssl_certificate, settings.ssl_key
    if not (certificate or key):
        return None
    if not (certificate and key):
        raise UsageError("TLS needs both --ssl-cert-file and --ssl-key-file")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # With no password given, OpenSSL would ask the terminal for one.
        context.load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        raise UsageError(
            f"{certificate} and {key} are not a PEM certificate and its unencrypted key"
        ) from None
    except OSError as error:
        raise UsageError(f"cannot read {certificate} and {key}: {error.strerror}") from None
    return context


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first
        return socket.create_server(address, family=family)
    except UnicodeError:
        raise UsageError(f"cannot listen on {host}: it is not a host name") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UsageError(f"port {port} on {host} is in use: choose another with --port") from None
        raise UsageError(f"cannot listen on {host}, port {port}: {error.strerror}") from None


def _listen_at_path(path: str) -> socket.socket:
    try:
        return socket.create_server(path, family=socket.AF_UNIX)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UsageError(f"{path} exists: remove it if no server is using it") from None
        raise UsageError(f"cannot listen on {path}: {error.strerror}") from None


def _remove_socket(path: Path, ours: tuple[int, int]) -> None:
    """Another server's socket, or a file, may have taken its place."""
    with suppress(OSError):
        if _identity(path) == ours:
            path.unlink()


def _identity(path: Path) -> tuple[int, int]:
    """An inode's number may be used again."""
    status = path.lstat()
    return status.st_ino, status.st_mtime_ns
