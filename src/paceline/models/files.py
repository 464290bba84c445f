"""Checking a model's files before libllama sees them, so that a fault has a plain message."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from paceline.core.drafter_names import LAYER_READERS
from paceline.core.errors import FileError
from paceline.models.names import part_paths
from paceline.models.outline import Outline
from paceline.native.header import Header, TensorInfo, read_header

_SAMPLE_BYTES = 256
_DIFFUSERS = ("dream", "llada", "llada-moe", "rnd1")


@dataclass(frozen=True)
class ModelFile(Outline):
    path: Path  # the first part, if it is split
    values: Mapping[str, Any]
    tensors: Mapping[str, TensorInfo]
    size_bytes: int

    @property
    def n_vocab(self) -> int:
        return self.tensors["token_embd.weight"].shape[1] if "token_embd.weight" in self.tensors else 0

    @property
    def width(self) -> int:
        """The width of the hidden rows that pass between a target and its head."""
        return int(self.parameter("embedding_length_out") or self.parameter("embedding_length") or 0)

    @property
    def n_layers(self) -> int:
        """How many there are without a head's."""
        return int(self.parameter("block_count") or 0) - int(self.parameter("nextn_predict_layers") or 0)

    @property
    def reads_layers(self) -> bool:
        """Whether it is an EAGLE-3 drafter, or one of the DFlash family."""
        return self.architecture in LAYER_READERS

    @property
    def is_encoder(self) -> bool:
        """Whether its tokens see those after them too, so that it can only embed."""
        is_bidirectional = self.parameter("attention.causal") is False and self.architecture not in _DIFFUSERS
        return (
            is_bidirectional or "bert" in self.architecture or self.architecture.startswith("gemma-embedding")
        )

    @cached_property
    def fingerprint(self) -> str:
        """Hashes a sample of each tensor, so that the result survives a move and tells fine-tunes apart."""
        digest = hashlib.sha256()
        for name, tensor in sorted(self.tensors.items()):
            with tensor.path.open("rb") as file:
                file.seek(tensor.start + tensor.size_bytes // 2)
                sample = file.read(min(_SAMPLE_BYTES, tensor.size_bytes // 2))
            digest.update(json.dumps([name, tensor.ggml_type, tensor.shape]).encode() + sample)
        return digest.hexdigest()


def open_model(path: Path) -> ModelFile:
    """Checks a model's files and reads their headers. `path` may be any part of a split model."""
    parts = part_paths(path)
    headers = [_checked_header(part) for part in parts]
    tensors = {name: tensor for header in headers for name, tensor in header.tensors.items()}
    return ModelFile(parts[0], headers[0].values, tensors, sum(part.stat().st_size for part in parts))


def _checked_header(path: Path) -> Header:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise FileError(f"cannot open {path}: {error.strerror}") from None
    if magic != b"GGUF":
        raise FileError(f"{path} is not a GGUF file")
    header = read_header(path)
    if not header:
        raise FileError(f"{path} is cut short, damaged or too new: its GGUF header cannot be read")
    size = path.stat().st_size
    needed = max((tensor.start + tensor.size_bytes for tensor in header.tensors.values()), default=0)
    if size < needed:
        raise FileError(f"{path} is cut short: it has {size:,} of {needed:,} bytes. Download it again")
    return header
