"""What a context's passes give back, and whether that comes to the host or stays on the device."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import TypeVar

from paceline.core.errors import ComputeError
from paceline.native import binding
from paceline.native.binding import HeadSteps as HeadSteps
from paceline.native.binding import SlotSteps as SlotSteps
from paceline.native.device_logits import DeviceLogits
from paceline.native.devices import is_in_main_memory
from paceline.native.hidden import DeviceLayerRows, DeviceRow, DeviceRows
from paceline.native.model import Model
from paceline.native.passes import NO_ROWS, Entry, Features, Floats, HiddenRows, Output
from paceline.native.shape import ContextShape
from paceline.native.tensors import Traffic, find_in_graph, rebuild_graphs

MOST_STEPS = 8  # of a head, in one pass

Rows = TypeVar("Rows", Floats, list[DeviceLogits])


class Outputs:
    def __init__(
        self, context_handle: binding.Context, model: Model, shape: ContextShape, *, is_head: bool
    ) -> None:
        self._handle, self._model, self._shape, self.features = context_handle, model, shape, Features()
        self.device_rows: DeviceRows | None = None  # set while hidden rows stay on the device
        self.device_layers: DeviceRows | None = None  # likewise
        self._matrix_buffers = self._buffers_of_output_matrix() if model.ends_on_gpu else None
        self.are_made_on_gpu = bool(self._matrix_buffers and not is_in_main_memory(self._matrix_buffers))
        self.top_k = self._new_top_k(is_head)

    @property
    def has_device_top_k(self) -> bool:
        return self.top_k is not None

    def expose(self, features: Features) -> None:
        """From now on, outputs have these features and no others."""
        if features.hidden is not self.features.hidden:
            is_on, is_masked = features.hidden is not HiddenRows.NONE, features.hidden is HiddenRows.OUTPUTS
            self._handle.expose_hidden_rows(is_on, is_masked)
        # Only the layers that change are set, since each call remakes the device's buffer.
        for layer in set(self.features.layers) ^ set(features.layers):
            self._handle.expose_layer(layer, layer in features.layers)
        self.features = features

    def leave_rows_on_device(self) -> bool:
        """libllama can if the device has events, and if there is a hidden row for every token."""
        if not self.device_rows and self._handle.leave_rows_on_device(True):
            tensor = find_in_graph(self._handle, self._shape, "h_nextn_dev")
            self.device_rows = DeviceRows(self._handle, tensor, self._model.width)
        return self.device_rows is not None

    def bring_rows_to_host(self) -> None:
        self._handle.leave_rows_on_device(False)
        self.device_rows = None

    def leave_layers_on_device(self, reader: binding.Context) -> bool:
        """libllama can if the layers are in ascending order, and the reader is a DFlash on that device."""
        if list(layers := self.features.layers) != sorted(set(layers)):
            return False
        self._handle.leave_layers_on_device(True)
        can_read = reader.can_read_device_layers
        if can_read and (tensor := find_in_graph(self._handle, self._shape, "layer_inp_dev")):
            self.device_layers = DeviceLayerRows(self._handle, tensor, len(layers) * self._model.layer_width)
        else:
            self._handle.leave_layers_on_device(False)
        return self.device_layers is not None

    def fetch_rows(self) -> None:
        """Brings the rows that are still in use to the host, before a pass overwrites them on the device."""
        for rows in filter(None, (self.device_rows, self.device_layers)):
            rows.fetch()

    def encoded(self, count: int) -> Floats:
        return self._rows(self._handle.hidden_rows, [count], self._model.width)[0]

    def embeddings(self, batch: Sequence[Entry]) -> list[Floats]:
        """Returns each entry's rows, or for a reranker one row with its score."""
        if self._shape.embeds == "rows":
            return self._rows(
                self._handle.embeddings, [len(entry.tokens) for entry in batch], self._model.width
            )
        return [self._rows(self._handle.pooled_embedding, [1], 1, entry.slot)[0] for entry in batch]

    def read(self, batch: Sequence[Entry]) -> list[Output]:
        """Returns each entry's part of the last pass. If it has logits, that pass must have ended."""
        n_tokens, n_outputs = [len(entry.tokens) for entry in batch], [entry.n_outputs for entry in batch]
        hidden = self._hidden(n_tokens if self.features.hidden is HiddenRows.EVERY_TOKEN else n_outputs)
        layers = self._layers(n_tokens) if self.features.layers else [()] * len(batch)
        return list(map(Output, self._logits(n_outputs), hidden, layers))

    def _buffers_of_output_matrix(self) -> binding.BufferType | None:
        logits = None if self._shape.embeds else find_in_graph(self._handle, self._shape, "result_output")
        return logits.last_weights_buffers() if logits else None

    def _new_top_k(self, is_head: bool) -> binding.TopK | None:
        count, buffers = self._shape.device_top_k, self._matrix_buffers
        if not (count and buffers and self.are_made_on_gpu) or self._model.placement.split_mode == "tensor":
            return None
        kind, most_steps = (HeadSteps, MOST_STEPS) if is_head else (binding.TopK, 1)
        top_k = kind(self._handle, buffers, count, self._shape.n_outputs, most_steps)
        rebuild_graphs(self._handle, self._shape)
        return top_k

    def _logits(self, counts: Sequence[int]) -> Sequence[Floats | list[DeviceLogits]]:
        if not (self.top_k and any(counts)):
            return self._rows(self._handle.logits, counts, self._model.vocabulary.size)
        if self.top_k.logits.n_rows != (n_rows := sum(counts)):
            raise ComputeError(
                "libllama split a pass and kept only its last logits. Use --no-backend-sampling"
            )
        Traffic.n_bytes += self.top_k.fetch()
        return _divided([DeviceLogits(self.top_k, row) for row in range(n_rows)], counts)

    def _hidden(self, counts: Sequence[int]) -> Sequence[Floats | list[DeviceRow]]:
        if self.features.hidden is HiddenRows.NONE:
            return [NO_ROWS] * len(counts)
        if self.device_rows:
            return list(map(self.device_rows.lend, accumulate(counts, initial=0), counts))
        return self._rows(self._handle.hidden_rows, counts, self._model.width)

    def _layers(self, counts: Sequence[int]) -> Sequence[Sequence[Floats | list[DeviceRow]]]:
        if self.device_layers:
            return [[rows] for rows in map(self.device_layers.lend, accumulate(counts, initial=0), counts)]
        get, width = self._handle.layer_inputs, self._model.layer_width
        return list(
            zip(*(self._rows(get, counts, width, layer) for layer in self.features.layers), strict=True)
        )

    def _rows(
        self, get: Callable[..., Floats | None], counts: Sequence[int], width: int, *which: int
    ) -> list[Floats]:
        """Divide one of libllama's buffers among the entries."""
        if not (total := sum(counts)):
            return [NO_ROWS] * len(counts)
        if (rows := get(total, width, *which)) is None:
            raise ComputeError("the model did not give the rows that were asked for")
        Traffic.n_bytes += rows.nbytes
        return [rows] if len(counts) == 1 else _divided(rows, counts)


def _divided(rows: Rows, counts: Sequence[int]) -> list[Rows]:
    return [rows[end - count : end] for end, count in zip(accumulate(counts), counts, strict=True)]
