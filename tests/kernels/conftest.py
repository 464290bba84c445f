import shutil

import pytest
from support.kernels import ThroughGgml, ThroughRunner, build_runner

from paceline.native.kernels import flat_kernels

NATIVE = flat_kernels().instruction_sets
RUNNERS = [*(f"sanitized {isa}" for isa in NATIVE), "emulated neon"]
SANITIZED = ("-DCMAKE_CXX_FLAGS=-O1 -fsanitize=address,undefined -fno-sanitize-recover=all",)
FOR_ARM = (
    "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64", "-DCMAKE_BUILD_TYPE=Release",
    "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++", "-DCMAKE_EXE_LINKER_FLAGS=-static",
)  # fmt: skip


@pytest.fixture(scope="session")
def sanitized(tmp_path_factory):
    return [
        build_runner(
            tmp_path_factory.mktemp("sanitized"), *SANITIZED, f"-DPACELINE_ISAS={';'.join(NATIVE[::-1])}"
        )
    ]


@pytest.fixture(scope="session")
def emulated(tmp_path_factory):
    if not (shutil.which("aarch64-linux-gnu-g++") and (qemu := shutil.which("qemu-aarch64"))):
        pytest.skip("needs the packages g++-aarch64-linux-gnu and qemu-user")
    return [qemu, build_runner(tmp_path_factory.mktemp("arm"), *FOR_ARM)]


def reach(request):
    how, _, isa = request.param.rpartition(" ")
    return ThroughRunner(*request.getfixturevalue(how), isa) if how else ThroughGgml(isa)


kernels = pytest.fixture(reach, name="kernels", params=NATIVE + RUNNERS)
hooked = pytest.fixture(reach, name="hooked", params=NATIVE)
runner = pytest.fixture(reach, name="runner", params=RUNNERS)
