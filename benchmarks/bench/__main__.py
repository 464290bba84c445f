"""`make bench`: how much faster is Paceline than llama-server's best setting?"""

import argparse
from pathlib import Path
from typing import Any

from benchmarks.arguments import fields, file, run
from benchmarks.bench.compare import AGAINST, BESIDE, compare
from benchmarks.bench.table import figures_of, report
from benchmarks.bench.workload import Workload
from benchmarks.peer import build_llama_server
from benchmarks.prompts import BUILT_IN
from benchmarks.saving import save
from paceline.core.settings import CACHE_TYPES
from paceline.sweep.arguments import count, flags
from paceline.sweep.prompts import evenly_spaced, read_categories


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", type=file, help="GGUF files (default: the demo)")
    add("--prompts", type=Path, default=BUILT_IN, help="text, or .jsonl with 'prompt' or 'turns'")
    add("--limit", type=count, default=24, help="prompts to use, evenly spaced (default: 24)")
    add("--tokens", type=count, default=128, help="the longest answer (default: 128)")
    add("--streams", type=count, default=1, help="requests at once, all of full length (default: 1)")
    add("--depth", type=count, default=0, help="tokens of cached text to put before every prompt")
    add("--ctx-size", type=count, default=4096, help="for each stream, beside the depth (default: 4096)")
    add("--cache-type", choices=CACHE_TYPES, default="f16", help="of keys and values (default: f16)")
    add("--threads", type=count, help="for both servers (default: physical cores)")
    add("--fields", type=fields, default={}, metavar="JSON", help="for every request (default: greedy)")
    again: dict[str, Any] = {"type": flags, "action": "append", "metavar": "=FLAGS"}
    add("--beside", **again, help="another Paceline; repeat it for more (default: plain, and a fixed 3)")
    add("--against", **again, help="a llama-server; repeat it for more (default: ten likely settings)")
    add("--alone", action="store_true", help="run no llama-server")
    add("--llama-server", type=file, help="an executable to use in place of building one")
    add("--save", type=Path, metavar="FILE", help="the figures, as JSON")
    return parser.parse_args()


def main() -> None:
    given = _arguments()
    prompts = read_categories(given.prompts)
    workload = Workload(
        texts=[text for text, _ in prompts],
        limit=given.limit,
        n_tokens=given.tokens,
        n_streams=given.streams,
        depth=given.depth,
        context_size=given.ctx_size,
        cache_type=given.cache_type,
        threads=given.threads,
        fields=given.fields,
    )
    peer = None if given.alone else (given.llama_server or build_llama_server()).absolute()
    against = () if given.alone else given.against or AGAINST
    categories = [category for _, category in evenly_spaced(prompts, given.limit)]
    saved = []
    for model in given.models or [None]:
        name, results = compare(model, peer, workload, given.beside or BESIDE, against)
        settings = figures_of(results, categories if all(categories) and given.streams == 1 else ())
        print("", f"{name}: {workload}", "", *report(settings), sep="\n", flush=True)
        saved.append({"model": name.removesuffix(".gguf"), "streams": given.streams, "settings": settings})
        save(given.save, "bench", saved)


if __name__ == "__main__":
    run(main)
