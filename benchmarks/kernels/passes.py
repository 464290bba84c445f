"""Timing a model's forward passes under the flat kernels and under ggml's."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from benchmarks.models.twins import is_twin, twin_tokens
from paceline.core.errors import UsageError
from paceline.core.settings import Settings, with_values
from paceline.native.context import Context
from paceline.native.kernels import GGML, flat_kernels
from paceline.native.model import Model
from paceline.native.passes import Entry
from paceline.worker.loading.sizing import asked_shape

WIDEST_VERIFY = 64  # A wider pass is timed as a prefill, with logits for its last row only.


@dataclass
class Contender:
    name: str
    kernels: str
    context: Context
    depth: int = 0

    def fill(self, depth: int, tokens: Sequence[int]) -> None:
        flat_kernels().select(self.kernels)
        while self.depth < depth:
            end = min(depth, self.depth + self.context.rules.max_tokens)
            self.context.forward([Entry(0, self.depth, tokens[self.depth : end], n_outputs=0)])
            self.depth = end

    def pass_ms(self, tokens: Sequence[int]) -> float:
        """Times the second of two like passes, because the first builds a graph that rounds reuse."""
        flat_kernels().select(self.kernels)
        is_verify = len(tokens) <= WIDEST_VERIFY
        entry = Entry(0, self.depth, tokens, n_outputs=len(tokens) if is_verify else 1)
        state = self.context.save(0, fleeting=True) if self.context.is_recurrent else None
        for _ in range(2 if is_verify else 1):
            start = time.perf_counter()
            self.context.forward([entry])
            seconds = time.perf_counter() - start
            if state:
                self.context.restore(0, state, fleeting=True)
            self.context.truncate(0, self.depth)
        return 1000 * seconds


def flat_instruction_set(settings: Settings) -> str:
    name = flat_kernels().choose(settings.compute.kernels)
    if name == GGML:
        raise UsageError("there are no flat kernels to measure")
    return name


def load_contenders(
    path: Path, settings: Settings, widths: Sequence[int], resources: ExitStack, *, with_ggml: bool = True
) -> list[Contender]:
    """The flat kernels come first. ggml runs with and without flash attention, which often slows it."""
    flat = flat_instruction_set(settings)
    settings = with_values(
        settings,
        {
            "loading.mode": "none",
            "placement.devices": (),
            "context.slots": 1,
            "compute.micro_batch_size": max(512, *widths),
        },
    )
    max_draft = max(width for width in (1, *widths) if width <= WIDEST_VERIFY) - 1
    theirs = {"ggml": "on"} | ({} if "q" in settings.context.value_type else {"ggml, -fa off": "off"})
    contenders = []
    for kernels, variants in [(flat, {flat: "on"})] + [(GGML, theirs)] * with_ggml:
        flat_kernels().select(kernels)
        model = Model(path, settings.loading, settings.placement, with_head=False)
        resources.callback(model.close)
        for name, flash in variants.items():
            variant = with_values(settings, {"compute.flash_attention": flash})
            shape = asked_shape(model, variant, max_draft)
            contenders.append(
                Contender(name, kernels, resources.enter_context(closing(Context(model, shape))))
            )
    return contenders


def some_tokens(model: Model, texts: Sequence[str], count: int) -> list[int]:
    """Returns real text, since a mixture of experts' cost depends on its routing. A twin gets seeded ids."""
    if is_twin(model.vocabulary.size, max(model.vocabulary.ends, default=None)):
        return twin_tokens(count, seed=0)
    once = model.vocabulary.tokenize(("\n\n".join(texts[:count]),), add_special=True)
    return list(islice(cycle(once), count))
