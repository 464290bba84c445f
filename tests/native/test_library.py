"""Which libraries the process loads."""

import os
import shutil
import subprocess
import sys

from paceline.native.library import FOLDER

LIST_LOADED = """
import psutil
from paceline.native import library
library.start()
print(*{part.path for part in psutil.Process().memory_maps()}, sep="\\n")
"""
START_WITH_NO_BACK_END = """
import sys
from pathlib import Path
from paceline.native import library
library.FOLDER = Path(sys.argv[1])
library.start()
"""


def run_among_copies(folder, program, *arguments):
    for library in FOLDER.glob("lib*"):
        shutil.copy(library, folder)
    environment = os.environ | {"LD_LIBRARY_PATH": str(folder)}
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_another_llama_cpp_in_the_current_folder_or_on_the_path_is_not_loaded(tmp_path):
    loaded = run_among_copies(tmp_path, LIST_LOADED).stdout
    assert f"{FOLDER}/libggml-cpu" in loaded
    assert str(tmp_path) not in loaded


def test_a_build_with_no_back_end_for_this_cpu_says_so(tmp_path):
    (empty := tmp_path / "empty").mkdir()
    assert "runs on this CPU" in run_among_copies(tmp_path, START_WITH_NO_BACK_END, empty).stderr
