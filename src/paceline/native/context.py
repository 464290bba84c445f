"""A model's working state: one sequence of cache for each slot, and the forward pass."""

import ctypes
import time
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import llama_cpp
import numpy as np

from paceline.core.errors import ComputeError, ModelError
from paceline.native.batch import Batch
from paceline.native.device_logits import DeviceLogits, DeviceTopK
from paceline.native.embeddings import Embeddings
from paceline.native.hidden import DeviceRow, DeviceRows
from paceline.native.library import function, take_error
from paceline.native.model import Model
from paceline.native.passes import (
    NO_ROWS,
    Entry,
    Features,
    Floats,
    HiddenRows,
    Output,
    PassRules,
    Row,
)
from paceline.native.shape import ContextShape, context_params
from paceline.native.tensors import Traffic, build_graph, find_tensor
from paceline.native.waits import Waits

_STATE_FLAGS = {False: 0, True: llama_cpp.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY}  # by whether it is fleeting
_DECODE = llama_cpp.LLAMA_PROCESS_TYPE_DECODE


class Launched(NamedTuple):
    """A pass that has been started. On a CPU it has also ended."""

    batch: Sequence[Entry]
    status: int  # libllama's


class Context:
    """With `target`, this is the context of that target's head."""

    def __init__(
        self,
        model: Model,
        shape: ContextShape,
        target: "Context | None" = None,
        embeddings: Embeddings | None = None,
    ) -> None:
        self.model, self.shape, self._is_head = model, shape, target is not None
        params = context_params(model, shape, target.handle if target else None)
        self.handle: int = llama_cpp.llama_init_from_model(model.handle, params)
        if not self.handle:
            raise ModelError(f"cannot make a context of {shape.n_cells} tokens: {take_error()}")
        self._memory = llama_cpp.llama_get_memory(self.handle)
        self._batch = Batch(self.handle, embeddings)
        self._device_rows: DeviceRows | None = None
        self._top_k: DeviceTopK | None = None
        if shape.device_top_k and model.ends_on_gpu:
            self._top_k = DeviceTopK(self.handle, shape.n_slots, model.vocabulary.size, shape.device_top_k)
        self.has_device_top_k = bool(self._top_k and self._top_k.is_attached)
        self.waits = Waits()
        self._shapes_run: set[tuple[int, ...]] = set()
        self.n_passes = self.n_rows = 0
        self.busy_s = 0.0  # in libllama's passes, and in waiting for a GPU's logits
        self._features = Features()
        self._get_logits, self._get_hidden = (
            function(name, ctypes.c_void_p, ctypes.c_void_p)
            for name in ("llama_get_logits", "llama_get_embeddings_nextn")
        )
        self.n_cells: int = llama_cpp.llama_n_ctx(self.handle)
        self.slot_cells: int = llama_cpp.llama_n_ctx_seq(self.handle)
        self.is_causal: bool = bool(self._memory) and llama_cpp.llama_get_causal_attn(self.handle)
        self.shares_target_cache: bool = bool(llama_cpp.llama_get_ctx_other(self.handle))
        self.is_recurrent = model.has_recurrent_state and target is None
        self.max_rollback: int = (
            llama_cpp.llama_n_rs_seq(self.handle) if self.is_recurrent else shape.max_draft_length
        )
        self.rules = PassRules(
            max_tokens=llama_cpp.llama_n_ubatch(self.handle),
            max_tokens_alone=llama_cpp.llama_n_batch(self.handle),
            equal_widths=self.is_recurrent or not shape.unified,
            consecutive_slots=model.never_shares_cache or not shape.unified,
        )

    def expose(self, features: Features) -> None:
        """From now on, outputs have these features and no others."""
        if features.hidden is not self._features.hidden:
            is_on, is_masked = features.hidden is not HiddenRows.NONE, features.hidden is HiddenRows.OUTPUTS
            llama_cpp.llama_set_embeddings_nextn(self.handle, is_on, is_masked)
        for layer in {*self._features.layers, *features.layers}:
            llama_cpp.llama_set_embeddings_layer_inp(self.handle, layer, layer in features.layers)
        self._features = features

    def share_device_rows(self, head: "Context") -> bool:
        """Leave hidden rows on the device for this head to read, if the back end can."""
        if not (self._device_rows or llama_cpp.llama_set_embeddings_nextn_dev(self.handle, True)):
            return False
        if not llama_cpp.llama_set_ctx_state_src(head.handle, self.handle):
            llama_cpp.llama_set_embeddings_nextn_dev(self.handle, False)
            self._device_rows = None
            return False
        self._device_rows = self._device_rows or self._new_device_rows()
        head._batch.device_rows = self._device_rows
        # libllama leaves a head's own rows there too, if it gives one for every token.
        if llama_cpp.llama_set_embeddings_nextn_dev(head.handle, True):
            head._device_rows = head._new_device_rows()
        return True

    def carry_over(self, slot: int, row: Row) -> Row:
        """Returns a hidden row of this head's last pass, in a form that its next step can take."""
        if not isinstance(row, DeviceRow):
            return row.copy()
        assert self._batch.device_rows and self._device_rows
        return self._batch.device_rows.take_from(self._device_rows, row, slot)

    def attends_over_other_slots(self) -> bool:
        """Whether a pass reads every used cell of a shared cache, as Vulkan's and ROCm's do."""
        return self.shape.unified and self.shape.n_slots > 1 and not self._find_tensor("attn_inp_kv_rows")

    @property
    def n_graphs_reused(self) -> int:
        """How many passes have run the graph of the pass before."""
        return int(llama_cpp.llama_perf_context(self.handle).n_reused)

    def select_head(self, index: int) -> None:
        llama_cpp.llama_set_nextn_layer_offset(self.handle, index)

    def wait(self) -> None:
        """Return when the device has finished every pass that was launched."""
        llama_cpp.llama_synchronize(self.handle)

    def launch(self, batch: Sequence[Entry]) -> Launched:
        """Start one batch from `rules.divide`. It must be collected before the next is launched."""
        if self._device_rows and not self._is_head:  # A head's own rows are carried over, or dropped.
            self._device_rows.fetch()
        if self.model.gpus:
            self._notice_shape(batch)
        self.n_rows += self._batch.fill(batch)
        self.n_passes += 1
        started = time.perf_counter()
        status = llama_cpp.llama_process(self.handle, _DECODE, self._batch.handle)
        self.busy_s += time.perf_counter() - started
        return Launched(batch, status)

    def collect(self, launched: Launched) -> list[Output]:
        """Wait for the pass, unless it only feeds a head. After an error its slots must be cleared."""
        batch, status = launched
        if status:
            reason = "the cache is full" if status == 1 else take_error()
            raise ComputeError(f"a forward pass failed: {reason}")
        n_tokens, n_outputs = [len(entry.tokens) for entry in batch], [entry.n_outputs for entry in batch]
        started = time.perf_counter()
        if self.model.gpus and (any(n_outputs) or not self._is_head):
            self.wait()
        logits = self._logits(n_outputs)
        self.busy_s += (time.perf_counter() - started) * bool(self.model.gpus)
        hidden = self._hidden(n_tokens if self._features.hidden is HiddenRows.EVERY_TOKEN else n_outputs)
        layers = self._layers(n_tokens) if self._features.layers else [()] * len(batch)
        return list(map(Output, logits, hidden, layers))

    def forward(self, batch: Sequence[Entry]) -> list[Output]:
        return self.collect(self.launch(batch))

    def forget_before(self, slot: int, position: int) -> None:
        """Forget the slot's tokens before `position`. The cache must have no recurrent state."""
        if position > 0:
            llama_cpp.llama_memory_seq_rm(self._memory, slot, 0, position)

    def positions(self, slot: int) -> range:
        """The positions that the slot's cache holds."""
        oldest = llama_cpp.llama_memory_seq_pos_min(self._memory, slot)
        return range(max(oldest, 0), llama_cpp.llama_memory_seq_pos_max(self._memory, slot) + 1)

    def truncate(self, slot: int, length: int) -> None:
        """Forget the slot's tokens from `length` on.

        Recurrent state can go to 0, or back over the draft of the pass just made, and nowhere else.
        """
        if not llama_cpp.llama_memory_seq_rm(self._memory, slot, length, -1):
            raise ComputeError(f"slot {slot} could not be rolled back to {length} tokens")

    def can_resume(self, slot: int, length: int) -> bool:
        """Whether the cache still has all that the token at `length` depends on."""
        held = self.positions(slot)
        if self.is_recurrent:
            return length == held.stop
        return held.start <= max(0, length - self.model.sliding_window)

    def state_bytes(self, slot: int, *, fleeting: bool) -> int:
        """The size of a slot's state; if `fleeting`, of just its recurrent or sliding-window part."""
        return int(llama_cpp.llama_state_seq_get_size_ext(self.handle, slot, _STATE_FLAGS[fleeting]))

    def save(self, slot: int, *, fleeting: bool) -> bytearray:
        state = bytearray(self.state_bytes(slot, fleeting=fleeting))
        self._move(llama_cpp.llama_state_seq_get_data_ext, slot, state, fleeting)
        return state

    def restore(self, slot: int, state: bytearray, *, fleeting: bool) -> None:
        self._move(llama_cpp.llama_state_seq_set_data_ext, slot, state, fleeting)

    def rows_on_host(self, rows: Sequence[Row]) -> Floats:
        """A copy of hidden rows that this head could be given."""
        return np.array([self._batch.on_host(row) for row in rows], np.float32).reshape(-1, self.model.width)

    def close(self) -> None:
        self._batch.close()
        llama_cpp.llama_free(self.handle)
        if self._top_k:
            self._top_k.close()

    def _new_device_rows(self) -> DeviceRows:
        return DeviceRows(self.handle, self._find_tensor("h_nextn_dev"), self.model.width)

    def _find_tensor(self, name: str) -> int | None:
        """Looks in the graph of the largest pass. ggml keeps the plan of memory that it makes for it."""
        n_tokens = self.rules.max_tokens
        graph = build_graph(self.handle, n_tokens, self.shape.n_slots, min(n_tokens, self.shape.n_outputs))
        return find_tensor(graph, name) if graph else None

    def _notice_shape(self, batch: Sequence[Entry]) -> None:
        """A back end chooses its shaders by the exact number of a few rows, and roughly by the rest."""
        n_tokens, depth = (
            sum([len(entry.tokens) for entry in batch]),
            max([entry.position for entry in batch]),
        )
        n_outputs = sum([entry.n_outputs for entry in batch])
        shape = len(batch), min(n_tokens, 32), n_tokens.bit_length(), min(n_outputs, 32), depth.bit_length()
        if shape not in self._shapes_run:
            self._shapes_run.add(shape)
            self.waits.for_a_compiler()

    def _logits(self, counts: Sequence[int]) -> Sequence[Floats | list[DeviceLogits]]:
        if not (self._top_k and self._top_k.is_attached and any(counts)):
            return self._rows(self._get_logits, counts, self.model.vocabulary.size)
        rows = self._top_k.rows(sum(counts))
        return [rows[end - count : end] for end, count in zip(accumulate(counts), counts, strict=True)]

    def _hidden(self, counts: Sequence[int]) -> Sequence[Floats | list[DeviceRow]]:
        if self._features.hidden is HiddenRows.NONE:
            return [NO_ROWS] * len(counts)
        if self._device_rows:
            return list(map(self._device_rows.lend, accumulate(counts, initial=0), counts))
        return self._rows(self._get_hidden, counts, self.model.width)

    def _layers(self, counts: Sequence[int]) -> Sequence[Sequence[Floats]]:
        get = function("llama_get_embeddings_layer_inp", ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint32)
        width = llama_cpp.llama_model_n_embd(self.model.handle)
        return list(
            zip(*(self._rows(get, counts, width, layer) for layer in self._features.layers), strict=True)
        )

    def _rows(self, get: Any, counts: Sequence[int], width: int, *arguments: int) -> list[Floats]:
        """Divide one of libllama's buffers among the entries. `get` gives its address."""
        if not (total := sum(counts)):
            return [NO_ROWS] * len(counts)
        if not (address := get(self.handle, *arguments)):
            raise ComputeError("the model did not give the rows that were asked for")
        rows, parts = _view(address, total, width), []
        Traffic.n_bytes += rows.nbytes
        if len(counts) == 1:
            return [rows]
        for count in counts:
            parts.append(rows[:count])
            rows = rows[count:]
        return parts

    def _move(self, move: Any, slot: int, state: bytearray, fleeting: bool) -> None:
        self.waits.for_a_copy(len(state))
        memory = (ctypes.c_uint8 * len(state)).from_buffer(state)
        if not move(self.handle, memory, len(state), slot, _STATE_FLAGS[fleeting]):
            raise ComputeError(f"the state of slot {slot} could not be copied: {take_error()}")


@lru_cache(maxsize=256)
def _view(address: int, n_rows: int, width: int) -> Floats:
    """Views are cached, because ctypes makes a new class for each size."""
    memory = (ctypes.c_float * (n_rows * width)).from_address(address)
    return np.frombuffer(memoryview(memory), np.float32).reshape(n_rows, width)
