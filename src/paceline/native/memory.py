"""libllama's account of what a context takes, by device."""

from collections import defaultdict
from typing import NamedTuple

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
    # libllama does not count the logits. For a sampler on the device it keeps three more such arrays.
    n_arrays = 4 if context.outputs.has_device_top_k else 0 if context.shape.embeds else 1
    n_logits = n_arrays * context.shape.n_outputs * context.model.vocabulary.size
    uses: dict[str, Use] = defaultdict(Use, {CPU: Use(buffers=4 * n_logits)})
    for buffers, *sizes in context.handle.memory():
        device = device_of(buffers)
        uses[device] = uses[device].plus(Use(*sizes))
    for buffers, size in context.replay.memory() if context.replay else ():
        uses[device_of(buffers)] = uses[device_of(buffers)].plus(Use(rollback=size))
    if context.n_snapshots and (recurrent := context.handle.recurrent_cache()):
        for buffers, size in recurrent.memory():
            snapshots = size - size // (context.n_snapshots + 1)
            uses[device_of(buffers)] = uses[device_of(buffers)].plus(
                Use(cache=-snapshots, rollback=snapshots)
            )
    return uses
