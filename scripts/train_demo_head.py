"""`make head`: train an MTP head for the demo, and write it both alone and joined to its model."""

import argparse
from pathlib import Path

import gguf
import numpy as np
import torch
from torch import Tensor, nn

from paceline.core.paths import first_free
from paceline.core.settings import Drafting, Settings, Source
from paceline.models.conversion import add_tensor, finish
from paceline.models.demo import assemble_demo
from paceline.models.files import ModelFile
from paceline.models.locate import locate
from paceline.native.passes import Features, HiddenRows
from paceline.tools.training.course import Budget, Course
from paceline.tools.training.lexicon import Lexicon, weights
from paceline.tools.training.main import amount
from paceline.tools.training.network import BlockShape, Network
from paceline.tools.training.recipe import Recipe

_OF_NEXTN = ("enorm", "hnorm", "eh_proj")
_DISK_BYTES = 20e9


class Head(Network):
    """A projection of a token and the row before it, then a block of the target's own shape."""

    output: Tensor

    def __init__(self, target: ModelFile, lexicon: Lexicon) -> None:
        width, n_heads = target.width, target.parameter("attention.head_count")
        heads = n_heads, target.parameter("attention.head_count_kv"), width // n_heads, width // n_heads
        others = map(
            target.parameter, ("rope.freq_base", "feed_forward_length", "attention.layer_norm_rms_epsilon")
        )
        super().__init__(BlockShape(width, width, *heads, *others))
        self.enorm, self.hnorm, self.attn_norm = (self.new_norm() for _ in range(3))
        self.eh_proj = nn.Linear(2 * width, width, bias=False)
        output = lexicon.output_matrix() * weights(target, "output_norm.weight", np.array([0]))
        self.register_buffer("output", torch.from_numpy(output), persistent=False)

    def encode(self, rows: Tensor) -> Tensor:
        return rows

    def enter(self, embedded: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        residual = self.eh_proj(torch.cat([self.enorm(embedded), self.hnorm(states.float())], -1)).float()
        return residual, self.attn_norm(residual)

    def logits(self, states: Tensor, places: Tensor | slice) -> Tensor:
        normed = nn.functional.rms_norm(states, [self.shape.width], eps=self.shape.epsilon)
        return (normed @ self.output[places].T).float()

    def write(self, path: Path) -> None:
        writer = gguf.GGUFWriter(None, "head")
        for name, values in self.arrays().items():
            add_tensor(writer, "nextn." * (name in _OF_NEXTN) + name, values)
        finish(writer, path)


def main() -> None:
    parser = argparse.ArgumentParser("make head ARGS=", description=__doc__)
    parser.add_argument("--minutes", type=amount, default=90, help="(default: 90)")
    parser.add_argument("--out", type=Path, default="build/head", help="a folder (default: build/head)")
    given = parser.parse_args()
    target = locate(Source(), Drafting()).target
    recipe = Recipe(Features(HiddenRows.EVERY_TOKEN), lambda lexicon, _: Head(target, lexicon))
    course = Course(Settings(), target, recipe, [], given.out)
    with course.folder.held():
        course.run(Budget(60 * given.minutes, _DISK_BYTES), head := first_free(given.out / "head.gguf"))
    assemble_demo(model := first_free(given.out / "model.gguf"), offline=False, head=head)
    print(f"To serve it: paceline serve -m {model}")


if __name__ == "__main__":
    main()
