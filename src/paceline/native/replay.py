"""Rolling back Qwen's recurrent state without snapshots, through `kernels/ggml/replay.cpp`.

A pass leaves its drafted tokens *pending*: the state does not take them in, and only their small inputs are
kept. The slot's next pass replays them first. So to reject a token is to count one fewer.
"""

from array import array
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_void_p

import llama_cpp

from paceline.native.editors import Editor, cpu_backend, kernel_function
from paceline.native.kernels import flat_kernels
from paceline.native.library import function
from paceline.native.model import Model
from paceline.native.passes import Entry
from paceline.native.rollback import Rollback
from paceline.native.shape import ContextShape
from paceline.native.tensors import rebuild_graphs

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


class Replay(Rollback):
    def __init__(self, context_handle: int, shape: ContextShape) -> None:
        super().__init__(context_handle)
        self._max_pending, self._n_pending = shape.max_draft_length, [0] * shape.n_slots
        new = kernel_function("replay_new", c_void_p, c_void_p, c_int, c_int)
        self._editor = Editor(new(cpu_backend(context_handle), shape.n_slots, self._max_pending))
        rebuild_graphs(context_handle, shape)
        recurrent_part = function("_ZNK19llama_memory_hybrid12get_mem_recrEv", c_void_p, c_void_p)
        self._recurrent: int = recurrent_part(self._memory)

    @property
    def n_bytes(self) -> int:
        return self._editor.n_bytes

    def prepare(self, batch: Sequence[Entry]) -> None:
        """A prompt's short chunk is taken for a draft too, since it may share its pass with one."""
        width, slots = len(batch[0].tokens), [entry.slot for entry in batch]
        n_drafted = width - 1 if width - 1 <= self._max_pending else 0
        numbers = array("i", [*slots, *map(self._n_pending.__getitem__, slots)])
        expect = kernel_function("replay_expect", None, c_void_p, c_char_p, c_int, c_int)
        expect(self._editor.handle, numbers.tobytes(), len(slots), n_drafted)
        for slot in slots:
            self._n_pending[slot] = n_drafted

    def truncate(self, slot: int, length: int) -> bool:
        n_dropped = llama_cpp.llama_memory_seq_pos_max(self._recurrent, slot) + 1 - length
        if 0 < n_dropped <= self._n_pending[slot]:
            self._n_pending[slot] -= n_dropped
            llama_cpp.llama_memory_seq_add(self._recurrent, slot, 0, -1, -n_dropped)  # It moves only a count.
        return super().truncate(slot, length)

    def settle(self, slot: int) -> None:
        if n_pending := self._n_pending[slot]:
            kernel_function("replay_settle", None, c_void_p, c_int, c_int)(
                self._editor.handle, slot, n_pending
            )
            self.forget(slot)

    def forget(self, slot: int) -> None:
        self._n_pending[slot] = 0

    def close(self) -> None:
        self._editor.close()
