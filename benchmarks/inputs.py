"""`make bench-inputs`: embeddings, and an image's first token, against llama-server on the same file."""

import argparse
import base64
import io
import json
import lzma
import random
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.arguments import file, run
from benchmarks.bench.figures import ratio
from benchmarks.bench.samples import Sample
from benchmarks.bench.table import shown
from benchmarks.bench.turns import take_turns
from benchmarks.markdown import markdown
from benchmarks.peer import build_llama_server
from benchmarks.saving import check_writable, save
from paceline.models.files import open_model
from paceline.tools.sweep.arguments import count, flags
from paceline.tools.sweep.server import PACELINE, Server, start_server

N_PASSAGES, PASSAGE_WORDS = 1000, range(30, 130)
PICTURE_SIZE, COLOURS = (1024, 256), ("red", "green", "blue", "orange", "purple", "black")
_PEER_FOR_EMBEDDINGS = ("", "-fa off", "-np 16 -c 8192 -kvu")
_PEER_FOR_IMAGES = ("", "-fa off")


class Race(NamedTuple):
    title: str
    flags: Sequence[str]
    peer_flags: Sequence[str]
    n_turns: int
    ask: Callable[[Server, int], list[Any]]  # It runs one turn, and returns the results to compare.
    compare: Callable[[list[Any], list[Any]], str]


def passages() -> list[str]:
    """They are cut from the text that the package has for phrases."""
    packed = (files("paceline.worker.drafting") / "phrase_text" / "answers.jsonl.xz").read_bytes()
    words, chance = " ".join(map(json.loads, lzma.decompress(packed).splitlines())).split(), random.Random(0)
    starts = [chance.randrange(len(words) - PASSAGE_WORDS.stop) for _ in range(N_PASSAGES)]
    return [" ".join(words[start : start + chance.choice(PASSAGE_WORDS)]) for start in starts]


def picture(number: int) -> str:
    """Returns a data URL. Each number gives another picture, so that no cache has seen it."""
    chance, image = random.Random(number), Image.new("RGB", PICTURE_SIZE, "white")
    draw, left = ImageDraw.Draw(image), chance.randrange(100, 700)
    chance.choice([draw.ellipse, draw.rectangle])((left, 28, left + 200, 228), fill=chance.choice(COLOURS))
    png = io.BytesIO()
    image.save(png, "PNG")
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"


def embedding_race(model: Path, n_turns: int = 10) -> Race:
    texts = passages()

    def ask(server: Server, turn: int) -> list[Any]:
        reply = server.ask("/v1/embeddings", {"input": texts[turn::n_turns] if turn >= 0 else texts[:16]})
        return [one["embedding"] for one in reply["data"]]

    def compare(ours: list[Any], theirs: list[Any]) -> str:
        return f"lowest cosine {(np.array(ours) * np.array(theirs)).sum(1).min():.5f}"

    title, common = f"{N_PASSAGES} passages, `{model.stem}`", ["-m", str(model), "--embeddings"]
    return Race(title, common, _PEER_FOR_EMBEDDINGS, n_turns, ask, compare)


def image_race(model: Path, projector: Path, n_turns: int) -> Race:
    def ask(server: Server, turn: int) -> list[Any]:
        parts = [{"type": "image_url", "image_url": {"url": picture(turn)}}] * (turn >= 0)
        content = [*parts, {"type": "text", "text": "What colour is the shape?"}]
        body = {"messages": [{"role": "user", "content": content}], "max_tokens": 1, "temperature": 0}
        return [server.ask("/v1/chat/completions", body)["choices"][0]["message"]["content"]]

    def compare(ours: list[Any], theirs: list[Any]) -> str:
        return f"{sum(map(str.__eq__, ours, theirs))} of {len(ours)} first tokens equal"

    common = ["-m", str(model), "--mmproj", str(projector), "-c", "4096", "-np", "1"]
    return Race(
        f"An image's first token, `{projector.stem}`", common, _PEER_FOR_IMAGES, n_turns, ask, compare
    )


def result_of(race: Race, peer: Path, against: Sequence[str]) -> list[str]:
    """Returns a table's row, against the fastest of llama-server's settings. Turn -1 warms a server up."""
    commands = {
        f"llama-server {one}".strip(): [str(peer), *one.split()] for one in against or race.peer_flags
    }
    answers: dict[str, list[Any]] = {name: [] for name in ("Paceline", *commands)}

    def sample(server: Server, turn: int) -> Sample:
        started = time.perf_counter()
        answers[server.name] += race.ask(server, turn)
        seconds = time.perf_counter() - started
        return Sample(1, seconds, 1, seconds, seconds)

    with ExitStack() as stack:
        servers = [
            stack.enter_context(start_server(name, [*command, *race.flags]))
            for name, command in {"Paceline": list(PACELINE), **commands}.items()
        ]
        for server in servers:
            race.ask(server, -1)
        ours, *others = take_turns({one.name: partial(sample, one) for one in servers}, race.n_turns)
    seconds = {one.name: sum(sample.total_s for sample in one.samples) for one in (ours, *others)}
    best = min(others, key=lambda one: seconds[one.name])
    return [
        race.title,
        f"{seconds[ours.name]:.1f}",
        f"{seconds[best.name]:.1f}{best.name.removeprefix('llama-server').replace(' ', ' with ', 1)}",
        shown(ratio(ours.samples, best.samples)),
        race.compare(answers[ours.name], answers[best.name]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-inputs ARGS=", description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", type=file, help="encoders, and a model for --projector")
    add("--projector", type=file, action="append", default=[], help="repeat it for more")
    add("--images", type=count, default=5, help="for each projector (default: 5)")
    add("--against", type=flags, action="append", default=[], metavar="=FLAGS", help="a llama-server's")
    add("--llama-server", type=file, help="an executable to use in place of building one")
    add("--save", type=Path, metavar="FILE", help="the table as JSON")
    given = parser.parse_args()
    check_writable(given.save)
    races = list[Race]()
    for model in given.models:
        if open_model(model).is_encoder:
            races.append(embedding_race(model))
        elif not given.projector:
            parser.error(f"{model} is no encoder, so it needs --projector")
        else:
            races += [image_race(model, projector, given.images) for projector in given.projector]
    peer = given.llama_server or build_llama_server()
    heading = "Measure", "Paceline s", "llama-server's best s", "Ratio", "Agreement"
    lines = list(markdown(heading, [result_of(race, peer, given.against) for race in races]))
    print(*lines, sep="\n")
    save(given.save, "bench-inputs", lines)


if __name__ == "__main__":
    run(main)
