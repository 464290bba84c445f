"""Loaded weights."""

import ctypes
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import llama_cpp

from paceline.core.drafter_names import LAYER_READERS
from paceline.core.errors import ModelError, UsageError
from paceline.core.settings import LAZY_MODES, LOAD_MODES, SPLIT_MODES, Loading, Placement
from paceline.native.devices import buffer_type, gpus, gpus_of
from paceline.native.library import start, take_error
from paceline.native.vocabulary import Vocabulary

_VALUE_KINDS = {int: (0, "val_i64"), float: (1, "val_f64"), bool: (2, "val_bool"), str: (3, "val_str")}

_SEPARATE_CACHES = ("deepseek4", "deepseek41")  # These keep one for each slot, even if asked to share.
_LEARNED_POSITIONS = ("bert", "gpt2", "starcoder", "mpt")  # unless, as in most MPTs, they use ALiBi


class _Override(ctypes.Structure):
    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


class Model:
    """A model's weights in libllama. A built-in head is loaded only if `with_head` is true.

    A dry run allocates no weights, and its contexts allocate no caches, so they can only be measured.
    """

    def __init__(
        self,
        path: Path,
        loading: Loading,
        placement: Placement,
        *,
        with_head: bool,
        is_dry_run: bool = False,
        on_progress: Callable[[float], None] = lambda share_loaded: None,
    ) -> None:
        start()
        self.placement = placement
        params = llama_cpp.llama_model_default_params()
        params.load_mtp = with_head
        params.no_alloc = is_dry_run
        params.load_mode = LOAD_MODES["none" if is_dry_run else loading.mode]
        params.lazy_mode = LAZY_MODES[loading.lazy_mode]
        params.check_tensors = loading.check_tensors
        params.use_extra_bufts, params.no_host = loading.repack, not placement.pins_weights
        params.split_mode = SPLIT_MODES[placement.split_mode]
        params.main_gpu = placement.main_gpu
        params.n_gpu_layers = -1 if placement.gpu_layers is None else placement.gpu_layers
        # libllama keeps pointers to these arrays.
        self._metadata = params.kv_overrides = _metadata(loading.metadata)
        self._overrides = (_Override * (len(placement.tensor_overrides) + 1))(
            *(_Override(pattern.encode(), buffer_type(name)) for pattern, name in placement.tensor_overrides)
        )
        if placement.tensor_overrides:
            params.tensor_buft_overrides = ctypes.addressof(self._overrides)
        n_devices = llama_cpp.llama_max_devices()
        if max(len(placement.tensor_split), len(placement.devices or ())) > n_devices:
            raise UsageError(f"a model can be split over at most {n_devices} devices")
        self._split = params.tensor_split = (ctypes.c_float * n_devices)(*placement.tensor_split)
        if placement.devices is not None:
            self._devices = (ctypes.c_void_p * (n_devices + 1))(*gpus(placement.devices))
            params.devices = ctypes.addressof(self._devices)

        def goes_on(share_loaded: float, _: object) -> bool:
            on_progress(share_loaded)
            return True

        params.progress_callback = llama_cpp.llama_progress_callback(goes_on)
        self.handle = handle = llama_cpp.llama_model_load_from_file(bytes(path), params)
        if not handle:
            raise ModelError(f"cannot load {path}: {take_error()}")
        self.vocabulary = Vocabulary(llama_cpp.llama_model_get_vocab(handle))
        self.gpus = gpus_of(handle)  # With no layers, they still take the wide passes.
        self.ends_on_gpu = bool(self.gpus) and placement.gpu_layers != 0  # The last layers go there first.
        self.size_bytes: int = llama_cpp.llama_model_size(handle)
        self.n_parameters: int = llama_cpp.llama_model_n_params(handle)
        self.file_type: str = llama_cpp.llama_ftype_name(llama_cpp.llama_model_ftype(handle)).decode()
        self.width: int = llama_cpp.llama_model_n_embd_out(handle)
        self.layer_width: int = llama_cpp.llama_model_n_embd(handle)
        self.n_layers: int = llama_cpp.llama_model_n_layer(handle)
        self.n_heads: int = llama_cpp.llama_model_n_layer_nextn(handle)
        self.trained_context: int = llama_cpp.llama_model_n_ctx_train(handle)
        self.sliding_window: int = llama_cpp.llama_model_n_swa(handle)
        self.only_recurrent: bool = llama_cpp.llama_model_is_recurrent(handle)
        self.has_recurrent_state: bool = self.only_recurrent or llama_cpp.llama_model_is_hybrid(handle)
        self.architecture = self._value("general.architecture")
        self.reads_layers = self.architecture in LAYER_READERS
        self.never_shares_cache = self.only_recurrent or self.architecture in _SEPARATE_CACHES
        has_alibi = bool(float(self.parameter("attention.max_alibi_bias") or 0))
        self.has_learned_positions = self.architecture in _LEARNED_POSITIONS and not has_alibi
        self.splits_rows = placement.split_mode == "row" and bool(self.gpus)
        self.is_decoder: bool = not (
            llama_cpp.llama_model_has_encoder(handle) or llama_cpp.llama_model_is_diffusion(handle)
        )

    def parameter(self, name: str) -> str:
        """Returns one of the architecture's values in the file, as text. A missing one is empty."""
        return self._value(f"{self.architecture}.{name}")

    def close(self) -> None:
        """Frees the weights. The model's contexts must be closed first."""
        llama_cpp.llama_model_free(self.handle)

    def _value(self, key: str) -> str:
        text = ctypes.create_string_buffer(64)
        llama_cpp.llama_model_meta_val_str(self.handle, key.encode(), text, len(text))
        return text.value.decode(errors="replace")


def _metadata(values: Mapping[str, object]) -> Any:
    """Returns libllama's array of metadata overrides, which ends with an entry whose key is empty."""
    array = (llama_cpp.llama_model_kv_override * (len(values) + 1))()
    for entry, (key, value) in zip(array, values.items(), strict=False):
        entry.key, (entry.tag, field) = key.encode(), _VALUE_KINDS[type(value)]
        setattr(entry.value, field, value.encode() if isinstance(value, str) else value)
    return array


def write_as_floats(source: Path, to: Path) -> None:
    """Writes a copy of the model with every weight dequantised."""
    start()
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype, params.allow_requantize = llama_cpp.LLAMA_FTYPE_ALL_F32, True
    if llama_cpp.llama_model_quantize(bytes(source), bytes(to), ctypes.byref(params)):
        raise ModelError(f"cannot dequantise {source}: {take_error()}")
