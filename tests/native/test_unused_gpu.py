"""What a machine is told when it has a GPU that no back end found."""

import pytest

from paceline.core.settings import Settings, with_values
from paceline.native.unused_gpu import why_unused
from paceline.worker.loading import layout


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["nvidia0", "dri/renderD128"], "CMAKE_ARGS=-DGGML_CUDA=ON make setup"),
        (["kfd", "dri/renderD128"], "CMAKE_ARGS=-DGGML_HIP=ON make setup"),
        (["dri/renderD128"], "CMAKE_ARGS=-DGGML_VULKAN=ON make setup"),
        (["dri/renderD128", "libggml-cuda.so"], "CMAKE_ARGS=-DGGML_VULKAN=ON make setup"),
        (["nvidia0", "libggml-cuda.so"], "the CUDA back end finds none. Check its driver."),
        (["kfd", "dri/renderD128", "libggml-vulkan.so"], "the Vulkan back end finds none. Check its driver."),
    ],
)
def test_it_names_the_command_or_the_driver(tmp_path, files, expected):
    (tmp_path / "dri").mkdir()
    for name in files:
        (tmp_path / name).touch()
    assert why_unused(tmp_path, tmp_path).endswith(expected)


def test_a_machine_with_no_gpu_is_told_nothing(tmp_path):
    (tmp_path / "nvidiactl").touch()
    assert why_unused(tmp_path, tmp_path) is None


@pytest.mark.parametrize(
    ("values", "is_told"),
    [({}, True), ({"placement.gpu_layers": 0}, False), ({"placement.devices": ()}, False)],
)
def test_it_is_logged_unless_the_flags_ask_for_no_gpu(monkeypatch, caplog, values, is_told):
    monkeypatch.setattr(layout, "gpus", list)
    monkeypatch.setattr(layout, "why_unused", lambda: "the reason")
    layout.without_missing_gpus(with_values(Settings(), values))
    assert ("the reason" in caplog.text) == is_told
