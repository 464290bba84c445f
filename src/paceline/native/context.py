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
from paceline.native.embeddings import Embeddings
from paceline.native.hidden import DeviceRow, DeviceRows
from paceline.native.library import function, take_error
from paceline.native.model import Model
from paceline.native.passes import (
    NO_ROWS,
    Candidates,
    Entry,
    Features,
    Floats,
    HiddenRows,
    Output,
    PassRules,
    Row,
)
from paceline.native.shape import ContextShape, context_params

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
        self.model, self.shape = model, shape
        params = context_params(model, shape, target.handle if target else None)
        self.handle: int = llama_cpp.llama_init_from_model(model.handle, params)
        if not self.handle:
            raise ModelError(f"cannot make a context of {shape.n_cells} tokens: {take_error()}")
        self._memory = llama_cpp.llama_get_memory(self.handle)
        self._batch = Batch(self.handle, embeddings)
        self._device_rows: DeviceRows | None = None
        self._samplers: list[Any] = []
        self._keeps_best = False
        self.busy_s = 0.0  # in libllama's passes; on a GPU, only in starting them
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
            equal_widths=self.is_recurrent or not shape.unified,
            consecutive_slots=model.only_recurrent or not shape.unified,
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
        self._device_rows = self._device_rows or DeviceRows(self.handle, self.model.width)
        head._batch.device_rows = self._device_rows
        return True

    def keep_best(self, count: int) -> bool:
        """Have the device pick each output's best logits, if it can. An entry may then have one output."""
        for _ in range(self.shape.n_slots):
            chain = llama_cpp.llama_sampler_chain_init(llama_cpp.llama_sampler_chain_default_params())
            llama_cpp.llama_sampler_chain_add(chain, llama_cpp.llama_sampler_init_top_k(count))
            self._samplers.append(chain)
        self._keeps_best = all(
            llama_cpp.llama_set_sampler(self.handle, slot, chain) for slot, chain in enumerate(self._samplers)
        )
        return self._keeps_best

    def select_head(self, index: int) -> None:
        llama_cpp.llama_set_nextn_layer_offset(self.handle, index)

    def wait(self) -> None:
        """Return when the device has finished every pass that was launched."""
        llama_cpp.llama_synchronize(self.handle)

    def launch(self, batch: Sequence[Entry]) -> Launched:
        """Start one batch from `rules.divide`. It must be collected before the next is launched."""
        if self._device_rows:
            self._device_rows.fetch()
        self._batch.fill(batch)
        started = time.perf_counter()
        status = llama_cpp.llama_process(self.handle, _DECODE, self._batch.handle)
        self.busy_s += time.perf_counter() - started
        return Launched(batch, status)

    def collect(self, launched: Launched) -> list[Output]:
        """Wait for any outputs that the pass has. After an error its slots must be cleared."""
        batch, status = launched
        if status:
            reason = "the cache is full" if status == 1 else take_error()
            raise ComputeError(f"a forward pass failed: {reason}")
        n_tokens, n_outputs = [len(entry.tokens) for entry in batch], [entry.n_outputs for entry in batch]
        hidden = self._hidden(n_tokens if self._features.hidden is HiddenRows.EVERY_TOKEN else n_outputs)
        layers = self._layers(n_tokens) if self._features.layers else [()] * len(batch)
        if self._keeps_best:
            best = [
                self._best(end - 1) if n else None
                for end, n in zip(accumulate(n_tokens), n_outputs, strict=True)
            ]
            return list(map(Output, [NO_ROWS] * len(batch), hidden, layers, best))
        logits = self._rows(self._get_logits, n_outputs, self.model.vocabulary.size)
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
        for chain in self._samplers:
            llama_cpp.llama_sampler_free(chain)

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

    def _best(self, index: int) -> Candidates:
        count = llama_cpp.llama_get_sampled_logits_count_ith(self.handle, index)
        logits = llama_cpp.llama_get_sampled_logits_ith(self.handle, index)[:count]
        tokens = llama_cpp.llama_get_sampled_candidates_ith(self.handle, index)[:count]
        order = sorted(range(count), key=logits.__getitem__, reverse=True)
        return Candidates([tokens[at] for at in order], [logits[at] for at in order])

    def _rows(self, get: Any, counts: Sequence[int], width: int, *arguments: int) -> list[Floats]:
        """Divide one of libllama's buffers among the entries. `get` gives its address."""
        if not (total := sum(counts)):
            return [NO_ROWS] * len(counts)
        if not (address := get(self.handle, *arguments)):
            raise ComputeError("the model did not give the rows that were asked for")
        rows, parts = _view(address, total, width), []
        if len(counts) == 1:
            return [rows]
        for count in counts:
            parts.append(rows[:count])
            rows = rows[count:]
        return parts

    def _move(self, move: Any, slot: int, state: bytearray, fleeting: bool) -> None:
        memory = (ctypes.c_uint8 * len(state)).from_buffer(state)
        if not move(self.handle, memory, len(state), slot, _STATE_FLAGS[fleeting]):
            raise ComputeError(f"the state of slot {slot} could not be copied: {take_error()}")


@lru_cache(maxsize=256)
def _view(address: int, n_rows: int, width: int) -> Floats:
    """Views are cached, because ctypes makes a new class for each size."""
    memory = (ctypes.c_float * (n_rows * width)).from_address(address)
    return np.frombuffer(memoryview(memory), np.float32).reshape(n_rows, width)
