import subprocess
import sys

from paceline.core.paths import replacing

KILLED = """
import os, pathlib, sys
from paceline.core.paths import replacing
with replacing(pathlib.Path(sys.argv[1])) as unfinished:
    unfinished.write_text("Half")
    os.kill(os.getpid(), 9)
"""


def test_what_a_killed_writer_left_goes_and_what_a_living_one_has_stays(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, tmp_path / "a"], check=False)
    assert len(list(tmp_path.rglob("a"))) == 1
    with replacing(tmp_path / "b") as first:
        first.write_text("B")
        with replacing(tmp_path / "c") as second:
            second.write_text("C")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"b": "B", "c": "C"}
