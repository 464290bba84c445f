"""Loaded weights."""

from collections.abc import Callable
from pathlib import Path

from paceline.core.drafter_names import LAYER_READERS
from paceline.core.errors import ModelError, UsageError
from paceline.core.settings import Loading, Placement
from paceline.native import binding
from paceline.native.devices import buffer_type, gpus
from paceline.native.library import start, take_error
from paceline.native.traits import traits_of
from paceline.native.vocabulary import Vocabulary

_SEPARATE_CACHES = ("deepseek4", "deepseek41")  # These keep one for each slot, even if asked to share.
_LEARNED_POSITIONS = ("bert", "gpt2", "starcoder", "mpt")  # unless, as in most MPTs, they use ALiBi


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
        if max(len(placement.tensor_split), len(placement.devices or ())) > binding.MOST_DEVICES:
            raise UsageError(f"a model can be split over at most {binding.MOST_DEVICES} devices")
        self._params = params = binding.ModelParams()
        params.with_head, params.is_dry_run = with_head, is_dry_run
        params.load_mode, params.lazy_mode = "none" if is_dry_run else loading.mode, loading.lazy_mode
        params.check_tensors, params.metadata = loading.check_tensors, list(loading.metadata.items())
        params.repack, params.never_pins = loading.repack, not placement.pins_weights
        params.split_mode, params.main_gpu = placement.split_mode, placement.main_gpu
        params.gpu_layers = -1 if placement.gpu_layers is None else placement.gpu_layers
        params.tensor_overrides = [(text, buffer_type(name)) for text, name in placement.tensor_overrides]
        params.tensor_split = placement.tensor_split
        if placement.devices is not None:
            params.gpus = gpus(placement.devices)
        handle = params.load(path, on_progress)
        if not handle:
            raise ModelError(f"cannot load {path}: {take_error()}")
        self.handle, self.vocabulary = handle, Vocabulary(handle.vocabulary())
        # They are in the layers' order. With no layers, they still take the wide passes.
        self.gpus = [device.name for device in handle.devices()]
        self.traits = traits_of(self.gpus)
        self.ends_on_gpu = bool(self.gpus) and placement.gpu_layers != 0  # The last layers go there first.
        self.size_bytes, self.n_parameters = handle.size_bytes, handle.n_parameters
        self.file_type, self.n_layers, self.n_heads = handle.file_type, handle.n_layers, handle.n_heads
        self.width, self.layer_width = handle.output_width, handle.layer_width
        self.trained_context, self.sliding_window = handle.trained_context, handle.sliding_window
        self.only_recurrent = handle.is_recurrent
        self.has_recurrent_state = self.only_recurrent or handle.is_hybrid
        self.architecture = self.handle.value("general.architecture")
        self.reads_layers = self.architecture in LAYER_READERS
        self.never_shares_cache = self.only_recurrent or self.architecture in _SEPARATE_CACHES
        has_alibi = bool(float(self.parameter("attention.max_alibi_bias") or 0))
        self.has_learned_positions = self.architecture in _LEARNED_POSITIONS and not has_alibi
        self.splits_rows = placement.split_mode == "row" and bool(self.gpus)
        self.is_decoder = not (handle.has_encoder or handle.is_diffusion)
        # Beside a GPU, ggml may read the choice of experts, or sum a split tensor, even if it was left out.
        self.can_be_pruned = not self.gpus or not (handle.n_experts or placement.split_mode == "tensor")

    def parameter(self, name: str) -> str:
        """Returns one of the architecture's values in the file, as text. A missing one is empty."""
        return self.handle.value(f"{self.architecture}.{name}")

    def close(self) -> None:
        """Frees the weights. The model's contexts must be closed first."""
        self.handle.close()


def vocabulary_in(path: Path) -> Vocabulary:
    """Loads a file's vocabulary alone, for the rest of the process."""
    start()
    params = binding.ModelParams()
    params.vocabulary_only = True
    model = params.load(path, lambda share_loaded: None)
    if not model:
        raise ModelError(f"cannot load {path}: {take_error()}")
    return Vocabulary(model.vocabulary())


def write_as_floats(source: Path, to: Path) -> None:
    """Writes a copy of the model with every weight dequantised."""
    start()
    if not binding.write_as_floats(source, to):
        raise ModelError(f"cannot dequantise {source}: {take_error()}")
