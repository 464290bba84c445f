"""The default number of threads, on made-up Linux machines."""

import os

import pytest

from paceline.core.process import worker_environment
from paceline.worker.loading.threads import default_threads, linux_threads

# Eight performance cores of two threads each, then eight efficiency cores.
HYBRID = {"sys/devices/cpu_atom/cpus": "16-23"} | {
    f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list": f"{cpu // 2 * 2}-{cpu // 2 * 2 + 1}"
    for cpu in range(16)
}
IN_A_SERVICE = {"proc/self/cgroup": "0::/system.slice/my server.service"}
IN_OLD_DOCKER = {
    "proc/self/cgroup": "4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f\n0::/",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
}


@pytest.mark.parametrize(
    ("files", "allowed", "expected"),
    [
        ({}, range(6), 6),
        (HYBRID, range(24), 8),
        (HYBRID, [0, 1, 2, 20], 2),
        (HYBRID, range(16, 20), 4),
        (HYBRID | {"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "250000 100000"}, range(24), 2),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "50000 100000"}, range(6), 1),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"}, range(6), 6),
        (IN_A_SERVICE | {"sys/fs/cgroup/system.slice/cpu.max": "300000 100000"}, range(6), 3),
        (IN_OLD_DOCKER | {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "400000"}, range(6), 4),
        (IN_OLD_DOCKER | {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "-1"}, range(6), 6),
    ],
)
def test_one_for_each_performance_core_within_the_quota(files, allowed, expected, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert linux_threads(tmp_path, set(allowed)) == expected


def test_this_machine_can_be_read():
    assert 1 <= default_threads() <= os.cpu_count()


@pytest.mark.parametrize(
    ("users", "spins"), [({}, "10000"), ({"GOMP_SPINCOUNT": "5"}, "5"), ({"OMP_WAIT_POLICY": "active"}, None)]
)
def test_waiting_threads_spin_briefly_unless_the_user_says_otherwise(users, spins):
    assert worker_environment(users).get("GOMP_SPINCOUNT") == spins
