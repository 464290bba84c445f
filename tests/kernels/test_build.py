"""The kernel library's fit to ggml, and what happens where it has nothing to offer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.folders import PROJECT

from benchmarks.peer import pinned_source
from paceline.core.errors import UsageError
from paceline.native import kernels

KERNELS = PROJECT / "kernels"

# A process can hook only one library, so this needs its own.
WITHOUT_KERNELS = """
import sys
from pathlib import Path
from paceline.native import kernels
kernels.KERNELS_PATH = Path(sys.argv[1])
from support.engines import assert_mixed_drafting, prompt, request, running
with running(Path(sys.argv[2])) as engine:
    assert_mixed_drafting(engine.answer(request(prompt(0, 20))))
    print(engine.info.kernels)
"""


def compile_with_kernel_headers(*arguments):
    subprocess.run([os.environ.get("CXX", "c++"), "-std=c++20", f"-I{KERNELS}", *arguments], check=True)


def test_declared_layouts_match_the_pinned_source(tmp_path):
    includes = [f"-I{pinned_source() / 'ggml' / folder}" for folder in ("include", "src", "src/ggml-cpu")]
    includes.append(f"-I{pinned_source() / 'include'}")
    compile_with_kernel_headers(
        "-O1", *includes, Path(__file__).with_name("abi_check.cpp"), "-o", tmp_path / "check"
    )
    assert subprocess.run([tmp_path / "check"]).returncode == 0


def test_a_build_with_no_instruction_set_drafts_on_ggmls_kernels(models, tmp_path):
    patterns = ("bandwidth.cpp", "dispatch.cpp", "host/*.cpp", "ggml/*.cpp")
    sources = [path for pattern in patterns for path in KERNELS.glob(pattern)]
    compile_with_kernel_headers("-shared", "-fPIC", *sources, "-o", library := tmp_path / "none.so")
    command = [sys.executable, "-c", WITHOUT_KERNELS, library, models["quantised"]]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert result.stdout == "ggml\n", result.stderr
    assert result.stderr.count("no flat kernels for this CPU") == 1


def test_kernels_that_fail_their_self_test_are_not_used(monkeypatch, caplog):
    monkeypatch.setattr(kernels, "kernels_work", lambda buffers: False)
    assert kernels.flat_kernels().choose("auto") == "ggml"
    assert "so ggml's are used" in caplog.text


def test_an_unknown_instruction_set_is_refused_with_the_choices():
    with pytest.raises(UsageError, match=r"choose from auto, .*ggml"):
        kernels.flat_kernels().choose("mmx")
