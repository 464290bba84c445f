"""Timing the same passes in another engine, through its `llama-bench`."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

from paceline.core.errors import PacelineError


def passes_ms(
    command: Sequence[str], model: Path, widths: Sequence[int], n_threads: int
) -> dict[int, list[float]]:
    """It starts from an empty context, and has logits for the last row only. Both favour it."""
    options = ["-m", model, "-p", ",".join(map(str, widths)), "-n", 0, "-t", n_threads, "-r", 3, "-o", "json"]
    try:
        result = subprocess.run(
            [*command, *map(str, options)], capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise PacelineError(f"cannot run {command[0]}: {error.strerror}") from None
    try:
        return {
            test["n_prompt"]: [ns / 1e6 for ns in test["samples_ns"]] for test in json.loads(result.stdout)
        }
    except (ValueError, KeyError, TypeError):
        ending = "\n".join(result.stderr.splitlines()[-5:])
        raise PacelineError(f"{command[0]} gave no timings. Its log ends:\n{ending}") from None
