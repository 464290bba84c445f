"""What a model takes in memory, by device and by purpose."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from paceline.core.events import Footprint
from paceline.native.context import Context
from paceline.native.devices import CPU
from paceline.native.memory import memory_of
from paceline.native.shortlist import Shortlist

PARTS = ("weights", "cache", "snapshots", "drafter", "buffers")


class DrafterParts(NamedTuple):
    context: Context
    shortlist: Shortlist | None = None
    n_layers_read: int = 0  # The target keeps these for each token of a batch.


def footprint(target: Context, drafters: Sequence[DrafterParts]) -> Footprint:
    """Returns the memory in use. A built-in head's weights count as the target's.

    `snapshots` is all that rolling back takes, in whichever way.
    """
    parts: dict[str, Counter[str]] = defaultdict(Counter)
    for device, (weights, cache, buffers, rollback) in memory_of(target).items():
        is_for_drafts = bool(target.shape.max_draft_length)  # Otherwise it is only room for moving states.
        parts[device].update(weights=weights, cache=cache, buffers=buffers)
        parts[device]["snapshots" if is_for_drafts else "buffers"] += rollback
    for context, shortlist, n_layers_read in drafters:
        layers_bytes = 4 * n_layers_read * target.model.layer_width * target.rules.max_tokens_alone
        is_on_gpu = target.model.ends_on_gpu and context.model.architecture == "dflash"
        parts[target.model.gpus[-1] if is_on_gpu else CPU].update(drafter=layers_bytes)
        parts[CPU].update(drafter=shortlist.n_bytes if shortlist else 0)
        for device, (weights, cache, buffers, rollback) in memory_of(context).items():
            own_weights = 0 if context.model is target.model else weights
            own_cache = 0 if context.shares_target_cache else cache
            parts[device]["drafter"] += own_weights + own_cache + buffers + rollback
    return {device: {part: sizes[part] for part in PARTS} for device, sizes in parts.items() if sizes.total()}
