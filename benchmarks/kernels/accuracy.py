"""How far each set of kernels strays from a float32 run of the same weights."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.kernels.passes import flat_instruction_set, some_tokens
from paceline.core.settings import Settings, with_values
from paceline.models.files import open_model
from paceline.native.context import Context
from paceline.native.kernels import GGML, flat_kernels
from paceline.native.model import Model, write_as_floats
from paceline.native.passes import Entry
from paceline.worker.loading.sizing import asked_shape

HEADING = ("| Model | KL, flat | KL, ggml | Ratio |", "| --- | ---: | ---: | ---: |")
N_TOKENS, WIDTH = 512, 16


def divergences(path: Path, settings: Settings, texts: Sequence[str]) -> tuple[float, float]:
    """Returns the mean KL divergence in nats, for the flat kernels and for ggml's."""
    flat, path = flat_instruction_set(settings), open_model(path).path
    with tempfile.TemporaryDirectory() as scratch:
        floats = Path(scratch) / "float32.gguf"
        write_as_floats(path, floats)
        precise = with_values(
            settings,
            {"context.key_type": "f32", "context.value_type": "f32", "compute.flash_attention": "off"},
        )
        truth = _log_probabilities(floats, precise, GGML, texts)
    ours, theirs = (
        float(
            (np.exp(truth) * (truth - _log_probabilities(path, settings, kernels, texts))).sum(axis=1).mean()
        )
        for kernels in (flat, GGML)
    )
    return ours, theirs


def _log_probabilities(
    path: Path, settings: Settings, kernels: str, texts: Sequence[str]
) -> NDArray[np.float64]:
    settings = with_values(settings, {"context.size": N_TOKENS, "context.slots": 1, "placement.devices": ()})
    flat_kernels().select(kernels)
    with (
        closing(Model(path, settings.loading, settings.placement, with_head=False)) as model,
        closing(Context(model, asked_shape(model, settings, WIDTH - 1))) as context,
    ):
        tokens = some_tokens(model, texts, N_TOKENS)
        entries = (Entry(0, at, tokens[at : at + WIDTH], WIDTH) for at in range(0, N_TOKENS, WIDTH))
        logits = np.concatenate(
            [np.array(context.forward([entry])[0].logits, np.float64) for entry in entries]
        )
    logits -= logits.max(axis=1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))
