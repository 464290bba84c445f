"""Inserting a hook, and naming another checkout, on a made-up llama.cpp of one file."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.folders import PROJECT

from llama import source

CMAKE = Path(sys.executable).with_name("cmake")
BUILD = f"""
cmake_minimum_required(VERSION 3.25)
project(made_up CXX)
set(LLAMA_SOURCE ${{CMAKE_SOURCE_DIR}})
add_executable(program main.cpp)
include({PROJECT}/llama/insert.cmake)
insert_into(main.cpp TARGETS program AFTER "int main[(][)] {{" TIMES 1
            TEXT "int ours(); return ours();" CALLS ours.cpp)
"""


def build(folder, main=None):
    if main:
        (folder / "CMakeLists.txt").write_text(BUILD)
        (folder / "main.cpp").write_text(main)
        (folder / "ours.cpp").write_text("int ours() { return 7; }")
    command = ["sh", "-c", '"$0" -S . -B build && "$0" --build build', CMAKE]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_a_hook_runs_and_leaves_the_source_as_it_was(tmp_path):
    main = 'const char * text = "a;b[c\\\\1 ${d} @e@";\nint main() { return 0; }\n'
    assert build(tmp_path, main).returncode == 0
    assert subprocess.run(tmp_path / "build" / "program").returncode == 7
    assert (tmp_path / "main.cpp").read_text() == main
    hooked = (tmp_path / "build" / "hooked" / "main.cpp").read_text()
    assert hooked.replace(" int ours(); return ours();", "") == main


def test_a_change_to_our_file_compiles_nothing_else(tmp_path):
    build(tmp_path, "int main() { return 0; }")
    (tmp_path / "ours.cpp").write_text("int ours() { return 8; }")
    log = build(tmp_path).stdout
    assert "ours.cpp" in log
    assert "main.cpp" not in log


@pytest.mark.parametrize("main", ["int main(int, char **) {}", "int main() {} // int main() {"])
def test_a_hook_that_no_longer_applies_stops_the_build(tmp_path, main):
    result = build(tmp_path, main)
    assert result.returncode
    assert "no longer applies" in " ".join(result.stderr.split())


def test_another_checkout_can_be_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PACELINE_LLAMA_SOURCE", str(tmp_path))
    with pytest.raises(SystemExit, match=r"no checkout of llama\.cpp"):
        source.pinned_source()
    (tmp_path / "include").mkdir()
    (tmp_path / "include" / "llama.h").touch()
    assert source.pinned_source() == tmp_path
    assert source.pinned_version().endswith("+local")
