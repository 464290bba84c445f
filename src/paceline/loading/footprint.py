"""What a model takes in memory, by device and by purpose."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from paceline.core.events import Footprint
from paceline.native.context import Context
from paceline.native.memory import memory_of

PARTS = ("weights", "cache", "snapshots", "drafter", "buffers")


def footprint(target: Context, drafters: Sequence[Context], snapshot_bytes: int) -> Footprint:
    """Returns the memory in use. A built-in head's weights count as the target's.

    `snapshot_bytes` is the part of the target's cache that holds rollback snapshots, over all devices.
    """
    parts: dict[str, Counter[str]] = defaultdict(Counter)
    snapshot_share = snapshot_bytes and snapshot_bytes / cache_bytes(target)
    for device, (weights, cache, buffers) in memory_of(target).items():
        snapshots = round(cache * snapshot_share)
        parts[device].update(weights=weights, cache=cache - snapshots, snapshots=snapshots, buffers=buffers)
    for context in drafters:
        for device, (weights, cache, buffers) in memory_of(context).items():
            own_weights = 0 if context.model is target.model else weights
            parts[device]["drafter"] += own_weights + buffers + (0 if context.shares_target_cache else cache)
    return {device: {part: sizes[part] for part in PARTS} for device, sizes in parts.items() if sizes.total()}


def cache_bytes(context: Context) -> int:
    return sum(use.cache for use in memory_of(context).values())
