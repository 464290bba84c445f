"""llama.cpp's RPC worker, built against the libraries in use and run on loopback."""

import os
import socket
import subprocess
from contextlib import contextmanager

import psutil

from llama.source import pinned_source
from paceline.native.library import FOLDER
from support.servers import eventually


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def rpc_worker(folder, n_devices=1):
    """Gives its address. Each of its devices is the CPU."""
    source, libraries, program = pinned_source(), FOLDER, folder / "rpc-server"
    build = [os.environ.get("CXX", "c++"), "-std=c++17", source / "tools/rpc/rpc-server.cpp", "-o", program]
    flags = [
        f"-I{source / 'ggml/include'}",
        f"-L{libraries}",
        f"-Wl,-rpath,{libraries}",
        "-lggml",
        "-lggml-base",
    ]
    subprocess.run([*build, *flags], check=True)
    command = [program, "-H", "127.0.0.1", "-p", str(port := free_port()), "-t", "1"]
    # It finds its back ends in the current folder.
    command += ["-d", ",".join(["CPU"] * n_devices)]
    with (folder / "rpc-server.log").open("w") as log:  # If it fails, its client aborts with no reason.
        worker = psutil.Popen(command, cwd=libraries, stdout=log, stderr=log)
    try:
        eventually(lambda: any(c.status == psutil.CONN_LISTEN for c in worker.net_connections()))
        yield f"127.0.0.1:{port}"
    finally:
        worker.kill()
        worker.wait()
