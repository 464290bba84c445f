"""Has each named compiler check our own C++, with a finished build's flags. Any warning fails."""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
OURS = [PROJECT / folder for folder in ("binding", "kernels", "llama")]


def complaints(compiler: str, entry: dict[str, str]) -> str:
    arguments = shlex.split(entry["command"])
    flags = [one for one in arguments[1:] if compiler == "g++" or not one.startswith("-Wno-maybe")]
    if Path(entry["file"]).parent.name == "hooks":  # llama.cpp's own headers are not ours to mend.
        flags = [f"-isystem{one[2:]}" if one.startswith("-I") else one for one in flags]
    command = [compiler, *flags, "-fsyntax-only", "-Wall", "-Wextra", "-Werror"]
    return subprocess.run(command, cwd=entry["directory"], capture_output=True, text=True).stderr


def main(build: str, *compilers: str) -> None:
    entries = json.loads(Path(build, "compile_commands.json").read_text("utf-8"))
    ours = [
        entry
        for entry in entries
        if entry["file"].endswith(".cpp") and any(map(Path(entry["file"]).is_relative_to, OURS))
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = "".join(pool.map(lambda pair: complaints(*pair), [(c, e) for c in compilers for e in ours]))
    if found or not ours:
        sys.exit(found or f"{build} compiled none of our files")
    print(f"{len(ours)} compilations have no warning with {' or '.join(compilers)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
