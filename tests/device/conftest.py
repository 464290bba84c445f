"""These tests run on libllama's GPU if it has one, as under `make test-vulkan`, and else on an RPC worker."""

from ctypes import CDLL, c_void_p

import pytest
from support import engines, remote

from benchmarks.models import twins
from paceline.native.devices import add_rpc_worker, free_bytes
from paceline.native.library import FOLDER


def forget_rpc_worker(address):
    """A server never needs to. Holding the back end open keeps it from being unloaded with its devices."""
    ggml, rpc = (CDLL(next(FOLDER.glob(f"lib{name}.*"))) for name in ("ggml", "ggml-rpc"))
    rpc.ggml_backend_rpc_reg.restype = rpc.ggml_backend_rpc_add_server.restype = c_void_p
    owner = c_void_p(rpc.ggml_backend_rpc_reg())
    ggml.ggml_backend_unload(c_void_p(rpc.ggml_backend_rpc_add_server(address.encode())))
    ggml.ggml_backend_unload(owner)  # The devices go with it.
    ggml.ggml_backend_register(owner)


@pytest.fixture(scope="session")
def rpc_address(tmp_path_factory):
    """A process keeps every worker that it has met, so all modules share one."""
    with remote.rpc_worker(tmp_path_factory.mktemp("rpc"), n_devices=2) as address:
        yield address


@pytest.fixture(scope="module")
def all_gpus(request):
    """libllama takes an RPC worker's devices for GPUs, with memory and events of their own."""
    found, wanted = list(free_bytes(None)), request.config.getoption("gpu")
    assert not wanted or any(name.startswith(wanted) for name in found), f"libllama finds no {wanted} GPU"
    if found:
        yield found
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LLAMA_GRAPH_REUSE_DISABLE", "1")  # so that it is unset afterwards
        address = request.getfixturevalue("rpc_address")
        add_rpc_worker(address)
        yield list(free_bytes(None))
    forget_rpc_worker(address)
    assert not free_bytes(None)


@pytest.fixture(scope="module", autouse=True)
def gpu(all_gpus):
    """The name of the GPU that an engine uses, unless its test names others."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(engines.DEFAULTS, "devices", (all_gpus[0],))
        yield all_gpus[0]


@pytest.fixture
def gpu_flags(gpu, tmp_path):
    """For a server. An RPC worker serves one process at a time, so it gets one of its own."""
    if gpu.startswith("RPC"):
        with remote.rpc_worker(tmp_path) as address:
            yield "--rpc", address
    else:
        yield "--device", gpu


@pytest.fixture(scope="session")
def twin(tmp_path_factory):
    """A small hybrid with Qwen's head and whole vocabulary."""
    twins.write_twin(twins.SHAPES["tiny"], path := tmp_path_factory.mktemp("twin") / "twin-tiny.gguf")
    return path
