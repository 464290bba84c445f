import gguf
import pytest

pytest.register_assert_rewrite("support")

from support import tiny  # noqa: E402

from paceline.models.demo import assemble_demo  # noqa: E402
from paceline.models.locate import DEMO_NAME  # noqa: E402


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
        "quantised": tiny.dense(path(), quant=gguf.GGMLQuantizationType.Q8_0),
    }


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """Real weights and a trained head. The hub's cache keeps the 720 MB download."""
    path = tmp_path_factory.mktemp("cache") / DEMO_NAME
    assemble_demo(path, offline=False)
    yield path
    path.unlink()
