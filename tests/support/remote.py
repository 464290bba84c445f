"""A stand-in for a GPU: ggml's RPC back end, served from another process on loopback.

libllama treats it as a device with memory and events of its own.
"""

import ctypes
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

import psutil

from paceline.bench.peer import pinned_source
from paceline.native.library import LIBLLAMA, function, start
from support.servers import eventually


def build(folder):
    ggml, library = pinned_source() / "ggml", folder / "rpc.so"
    sources = (ggml / "src" / "ggml-rpc" / name for name in ("ggml-rpc.cpp", "transport.cpp", "log.cpp"))
    flags = ("-std=c++17", "-shared", "-fPIC", f"-I{ggml / 'include'}", f"-I{ggml / 'src'}")
    subprocess.run([os.environ.get("CXX", "c++"), *flags, *sources, "-o", library], check=True)
    return library


def _open(library):
    start()
    ctypes.CDLL(LIBLLAMA._name, ctypes.RTLD_GLOBAL)  # for ggml's symbols
    rpc = ctypes.CDLL(str(library))
    rpc.ggml_backend_rpc_reg.restype = rpc.ggml_backend_rpc_add_server.restype = c_void_p
    return rpc


@contextmanager
def remote_device(library):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        endpoint = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "support.remote", library, endpoint]
    server = psutil.Popen(
        command, cwd=Path(__file__).parents[1], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    )
    try:
        eventually(lambda: any(c.status == psutil.CONN_LISTEN for c in server.net_connections()))
        rpc = _open(library)
        # Devices belong to the first of these, and are listed by the second.
        registries = rpc.ggml_backend_rpc_reg(), rpc.ggml_backend_rpc_add_server(endpoint.encode())
        for registry in registries:
            function("ggml_backend_register", None, c_void_p)(registry)
        yield
        for registry in registries:
            function("ggml_backend_unload", None, c_void_p)(registry)
    finally:
        server.kill()
        server.wait()


if __name__ == "__main__":
    threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0))).start()  # if the tests abort
    serve = _open(sys.argv[1]).ggml_backend_rpc_start_server
    serve.argtypes = [c_char_p, c_char_p, c_size_t, c_size_t, ctypes.POINTER(c_void_p)]
    serve(
        sys.argv[2].encode(), None, 1, 1, c_void_p(function("ggml_backend_dev_by_type", c_void_p, c_int)(0))
    )
