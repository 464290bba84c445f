import logging
import os
import signal

import gguf
import pytest

pytest.register_assert_rewrite("support")

from support import tiny  # noqa: E402

from paceline.core.paths import cache_folder  # noqa: E402
from paceline.models.demo import assemble_demo  # noqa: E402
from paceline.models.locate import DEMO_NAME  # noqa: E402

os.environ["OMP_WAIT_POLICY"] = "passive"  # threads that spin would starve the other process's tests
signal.signal(signal.SIGINT, signal.default_int_handler)  # children of a background job would ignore it


def pytest_addoption(parser):
    parser.addoption("--gpu", help="fail tests/device unless libllama has a GPU whose name begins so")
    parser.addoption("--llama-server", help="compare the acceptance of drafters with this program's")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a server, a build or the demo stay in one process."""
    for item in items:
        group = "kernels" if item.path.parent.name == "kernels" else "-".join(item.path.parts[-2:])
        item.add_marker(pytest.mark.xdist_group("demo" if "demo" in item.fixturenames else group))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Only llama.cpp's source is shared with the user's cache."""
    (peer := cache_folder() / "peer").mkdir(parents=True, exist_ok=True)
    ((folder := tmp_path_factory.mktemp("cache")) / "peer").symlink_to(peer.absolute())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PACELINE_CACHE", str(folder))
        patch.delenv("PACELINE_CONVERSATIONS", raising=False)
        yield


@pytest.fixture(autouse=True)
def logging_enabled():
    """The doctor switches logging off, for the whole process."""
    yield
    logging.disable(logging.NOTSET)


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Tiny models by name, each in a folder of its own."""

    def path():
        return tmp_path_factory.mktemp("model") / "tiny.gguf"

    shared, sidecar = tiny.gemma(path()), tiny.dense(path(), n_heads=0)
    tiny.assistant(shared.with_name("mtp-tiny.gguf"))
    tiny.dense(sidecar.with_name("mtp-tiny.gguf"), trunk=False)
    return {
        "single": tiny.dense(path()),
        "chained": tiny.dense(path(), n_heads=3),
        "shared": shared,
        "hybrid": tiny.hybrid(path()),
        "sidecar": sidecar,
        "windowed": tiny.dense(path(), window=32),
        "headless": tiny.dense(path(), n_heads=0),
        "broken head": tiny.dense(path(), trunk=False, head_gain=-1),
        "quantised": tiny.dense(path(), quant=gguf.GGMLQuantizationType.Q8_0),
    }


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """Real weights and a trained head. The hub's cache keeps the 720 MB download."""
    path = tmp_path_factory.mktemp("cache") / DEMO_NAME
    assemble_demo(path, offline=False)
    yield path
    path.unlink()


@pytest.fixture
def conversations(tmp_path, monkeypatch):
    """The folder in which this test's engines keep theirs."""
    monkeypatch.setenv("PACELINE_CONVERSATIONS", str(tmp_path / "conversations"))
    return tmp_path / "conversations"
