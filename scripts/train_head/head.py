"""The head, as libllama runs it: a projection of a token and the row before it, then one Llama block."""

from pathlib import Path
from typing import Any

import gguf
import torch
from torch import Tensor, nn
from torch.nn import functional

from paceline.models.conversion import add_tensor, finish
from paceline.models.demo import read_head

_OF_NEXTN = ("enorm", "hnorm", "eh_proj")


class Head(nn.Module):
    """Its parts have their names in the GGUF file."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        width, inner, size = config.hidden_size, config.intermediate_size, config.head_dim
        self._size, self._widths = size, (width, *[config.num_key_value_heads * size] * 2)
        self._frequencies = config.rope_parameters["rope_theta"] ** (-torch.arange(0, size, 2) / size)
        self.enorm, self.hnorm, self.attn_norm, self.ffn_norm = (
            nn.RMSNorm(width, config.rms_norm_eps) for _ in range(4)
        )
        self.eh_proj = nn.Linear(2 * width, width, bias=False)
        self.attn_qkv = nn.Linear(width, sum(self._widths), bias=False)
        self.attn_output = nn.Linear(width, width, bias=False)
        self.ffn_gate, self.ffn_up = (nn.Linear(width, inner, bias=False) for _ in range(2))
        self.ffn_down = nn.Linear(inner, width, bias=False)

    def forward(self, embedded: Tensor, hidden: Tensor, positions: Tensor) -> Tensor:
        """From each token and the hidden row before it, a guess at the token's own row."""
        x: Tensor = self.eh_proj(
            torch.cat([self.enorm(embedded.float()), self.hnorm(hidden.float())], -1)
        ).float()
        parts = self.attn_qkv(self.attn_norm(x)).split(self._widths, -1)
        q, k, v = (part.unflatten(-1, (-1, self._size)).transpose(1, 2) for part in parts)
        angles = positions[:, None, :, None] * self._frequencies
        mixed = functional.scaled_dot_product_attention(
            _rotated(q, angles), _rotated(k, angles), v, is_causal=True, enable_gqa=True
        )
        x = x + self.attn_output(mixed.transpose(1, 2).flatten(2))
        normed = self.ffn_norm(x)
        return x + self.ffn_down(functional.silu(self.ffn_gate(normed)) * self.ffn_up(normed))

    def read(self, path: Path) -> None:
        stored = read_head(path).items()
        self.load_state_dict(
            {f"{name.removeprefix('nextn.')}.weight": torch.tensor(one) for name, one in stored}
        )

    def write(self, path: Path) -> None:
        writer = gguf.GGUFWriter(None, "head")
        for name, part in self.named_children():
            add_tensor(
                writer, "nextn." * (name in _OF_NEXTN) + name, part.get_parameter("weight").detach().numpy()
            )
        finish(writer, path)


def _rotated(x: Tensor, angles: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], -1).to(
        x.dtype
    )
