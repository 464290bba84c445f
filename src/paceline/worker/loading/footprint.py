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


def footprint(target: Context, drafters: Sequence[DrafterParts], state_bytes: int) -> Footprint:
    """Returns the memory in use. A built-in head's weights count as the target's.

    `state_bytes` is one slot's recurrent state, over all devices. `snapshots` is all that rolling back takes.
    """
    parts: dict[str, Counter[str]] = defaultdict(Counter)
    copy_share = state_bytes and target.shape.n_slots * state_bytes / cache_bytes(target)
    n_for_reruns = int(target.max_rollback < target.shape.max_draft_length)  # They lie outside the cache.
    for device, (weights, cache, buffers) in memory_of(target).items():
        snapshots, for_reruns = (round(n * copy_share * cache) for n in (target.n_snapshots, n_for_reruns))
        parts[device].update(weights=weights, cache=cache - snapshots, buffers=buffers)
        parts[device].update(snapshots=snapshots + for_reruns)
    parts[CPU].update(snapshots=target.rollback.n_bytes)
    for context, shortlist, n_layers_read in drafters:
        layers_bytes = 4 * n_layers_read * target.model.layer_width * target.rules.max_tokens_alone
        is_on_gpu = target.model.ends_on_gpu and context.model.architecture == "dflash"
        parts[target.model.gpus[-1] if is_on_gpu else CPU].update(drafter=layers_bytes)
        parts[CPU].update(drafter=shortlist.n_bytes if shortlist else 0)
        for device, (weights, cache, buffers) in memory_of(context).items():
            own_weights = 0 if context.model is target.model else weights
            parts[device]["drafter"] += own_weights + buffers + (0 if context.shares_target_cache else cache)
    return {device: {part: sizes[part] for part in PARTS} for device, sizes in parts.items() if sizes.total()}


def cache_bytes(context: Context) -> int:
    return sum(use.cache for use in memory_of(context).values())
