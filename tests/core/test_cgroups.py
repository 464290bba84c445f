"""The memory that is left, in made-up containers."""

from types import SimpleNamespace

import pytest

from paceline.core.cgroups import available_memory

V2 = {"proc/self/cgroup": "0::/pod/app", "sys/fs/cgroup/pod/app/memory.max": "max"}
V1 = {"proc/self/cgroup": "4:memory:/docker/1f\n2:cpu:/docker/1f"}


def group(folder, **files):
    return {f"sys/fs/cgroup/{folder}/memory.{name}": str(text) for name, text in files.items()}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 1000),
        (V2, 1000),
        (V2 | group("pod", max=500, current=100), 400),
        (V2 | group("pod", max=500, current=450, stat="anon 150\nactive_file 100\ninactive_file 200"), 350),
        (V2 | group("pod/app", high=300, current=100), 200),
        (V2 | group("pod", max=5000, current=100), 1000),
        (V1 | group("memory", limit_in_bytes=600, usage_in_bytes=300, stat="total_inactive_file 50"), 350),
    ],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert available_memory(tmp_path) == expected
