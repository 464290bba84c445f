"""Turning our own GPU kernels on, for each card that passes their trial."""

import logging
from contextlib import suppress
from pathlib import Path

from paceline.core.cache_folder.derived import key_of
from paceline.core.errors import ComputeError
from paceline.core.paths import replacing
from paceline.core.settings import Settings
from paceline.native import cuda_attention
from paceline.native.devices import descriptions
from paceline.native.kernels import GGML

log = logging.getLogger(__name__)


def use_cuda_attention(gpus: list[str], settings: Settings, derived: Path) -> tuple[str, ...]:
    """Returns the GPUs on which it is now in use. `derived` is the model's folder."""
    cache_types = settings.context.key_type, settings.context.value_type
    is_wanted = cache_types in cuda_attention.CACHE_TYPE_PAIRS and settings.compute.kernels != GGML
    in_use = []
    for gpu in filter(cuda_attention.is_cuda, gpus):
        reason = _why_unfit(gpu, cache_types, derived) if is_wanted else None
        if reason:
            log.warning("Our attention for a quantised cache is not used on %s: %s.", gpu, reason)
        if cuda_attention.is_built() and cuda_attention.switch(gpu, is_on=is_wanted and not reason):
            in_use.append(gpu)
    return tuple(in_use)


def _why_unfit(gpu: str, cache_types: tuple[str, str], derived: Path) -> str | None:
    """A note lies in the folder while the trial runs. So one that crashes or hangs is not held again."""
    if not cuda_attention.is_built():
        return "libllama was compiled without scripts/libllama.cmake"
    note = derived / f"trial-{key_of(ascii((gpu, descriptions(), cache_types)).encode())}"
    if note.exists():
        return f"its last trial did not end. Remove {note} to try it again"
    with suppress(OSError), replacing(note) as unfinished:
        unfinished.touch()
    try:
        return cuda_attention.why_unfit(gpu, cache_types)
    except ComputeError as error:
        return str(error)
    finally:
        with suppress(OSError):
            note.unlink()
