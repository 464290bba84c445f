"""What a context's passes give back, and whether that comes to the host or stays on the device."""

import ctypes
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import llama_cpp
import numpy as np

from paceline.core.errors import ComputeError
from paceline.native.device_logits import DeviceLogits, DeviceTopK
from paceline.native.devices import is_in_main_memory
from paceline.native.editors import kernel_function
from paceline.native.hidden import DeviceLayerRows, DeviceRow, DeviceRows
from paceline.native.library import function
from paceline.native.model import Model
from paceline.native.passes import NO_ROWS, Entry, Features, Floats, HiddenRows, Output
from paceline.native.shape import ContextShape
from paceline.native.tensors import Traffic, find_in_graph


class Outputs:
    def __init__(self, context_handle: int, model: Model, shape: ContextShape) -> None:
        self._handle, self._model, self._shape, self.features = context_handle, model, shape, Features()
        self.device_rows: DeviceRows | None = None  # set while hidden rows stay on the device
        self.device_layers: DeviceRows | None = None  # likewise
        self._top_k: DeviceTopK | None = None
        self.are_made_on_gpu = model.ends_on_gpu and not self._is_matrix_in_main_memory()
        if shape.device_top_k and self.are_made_on_gpu:
            self._top_k = DeviceTopK(context_handle, shape.n_slots, model.vocabulary.size, shape.device_top_k)
        self.top_k = self._top_k if self._top_k and self._top_k.is_attached else None
        self.has_device_top_k = self.top_k is not None
        self._get_logits, self._get_hidden = (
            function(name, ctypes.c_void_p, ctypes.c_void_p)
            for name in ("llama_get_logits", "llama_get_embeddings_nextn")
        )

    def expose(self, features: Features) -> None:
        """From now on, outputs have these features and no others."""
        if features.hidden is not self.features.hidden:
            is_on, is_masked = features.hidden is not HiddenRows.NONE, features.hidden is HiddenRows.OUTPUTS
            llama_cpp.llama_set_embeddings_nextn(self._handle, is_on, is_masked)
        # Only the layers that change are set, since each call remakes the device's buffer.
        for layer in set(self.features.layers) ^ set(features.layers):
            llama_cpp.llama_set_embeddings_layer_inp(self._handle, layer, layer in features.layers)
        self.features = features

    def leave_rows_on_device(self) -> bool:
        """libllama can if the device has events, and if there is a hidden row for every token."""
        if not self.device_rows and llama_cpp.llama_set_embeddings_nextn_dev(self._handle, True):
            tensor = find_in_graph(self._handle, self._shape, "h_nextn_dev")
            self.device_rows = DeviceRows(self._handle, tensor, self._model.width)
        return self.device_rows is not None

    def bring_rows_to_host(self) -> None:
        llama_cpp.llama_set_embeddings_nextn_dev(self._handle, False)
        self.device_rows = None

    def leave_layers_on_device(self, reader_handle: int) -> bool:
        """libllama can if the layers are in ascending order, and the reader is a DFlash on that device."""
        if list(layers := self.features.layers) != sorted(set(layers)):
            return False
        llama_cpp.llama_set_embeddings_layer_inp_dev(self._handle, True)
        can_read = llama_cpp.llama_supports_embd_row(reader_handle)
        if can_read and (tensor := find_in_graph(self._handle, self._shape, "layer_inp_dev")):
            self.device_layers = DeviceLayerRows(self._handle, tensor, len(layers) * self._model.layer_width)
        else:
            llama_cpp.llama_set_embeddings_layer_inp_dev(self._handle, False)
        return self.device_layers is not None

    def fetch_rows(self) -> None:
        """Brings the rows that are still in use to the host, before a pass overwrites them on the device."""
        for rows in filter(None, (self.device_rows, self.device_layers)):
            rows.fetch()

    def encoded(self, count: int) -> Floats:
        return self._rows(self._get_hidden, [count], self._model.width)[0]

    def embeddings(self, batch: Sequence[Entry]) -> list[Floats]:
        """Returns each entry's rows, or for a reranker one row with its score."""
        if self._shape.embeds == "rows":
            get = function("llama_get_embeddings", ctypes.c_void_p, ctypes.c_void_p)
            return self._rows(get, [len(entry.tokens) for entry in batch], self._model.width)
        get = function("llama_get_embeddings_seq", ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32)
        return [self._rows(get, [1], 1, entry.slot)[0] for entry in batch]

    def read(self, batch: Sequence[Entry]) -> list[Output]:
        """Returns each entry's part of the last pass. If it has logits, that pass must have ended."""
        n_tokens, n_outputs = [len(entry.tokens) for entry in batch], [entry.n_outputs for entry in batch]
        hidden = self._hidden(n_tokens if self.features.hidden is HiddenRows.EVERY_TOKEN else n_outputs)
        layers = self._layers(n_tokens) if self.features.layers else [()] * len(batch)
        return list(map(Output, self._logits(n_outputs), hidden, layers))

    def close(self) -> None:
        """The context must be closed first."""
        if self._top_k:
            self._top_k.close()

    def _is_matrix_in_main_memory(self) -> bool:
        logits = None if self._shape.embeds else find_in_graph(self._handle, self._shape, "result_output")
        buffers = kernel_function("output_buffers", ctypes.c_void_p, ctypes.c_void_p)(logits)
        return bool(buffers) and is_in_main_memory(buffers)

    def _logits(self, counts: Sequence[int]) -> Sequence[Floats | list[DeviceLogits]]:
        if not (self.top_k and any(counts)):
            return self._rows(self._get_logits, counts, self._model.vocabulary.size)
        rows = self.top_k.rows(sum(counts))
        return [rows[end - count : end] for end, count in zip(accumulate(counts), counts, strict=True)]

    def _hidden(self, counts: Sequence[int]) -> Sequence[Floats | list[DeviceRow]]:
        if self.features.hidden is HiddenRows.NONE:
            return [NO_ROWS] * len(counts)
        if self.device_rows:
            return list(map(self.device_rows.lend, accumulate(counts, initial=0), counts))
        return self._rows(self._get_hidden, counts, self._model.width)

    def _layers(self, counts: Sequence[int]) -> Sequence[Sequence[Floats | list[DeviceRow]]]:
        if self.device_layers:
            return [[rows] for rows in map(self.device_layers.lend, accumulate(counts, initial=0), counts)]
        get = function("llama_get_embeddings_layer_inp", ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint32)
        width = self._model.layer_width
        return list(
            zip(*(self._rows(get, counts, width, layer) for layer in self.features.layers), strict=True)
        )

    def _rows(self, get: Any, counts: Sequence[int], width: int, *arguments: int) -> list[Floats]:
        """Divide one of libllama's buffers among the entries. `get` gives its address."""
        if not (total := sum(counts)):
            return [NO_ROWS] * len(counts)
        if not (address := get(self._handle, *arguments)):
            raise ComputeError("the model did not give the rows that were asked for")
        rows, parts = _view(address, total, width), []
        Traffic.n_bytes += rows.nbytes
        if len(counts) == 1:
            return [rows]
        for count in counts:
            parts.append(rows[:count])
            rows = rows[count:]
        return parts


@lru_cache(maxsize=256)
def _view(address: int, n_rows: int, width: int) -> Floats:
    """Views are cached, because ctypes makes a new class for each size."""
    memory = (ctypes.c_float * (n_rows * width)).from_address(address)
    return np.frombuffer(memoryview(memory), np.float32).reshape(n_rows, width)
