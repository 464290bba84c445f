"""Train a head for the demo, and write it both alone and joined to its model."""

import argparse
import math
import random
from pathlib import Path

import torch
from rich.progress import track
from torch import Tensor

from paceline.core.paths import replacing
from paceline.models.demo import HEAD, assemble_demo
from paceline.sweep.arguments import count
from train_head.conversations import Target
from train_head.head import Head
from train_head.training import BATCH, agreement, train

AT_ONCE, HELD_OUT_SHARE = 96, 0.03  # of the conversations


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("make head ARGS=", description=__doc__)
    add = parser.add_argument
    add(
        "--out",
        type=Path,
        default="build/head",
        help="a folder; its data is used again (default: %(default)s)",
    )
    add("--conversations", type=count, default=2688, help="(default: %(default)s)")
    add("--length", type=count, default=288, help="tokens in each (default: %(default)s)")
    add("--epochs", type=float, default=5.7, help="(default: %(default)s)")
    add("--bfloat16", action="store_true", help="faster on a CPU that has it, and far slower on others")
    add("--seed", type=int, default=0)
    given = parser.parse_args()
    if given.conversations < 2 * BATCH or given.length < 3 or not given.epochs > 0:
        parser.error(f"it needs at least {2 * BATCH} conversations of 3 tokens, and some part of an epoch")
    return given


def _data(target: Target, given: argparse.Namespace) -> list[Tensor]:
    path = given.out / f"data-{given.conversations}x{given.length}-{given.seed}.pt"
    if not path.exists():
        chance, total = random.Random(given.seed), given.conversations
        sizes = [min(AT_ONCE, total - done) for done in range(0, total, AT_ONCE)]
        parts = [target.converse(size, given.length, chance) for size in track(sizes, "Conversing")]
        with replacing(path) as unfinished:
            torch.save([torch.cat(part) for part in zip(*parts, strict=True)], unfinished)
    return list(torch.load(path))


def main() -> None:
    given = _arguments()
    torch.manual_seed(given.seed)
    target = Target(torch.bfloat16 if given.bfloat16 else torch.float32)
    tokens, rows = _data(target, given)
    n_held = max(BATCH, round(HELD_OUT_SHARE * len(tokens)))
    head, shipped = Head(target.config), Head(target.config)
    n_steps = math.ceil(given.epochs * (len(tokens) - n_held) / BATCH)
    for step, loss in enumerate(train(head, target, tokens[n_held:], rows[n_held:], n_steps)):
        if step % math.ceil(n_steps / 20) == 0 or step == n_steps - 1:
            print(f"Step {step + 1} of {n_steps}: loss {loss:.2f}", flush=True)
    head.write(given.out / "head.gguf")
    shipped.read(HEAD)
    for name, one in (("This head", head), ("The shipped head", shipped)):
        first, second = agreement(one, target, tokens[:n_held], rows[:n_held])
        print(f"{name} has the target's token {first:.1%} of the time on held-out text, then {second:.1%}")
    assemble_demo(model := given.out / "model.gguf", offline=False, head=given.out / "head.gguf")
    print(f"To serve it: paceline serve -m {model}")


if __name__ == "__main__":
    main()
