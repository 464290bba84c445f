"""`make phrases`: have the demo ask itself questions, and keep its answers as the text for phrases.

The answers go into a file as they come, so a run that is stopped loses nothing, and the next adds to it.
"""

import argparse
import json
import lzma
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from paceline.tools.sweep.server import PACELINE, start_server
from paceline.tools.training.openers import OPENERS

N_STREAMS, LONGEST_QUESTION, LONGEST_ANSWER = 16, 48, 256
TEXT = Path("src/paceline/worker/drafting/phrase_text/answers.jsonl.xz")


def converse(client: httpx.Client, chance: random.Random) -> str:
    def complete(prompt: str, n_tokens: int, temperature: float) -> str:
        body = {"prompt": prompt, "n_predict": n_tokens, "temperature": temperature, "repeat_penalty": 1.03}
        return str(client.post("/completion", json=body, timeout=None).raise_for_status().json()["content"])

    asked = f"<|im_start|>user\n{chance.choice(OPENERS)}"
    asked += complete(asked, LONGEST_QUESTION, 1.0)
    return complete(f"{asked}<|im_end|>\n<|im_start|>assistant\n", LONGEST_ANSWER, 0.5)


def main() -> None:
    parser = argparse.ArgumentParser(prog="make phrases ARGS=", description=__doc__)
    parser.add_argument("--minutes", type=float, default=45, help="of writing (default: 45)")
    parser.add_argument("--answers", type=Path, default=Path("build/answers.jsonl"), help="where they gather")
    given, flags = parser.parse_known_args()
    command = [*PACELINE, "-np", str(N_STREAMS), *flags]
    given.answers.parent.mkdir(parents=True, exist_ok=True)
    with (
        start_server("the demo", [*command, "-c", str(512 * N_STREAMS), "--spec-type", "none"]) as server,
        given.answers.open("a", buffering=1) as answers,
        ThreadPoolExecutor(N_STREAMS) as streams,
    ):
        deadline = time.monotonic() + 60 * given.minutes

        def write(chance: random.Random) -> None:
            while time.monotonic() < deadline:
                answers.write(json.dumps(converse(server.client, chance)) + "\n")

        list(streams.map(write, [random.Random() for _ in range(N_STREAMS)]))
    TEXT.write_bytes(lzma.compress(given.answers.read_bytes()))


if __name__ == "__main__":
    main()
