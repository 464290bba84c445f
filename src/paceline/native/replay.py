"""Rolling back Qwen's recurrent state without snapshots, through `kernels/ggml/replay.h`.

A pass leaves its drafted tokens *pending*: the state does not take them in, and only their small inputs are
kept. The slot's next pass replays them first. So to reject a token is to count one fewer.
"""

import logging
from collections.abc import Sequence

from paceline.native import binding
from paceline.native.kernels import flat_kernels
from paceline.native.model import Model
from paceline.native.passes import Entry
from paceline.native.rollback import Rollback
from paceline.native.shape import ContextShape
from paceline.native.tensors import rebuild_graphs

log = logging.getLogger(__name__)

_ARCHITECTURES = ("qwen35", "qwen35moe")  # The editor knows their graph.
_N_TAPS, _STATE_SIZES = 4, range(32, 257, 32)


def can_replay(model: Model) -> bool:
    return (
        flat_kernels().are_selected
        and not (model.gpus or model.sliding_window)
        and model.architecture in _ARCHITECTURES
        and int(model.parameter("ssm.conv_kernel")) == _N_TAPS
        and int(model.parameter("ssm.state_size")) in _STATE_SIZES
    )


def attach_replay(context: binding.Context, shape: ContextShape) -> "Replay | None":
    """Returns None, and leaves the context as it was, if the editor does not know its graph."""
    editor = binding.Replay(context, shape.n_slots, shape.max_draft_length)
    rebuild_graphs(context, shape)
    if editor.knows_the_graph:
        return Replay(context, shape, editor)
    editor.close()
    log.warning("This model's delta net is of an unknown form, so a rejected draft costs a rerun.")
    return None


class Replay(Rollback):
    def __init__(self, context: binding.Context, shape: ContextShape, editor: binding.Replay) -> None:
        super().__init__(context)
        self._max_pending, self._n_pending = shape.max_draft_length, [0] * shape.n_slots
        recurrent = self._cache and self._cache.recurrent_part()
        assert recurrent
        self._editor, self._recurrent = editor, recurrent

    @property
    def n_bytes(self) -> int:
        return self._editor.n_bytes

    def prepare(self, batch: Sequence[Entry]) -> None:
        """A prompt's short chunk is taken for a draft too, since it may share its pass with one."""
        width, slots = len(batch[0].tokens), [entry.slot for entry in batch]
        n_drafted = width - 1 if width - 1 <= self._max_pending else 0
        self._editor.expect(slots, [self._n_pending[slot] for slot in slots], n_drafted)
        for slot in slots:
            self._n_pending[slot] = n_drafted

    def truncate(self, slot: int, length: int) -> bool:
        n_dropped = self._recurrent.last_position(slot) + 1 - length
        if 0 < n_dropped <= self._n_pending[slot]:
            self._n_pending[slot] -= n_dropped
            self._recurrent.shift(slot, 0, -1, -n_dropped)  # It moves only a count.
        return super().truncate(slot, length)

    def settle(self, slot: int) -> None:
        if n_pending := self._n_pending[slot]:
            self._editor.settle(slot, n_pending)
            self.forget(slot)

    def forget(self, slot: int) -> None:
        self._n_pending[slot] = 0

    def close(self) -> None:
        self._editor.close()
