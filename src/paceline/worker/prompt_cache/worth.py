"""What to drop first: that which costs least to read again, for its bytes and its chance of being needed."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from paceline.worker.prompt_cache.prefix import COPIES_FOR_A_RUN
from paceline.worker.prompt_cache.tree import Node, Reason

_STEP_CHANCE = 1 / 16  # of being needed, compared with a checkpoint at a fork
_DOUBLING_DEPTH = 2**15  # tokens; about here, attention has doubled the cost of reading one
_HALVING_AGE = 16  # A text's chance is half once so many others have been stored since its use.
_N_RECENT = 2  # this many of a text's last checkpoints are kept however close they lie


class Loss(NamedTuple):
    """Something that can be dropped. The least comes first."""

    is_spared: bool
    worth: float
    node: Node
    has_cells: bool  # If not, it is only the node's checkpoint.


def losses(
    nodes: Iterable[Node], forgets: bool, now: int, in_slots: Collection[Node], spared: Collection[Node]
) -> Iterator[Loss]:
    """Yields each stored text's last node, and each checkpoint above one, with

    worth = chance * tokens that would be read again * (1 + depth / 32k) / bytes / (1 + age / 16)

    Checkpoints of the nodes that are `in_slots` stay, and the cells of those would only be copied again.
    """
    for node, n_since_any, n_since_fork in _gaps(nodes):
        scale = (1 + node.stop / _DOUBLING_DEPTH) / (1 + (now - node.used) / _HALVING_AGE)
        n_bytes = 0 if node in in_slots else len(node.checkpoint or b"")
        if node.cells and node.is_stored_leaf:
            n_tokens = n_since_any if forgets else len(node.keys)
            n_bytes += n_tokens * node.cells.n_bytes // len(node.keys)
            scale /= COPIES_FOR_A_RUN if node in in_slots else 1
            yield Loss(node in spared, scale * n_tokens / max(n_bytes, 1), node, True)
        elif n_bytes:
            yield Loss(node in spared, scale * _saved(node, n_since_any, n_since_fork) / n_bytes, node, False)


def drop_least(candidates: Iterable[Loss], n_bytes: float) -> None:
    """Drops those that are worth least, until so many bytes are free or the others' worth has changed."""
    for _, _, node, has_cells in sorted(candidates, key=lambda loss: loss[:2]):
        if not has_cells:
            node.checkpoint = None
            return
        n_bytes -= node.n_bytes + len(node.checkpoint or b"")
        node.drop_cells()
        if n_bytes <= 0 or (node.parent and node.parent.is_stored_leaf):
            return


def thin(
    path: Sequence[Node], forks: Iterable[int], needed: Collection[Node | None], most: int, min_step: int
) -> None:
    """Drops checkpoints along a text, until it has at most `most` beside those at stored texts' ends.

    One stays within `min_step` tokens of the one before only if it is the last before a fork or a branch,
    is `needed` by another slot, or is among the text's last.
    """
    kept = [node for node in path if node.checkpoint]
    told = {last_checkpoint(kept, fork) for fork in forks}
    branches = {last_checkpoint(kept, node.stop) for node in path if len(node.children) > 1}
    previous = 0
    for node in kept:
        is_shared = node in branches or node in needed
        if node.reason is not Reason.SEEN and (node in told or not is_shared):
            node.reason = Reason.TOLD if node in told else Reason.STEP
        is_wanted = is_shared or node.ending or node.reason is not Reason.STEP or node in kept[-_N_RECENT:]
        if is_wanted or node.stop - previous >= min_step:
            previous = node.stop
        else:
            node.checkpoint = None
    while len(counted := [gap for gap in _gaps(path) if gap[0].checkpoint and not gap[0].ending]) > most:
        least, *_ = min(counted[:-1], key=lambda gap: _saved(*gap))
        least.checkpoint = None


def last_checkpoint(path: Sequence[Node], limit: int) -> Node | None:
    return next((node for node in reversed(path) if node.checkpoint and node.stop <= limit), None)


def _saved(node: Node, n_since_any: int, n_since_fork: int) -> float:
    """The tokens that its checkpoint should save. A fork does not count on a step, which may go next."""
    return _STEP_CHANCE * n_since_any if node.reason is Reason.STEP else n_since_fork


def _gaps(nodes: Iterable[Node]) -> Iterator[tuple[Node, int, int]]:
    """Yields how far each node ends after the checkpoint before it, and after the last at a fork.

    Each must come after its parent.
    """
    latest: dict[Node | None, tuple[int, int]] = {}
    for node in nodes:
        any_at, fork_at = latest.get(node.parent, (0, 0))
        yield node, node.stop - any_at, node.stop - fork_at
        if node.checkpoint:
            any_at, fork_at = node.stop, fork_at if node.reason is Reason.STEP else node.stop
        latest[node] = any_at, fork_at
