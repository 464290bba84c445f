"""A drafter of one Llama block in torch, which computes what libllama will."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from paceline.models.conversion import Tensors


class BlockShape(NamedTuple):
    width: int
    attention_input: int  # its width
    n_heads: int
    n_key_heads: int
    head_size: int
    n_rotated: int  # of a head's values
    rope_base: float
    inner_width: int
    epsilon: float


class Cache(NamedTuple):
    """Each is indexed by head, and then by row."""

    keys: Tensor
    values: Tensor


class Network(nn.Module, ABC):
    """It runs one conversation at a time. A *state* is the row that a step takes along with a token."""

    def __init__(self, shape: BlockShape) -> None:
        super().__init__()
        self.shape, n_keys = shape, shape.n_key_heads * shape.head_size
        self.qkv_widths = [shape.n_heads * shape.head_size, n_keys, n_keys]
        self.attn_qkv = nn.Linear(shape.attention_input, sum(self.qkv_widths), bias=False)
        self.attn_output = nn.Linear(self.qkv_widths[0], shape.width, bias=False)
        self.ffn_norm = self.new_norm()
        self.ffn_gate_up = nn.Linear(shape.width, 2 * shape.inner_width, bias=False)
        self.ffn_down = nn.Linear(shape.inner_width, shape.width, bias=False)

    @abstractmethod
    def encode(self, rows: Tensor) -> Tensor:
        """Returns the states for the target's rows."""

    @abstractmethod
    def enter(self, embedded: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the residual, and the attention's input."""

    @abstractmethod
    def logits(self, states: Tensor, places: Tensor | slice) -> Tensor:
        """Scores the lexicon's kept tokens at these places."""

    @abstractmethod
    def write(self, path: Path) -> None:
        """Writes a GGUF file that can be served."""

    def new_norm(self) -> nn.RMSNorm:
        return nn.RMSNorm(self.shape.width, self.shape.epsilon)

    def arrays(self) -> Tensors:
        """Returns its weights, under the names that GGUF gives a block's."""
        own = {
            name.removesuffix(".weight"): one.detach().cpu().numpy() for name, one in self.named_parameters()
        }
        own["ffn_gate"], own["ffn_up"] = np.split(own.pop("ffn_gate_up"), 2)
        return own

    def forward(
        self, embedded: Tensor, states: Tensor, positions: Tensor, cache: Cache | None, sees: Tensor | None
    ) -> tuple[Tensor, Cache]:
        """Returns the next states, and the cache with these rows added.

        `sees` says which of that cache's rows each of these attends to. Without it, attention is causal.
        """
        residual, attended = self.enter(embedded, states)
        parts = self.attn_qkv(attended).split(self.qkv_widths, -1)
        queries, keys, values = (
            one.unflatten(-1, (-1, self.shape.head_size)).transpose(0, 1) for one in parts
        )
        queries, keys = self._rotated(queries, positions), self._rotated(keys, positions)
        if cache:
            keys, values = torch.cat([cache.keys, keys], 1), torch.cat([cache.values, values], 1)
        mixed = functional.scaled_dot_product_attention(
            queries[None], keys[None], values[None], sees, is_causal=sees is None, enable_gqa=True
        )[0]
        residual = residual + self.attn_output(mixed.transpose(0, 1).flatten(1))
        gate, up = self.ffn_gate_up(self.ffn_norm(residual)).chunk(2, -1)
        return residual + self.ffn_down(functional.silu(gate) * up), Cache(keys, values)

    def _rotated(self, heads: Tensor, positions: Tensor) -> Tensor:
        """The first half of the rotated values turns together with the second."""
        half = self.shape.n_rotated // 2
        angles = positions[:, None] * self.shape.rope_base ** (
            -torch.arange(half, device=heads.device) / half
        )
        cos, sin = angles.cos().to(heads.dtype), angles.sin().to(heads.dtype)
        first, second, rest = heads.split([half, half, self.shape.head_size - 2 * half], -1)
        return torch.cat([first * cos - second * sin, first * sin + second * cos, rest], -1)


def normalised(rows: Tensor) -> Tensor:
    return functional.rms_norm(rows.float(), rows.shape[-1:], eps=1e-6)
