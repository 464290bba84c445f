"""A model's working state: one sequence of cache for each slot, and the forward pass."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from paceline.core.errors import ComputeError, ModelError
from paceline.core.settings import FLOAT_CACHE_TYPES, ROPE_SCALINGS
from paceline.native import binding, gpu_kernels
from paceline.native.batch import Batch
from paceline.native.hidden import DeviceRow
from paceline.native.library import take_error
from paceline.native.model import Model
from paceline.native.outputs import Outputs
from paceline.native.passes import NO_TOKEN, Entry, Floats, Output, PassRules, Row
from paceline.native.replay import attach_replay
from paceline.native.shape import ContextShape, context_params
from paceline.native.state import Parts, take_apart
from paceline.native.tensors import find_in_graph
from paceline.native.waits import Waits, kind_of_pass

_STATE_FLAGS = {False: 0, True: binding.STATE_FLEETING}  # by whether it is fleeting
_POLLING = 1  # of 100. Idle threads spin for a few milliseconds, which spans the work between two passes.


class Launched(NamedTuple):
    """A pass that has been started. On a CPU it has also ended."""

    batch: Sequence[Entry]
    status: int  # libllama's


class Context:
    """With `target`, this is the context of a drafter that reads that target's rows."""

    def __init__(self, model: Model, shape: ContextShape, target: "Context | None" = None) -> None:
        self.model, self.shape, self._has_target = model, shape, target is not None
        self.traits = model.traits
        is_head = self._has_target and not model.reads_layers
        self.is_recurrent = model.has_recurrent_state and target is None
        handle = self._open(target, is_head=is_head, with_snapshots=False)
        self.replay = attach_replay(handle, model, shape) if self.is_recurrent else None
        if self.is_recurrent and shape.max_draft_length and not self.replay:
            handle.close()
            handle = self._open(target, is_head=is_head, with_snapshots=True)
        self.handle = handle
        # Without OpenMP, a context that has no pool starts its threads again for every pass.
        handle.attach_thread_pool(max(shape.threads, shape.batch_threads), _POLLING)
        self._cache = handle.cache()
        self._batch = Batch(handle, is_head=is_head)
        self.outputs = Outputs(self.handle, model, shape, is_head=is_head)
        self._pruner = binding.Pruner(handle) if is_head and model.can_be_pruned else None  # It edits last.
        orders_window = model.sliding_window and target is None and self.traits.can_be_exact
        self.window_order = binding.WindowOrder(handle) if orders_window else None
        self.waits = Waits()
        self._kinds_run: set[tuple[int, ...]] = set()
        self.n_passes = self.n_rows = 0
        self.busy_s = 0.0  # in libllama's passes, and in waiting for a GPU's outputs
        self.n_cells, self.slot_cells = handle.n_cells, handle.slot_cells
        # Its cache cannot be cut back to any length.
        self.forgets = self.is_recurrent or 0 < model.sliding_window < self.slot_cells
        self.has_cache = bool(self._cache)
        self.is_causal = self.has_cache and handle.is_causal
        self.shares_target_cache = is_head and handle.uses_targets_cache
        self.n_snapshots = handle.n_snapshots  # for each slot
        self.can_roll_back = not self.is_recurrent or bool(self.replay or self.n_snapshots)  # over a draft
        self.rules = PassRules(
            max_tokens=handle.pass_size,
            max_tokens_alone=handle.batch_size,
            equal_widths=self.is_recurrent or not shape.unified,
            consecutive_slots=model.never_shares_cache or not shape.unified,
        )

    def share_device_rows(self, head: "Context") -> bool:
        """Leave hidden rows on the device for this head to read, and its own too, if the back end can."""
        if not self.outputs.leave_rows_on_device():
            return False
        if not head.handle.take_device_rows_from(self.handle):
            self.outputs.bring_rows_to_host()
            return False
        head._batch.device_rows = self.outputs.device_rows
        head.outputs.leave_rows_on_device()
        return True

    def share_device_layers(self, drafter: "Context") -> bool:
        """Leave the exposed layers on the device for this drafter to read, if the back end can."""
        if self.outputs.leave_layers_on_device(drafter.handle):
            drafter._batch.device_rows = self.outputs.device_layers
        return self.outputs.device_layers is not None

    def carry_over(self, slot: int, row: Row) -> Row:
        """Returns a hidden row of this head's last pass, in a form that its next step can take."""
        if not isinstance(row, DeviceRow):
            return row.copy()
        assert self._batch.device_rows and self.outputs.device_rows
        return self._batch.device_rows.take_from(self.outputs.device_rows, row, slot)

    def attends_over_other_slots(self) -> bool:
        """Whether a pass reads every used cell of a shared cache. It leaves the first slot empty.

        Vulkan's and ROCm's do. So do CUDA's, to convert a quantised cache, unless the attention is ours.
        """
        if not self.shape.unified or self.shape.n_slots == 1:
            return False
        if not find_in_graph(self.handle, self.shape, "attn_inp_kv_rows"):
            return True
        cards = [gpu for gpu in self.model.gpus if gpu_kernels.back_end_of(gpu) == "CUDA"]
        if not cards or {self.shape.key_type, self.shape.value_type} <= set(FLOAT_CACHE_TYPES):
            return False
        n_before = gpu_kernels.n_taken(cards[0])
        self.probe(2)
        return gpu_kernels.n_taken(cards[0]) == n_before

    def has_flash_attention(self) -> bool:
        """With `auto`, libllama goes without it if a device lacks it for this model's heads."""
        mask = find_in_graph(self.handle, self.shape, "attn_inp_kq_mask")
        return mask is not None and mask.element_bytes == 2

    @property
    def can_move_cells(self) -> bool:
        """libllama would apply YaRN's or LongRoPE's gain to every key once more at each move."""
        rope = dict(self.shape.rope)
        in_file, *file_gains = (
            self.model.parameter(f"rope.scaling.{name}")
            for name in ("type", "attn_factor", "yarn_attn_factor")
        )
        scaling = rope.get("rope_scaling_type", ROPE_SCALINGS.get(in_file))
        gains = rope.get("yarn_attn_factor"), *file_gains
        has_gain = any(float(gain or 1) != 1 for gain in gains)
        is_yarn = scaling == ROPE_SCALINGS["yarn"] or rope.get("yarn_ext_factor", 0) > 0
        return not (self.forgets or is_yarn or has_gain) and bool(self._cache and self._cache.can_shift)

    @property
    def n_graphs_reused(self) -> int:
        """How many passes have run the graph of the pass before."""
        return self.handle.n_graphs_reused

    def select_head(self, index: int) -> None:
        self.handle.select_head(index)

    def set_causal(self, is_causal: bool) -> None:
        self.handle.set_causal(is_causal)

    def wait(self) -> None:
        """Return when the device has finished every pass that was launched."""
        self.handle.wait()

    def launch(self, batch: Sequence[Entry], *, encodes: bool = False) -> Launched:
        """Start one batch from `rules.divide`. It must be collected before the next is launched."""
        if self.traits.keeps_rows and not self._has_target:  # A head's own rows are carried over, or dropped.
            self.outputs.fetch_rows()
        if self.traits.compiles_shaders and (kind := (encodes, *kind_of_pass(batch))) not in self._kinds_run:
            self._kinds_run.add(kind)
            self.waits.for_a_compiler()
        self.n_rows += self._batch.fill(batch)
        self.n_passes += 1
        started = time.perf_counter()
        if sees_both_ways := bool(batch[0].cells and not batch[0].cells.is_causal):
            self.set_causal(False)
        status = self._batch.handle.run(encodes)
        if sees_both_ways:
            self.set_causal(True)
        self.busy_s += time.perf_counter() - started
        return Launched(batch, status)

    def collect(self, launched: Launched) -> list[Output]:
        """Wait for the pass. After an error its slots must be cleared."""
        batch = _checked(launched)
        if not self.traits.is_asynchronous:
            return self.outputs.read(batch)
        started = time.perf_counter()
        self.wait()
        outputs = self.outputs.read(batch)
        self.busy_s += time.perf_counter() - started
        return outputs

    def forward(self, batch: Sequence[Entry]) -> list[Output]:
        return self.collect(self.launch(batch))

    def feed(self, batch: Sequence[Entry]) -> None:
        """Run a pass that only fills the cache. Nothing waits for it."""
        _checked(self.launch(batch))

    def embed(self, batch: Sequence[Entry]) -> list[Floats]:
        """Run a pass of a context that `embeds`. Its results are valid until the next."""
        return self.outputs.embeddings(_checked(self.launch(batch)))

    def probe(self, width: int) -> None:
        """Run a pass of so many tokens. It leaves the first slot empty."""
        if self.shape.embeds:
            self.embed([Entry(0, 0, [0] * width, n_outputs=width)])
        else:
            self.forward([Entry(0, 0, [0] * width, n_outputs=1)])
        self.truncate(0, 0)

    def encode(self, rows: Sequence[Row]) -> list[Row]:
        """Returns what EAGLE's encoder makes of each row of layers. They must fit in one pass."""
        position = self.positions(0).stop  # It is not used, but libllama checks it.
        _checked(self.launch([Entry(0, position, [NO_TOKEN] * len(rows), len(rows), rows)], encodes=True))
        return [*self.outputs.encoded(len(rows)).copy()]

    def forget_before(self, slot: int, position: int) -> None:
        """Forget the slot's tokens before `position`. Recurrent state must lie past it, and is unchanged."""
        if position > 0 and self._cache:
            self._cache.remove(slot, 0, position)

    def close_gaps(self, slot: int, runs: Sequence[range]) -> None:
        """Keep only these of a slot's positions, each run straight after the last. It `can_move_cells`.

        libllama rotates the moved keys in its next pass, and a state that was saved before that would be
        wrong. So this runs one, which overwrites the last outputs.
        """
        assert self._cache
        end = 0
        for run in runs:
            self._cache.remove(slot, end, run.start)
            self._cache.shift(slot, run.start, run.stop, end - run.start)
            end += len(run)
        self.truncate(slot, end)
        self.forward([Entry(slot, end, [0], n_outputs=1)])
        self.truncate(slot, end)

    def positions(self, slot: int) -> range:
        """The positions that the slot's cache holds."""
        if not self._cache:
            return range(0)
        return range(max(self._cache.first_position(slot), 0), self._cache.last_position(slot) + 1)

    def truncate(self, slot: int, length: int) -> None:
        """Forget the slot's tokens from `length` on.

        Recurrent state can go to 0, or back over the draft of the pass just made, and nowhere else.
        """
        if self.replay:
            self.replay.take_back(slot, length)
        if self._cache and not self._cache.remove(slot, length, -1):
            raise ComputeError(f"slot {slot} could not be rolled back to {length} tokens")

    def can_resume(self, slot: int, length: int) -> bool:
        """Whether the cache still has all that the token at `length` depends on."""
        held = self.positions(slot)
        if self.is_recurrent:
            return length == held.stop
        return held.start <= max(0, length - self.model.sliding_window)

    def state_bytes(self, slot: int, *, fleeting: bool) -> int:
        """The size of a slot's state; if `fleeting`, of just its recurrent or sliding-window part."""
        return self.handle.state_bytes(slot, _STATE_FLAGS[fleeting])

    def save(self, slot: int, *, fleeting: bool) -> bytearray:
        if self.replay:
            self.replay.settle(slot)
        state = bytearray(self.state_bytes(slot, fleeting=fleeting))
        self._move(self.handle.save_state, slot, state, fleeting)
        return state

    def fleeting_bytes(self, slot: int) -> int:
        """The size of a checkpoint, or 0 if it needs none."""
        return self.state_bytes(slot, fleeting=True) if self.forgets else 0

    def save_in_parts(self, slot: int, n_cells: int) -> Parts:
        parts = take_apart(self.save(slot, fleeting=False), n_cells, self.fleeting_bytes(slot))
        if self.forgets and not parts.fleeting:
            return parts._replace(fleeting=self.save(slot, fleeting=True))
        return parts

    def restore(self, slot: int, state: bytearray, *, fleeting: bool) -> None:
        if self.replay:
            self.replay.forget(slot)
        self._move(self.handle.restore_state, slot, state, fleeting)

    def on_host(self, row: Row) -> Floats:
        """The values of a row that this drafter could be given."""
        return self._batch.on_host(row)

    def close(self) -> None:
        for editor in filter(None, (self.replay, self.outputs.top_k, self._pruner, self.window_order)):
            editor.close()
        self._batch.handle.close()
        self.handle.close()

    def _open(self, target: "Context | None", *, is_head: bool, with_snapshots: bool) -> binding.Context:
        self._params = context_params(  # libllama may keep a pointer into them.
            self.shape, target.handle if target else None, is_head=is_head, with_snapshots=with_snapshots
        )
        if handle := self._params.new_context(self.model.handle):
            return handle
        raise ModelError(f"cannot make a context of {self.shape.n_cells} tokens: {take_error()}")

    def _move(
        self, move: Callable[[bytearray, int, int], bool], slot: int, state: bytearray, fleeting: bool
    ) -> None:
        self.waits.for_a_copy(len(state))
        if not move(state, slot, _STATE_FLAGS[fleeting]):
            raise ComputeError(f"the state of slot {slot} could not be copied: {take_error()}")


def _checked(launched: Launched) -> Sequence[Entry]:
    if launched.status:
        reason = "the cache is full" if launched.status == 1 else take_error()
        raise ComputeError(f"a forward pass failed: {reason}")
    return launched.batch
