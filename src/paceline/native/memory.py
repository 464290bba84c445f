"""libllama's account of what a context takes, by device."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from paceline.native import binding
from paceline.native.context import Context
from paceline.native.devices import CPU, device_of


class Use(NamedTuple):
    """The bytes that a context and its model take on one device."""

    weights: int = 0
    cache: int = 0
    buffers: int = 0
    rollback: int = 0  # what it keeps to take drafts out of its recurrent state

    def plus(self, other: "Use") -> "Use":
        return Use(*map(int.__add__, self, other))


def memory_of(context: Context) -> dict[str, Use]:
    """Returns a context's memory by device. A dry run's context reports what a real one would take."""
    n_logits = 0 if context.shape.embeds else context.shape.n_outputs * context.model.vocabulary.size
    uses: dict[str, Use] = defaultdict(Use, {CPU: Use(buffers=4 * n_logits)})  # libllama leaves these out.
    for buffers, use in _uses(context):
        uses[device_of(buffers)] = uses[device_of(buffers)].plus(use)
    return uses


def _uses(context: Context) -> Iterator[tuple[binding.BufferType, Use]]:
    yield from ((buffers, Use(*sizes)) for buffers, *sizes in context.handle.memory())
    if top_k := context.outputs.top_k:
        yield from ((buffers, Use(buffers=size)) for buffers, size in top_k.memory())
    if context.replay:
        yield from ((buffers, Use(rollback=size)) for buffers, size in context.replay.memory())
    if context.n_snapshots and (recurrent := context.handle.recurrent_cache()):
        for buffers, size in recurrent.memory():
            snapshots = size - size // (context.n_snapshots + 1)
            yield buffers, Use(cache=-snapshots, rollback=snapshots)
