"""`make bench`: how much faster than llama-server's best setting is one stream?"""

import argparse
import sys
from pathlib import Path

from paceline.bench.compare import compare, report
from paceline.bench.peer import build_llama_server
from paceline.bench.prompts import BUILT_IN, evenly_spaced, read_prompts
from paceline.core.errors import PacelineError, UsageError


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="GGUF files (default: the demo)")
    parser.add_argument(
        "--prompts", type=Path, default=BUILT_IN, help="text, or .jsonl with 'prompt' or 'turns'"
    )
    parser.add_argument("--limit", type=count, default=24, help="prompts to use, evenly spaced (default: 24)")
    parser.add_argument("--tokens", type=count, default=128, help="the longest answer (default: 128)")
    parser.add_argument("--ctx-size", type=count, default=4096, help="for both servers (default: 4096)")
    parser.add_argument("--threads", type=count, help="for both servers (default: physical cores)")
    parser.add_argument("--llama-server", type=Path, help="an executable to use in place of building one")
    return parser.parse_args()


def main() -> None:
    arguments = _arguments()
    prompts = evenly_spaced(read_prompts(arguments.prompts), arguments.limit)
    if missing := next((model for model in arguments.models if not model.is_file()), None):
        raise UsageError(f"there is no file {missing}")
    peer = arguments.llama_server or build_llama_server()
    flags = [
        "-c",
        str(arguments.ctx_size),
        "-np",
        "1",
        *(["-t", str(arguments.threads)] if arguments.threads else []),
    ]
    for model in arguments.models or [None]:
        name, results = compare(model, peer, prompts, arguments.tokens, flags)
        heading = f"{name}: {len(prompts)} prompts, up to {arguments.tokens} tokens each, {' '.join(flags)}"
        print("", heading, "", *report(results), sep="\n", flush=True)


if __name__ == "__main__":
    try:
        main()
    except PacelineError as error:
        sys.exit(f"paceline: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
