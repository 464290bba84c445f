"""Loaded weights."""

import ctypes
from pathlib import Path

import llama_cpp

from paceline.core.errors import ModelError, UsageError
from paceline.core.settings import LOAD_MODES, SPLIT_MODES, Settings
from paceline.native.devices import gpus
from paceline.native.library import start, take_error
from paceline.native.vocabulary import Vocabulary


class Model:
    """Placed as `settings` says. A built-in head is loaded only `with_head`."""

    def __init__(self, path: Path, settings: Settings, *, with_head: bool) -> None:
        start()
        params = llama_cpp.llama_model_default_params()
        params.load_mtp = with_head
        params.load_mode = LOAD_MODES[settings.load_mode]
        params.split_mode = SPLIT_MODES[settings.split_mode]
        params.main_gpu = settings.main_gpu
        params.n_gpu_layers = -1 if settings.gpu_layers is None else settings.gpu_layers
        # libllama keeps pointers to these two arrays.
        n_devices = llama_cpp.llama_max_devices()
        if max(len(settings.tensor_split), len(settings.devices or ())) > n_devices:
            raise UsageError(f"a model can be split over at most {n_devices} devices")
        self._split = params.tensor_split = (ctypes.c_float * n_devices)(*settings.tensor_split)
        if settings.devices is not None:
            self._devices = (ctypes.c_void_p * (n_devices + 1))(*gpus(settings.devices))
            params.devices = ctypes.addressof(self._devices)

        self.handle = handle = llama_cpp.llama_model_load_from_file(bytes(path), params)
        if not handle:
            raise ModelError(f"cannot load {path}: {take_error()}")
        self.vocabulary = Vocabulary(llama_cpp.llama_model_get_vocab(handle))
        self.size_bytes: int = llama_cpp.llama_model_size(handle)
        self.n_parameters: int = llama_cpp.llama_model_n_params(handle)
        self.file_type: str = llama_cpp.llama_ftype_name(llama_cpp.llama_model_ftype(handle)).decode()
        self.width: int = llama_cpp.llama_model_n_embd_out(handle)
        self.n_heads: int = llama_cpp.llama_model_n_layer_nextn(handle)
        self.trained_context: int = llama_cpp.llama_model_n_ctx_train(handle)
        self.sliding_window: int = llama_cpp.llama_model_n_swa(handle)
        self.only_recurrent: bool = llama_cpp.llama_model_is_recurrent(handle)
        self.has_recurrent_state: bool = self.only_recurrent or llama_cpp.llama_model_is_hybrid(handle)
        self.is_decoder: bool = not (
            llama_cpp.llama_model_has_encoder(handle) or llama_cpp.llama_model_is_diffusion(handle)
        )

    def close(self) -> None:
        """Close its contexts first."""
        llama_cpp.llama_model_free(self.handle)


def write_as_floats(source: Path, to: Path) -> None:
    """A copy of the model with every weight dequantised."""
    start()
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype, params.allow_requantize = llama_cpp.LLAMA_FTYPE_ALL_F32, True
    if llama_cpp.llama_model_quantize(bytes(source), bytes(to), ctypes.byref(params)):
        raise ModelError(f"cannot dequantise {source}: {take_error()}")
