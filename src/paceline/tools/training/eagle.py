"""An EAGLE-3 drafter for a target: its first weights, and its file."""

from collections.abc import Sequence
from pathlib import Path

import gguf
import numpy as np
import torch
from torch import Tensor, nn

from paceline.models.conversion import add_tensors, finish
from paceline.models.files import ModelFile
from paceline.tools.training.lexicon import Lexicon
from paceline.tools.training.network import BlockShape, Network, normalised

HEAD_SIZE, N_ROTATED, WIDTH_PER_KEY_HEAD, INNER_FACTOR = 128, 64, 256, 2
_ROPE_BASE, _EPSILON = 10000.0, 1e-6
_MATCH_GAIN = 1.3  # Between equal tokens, it gives an attention score of about 10.
_DAMPING = 0.1  # of whitening, as a share of the mean variance
_LOGIT_GAIN, _COPY_GAIN = 1.5, 0.3


class Eagle(Network):
    """`layers` must begin with 0, the embedding. `sample` has some of the target's rows."""

    row_scales: Tensor
    output: Tensor

    def __init__(self, target: ModelFile, layers: Sequence[int], lexicon: Lexicon, sample: Tensor) -> None:
        width = target.parameter("embedding_length")
        n_key_heads = max(1, round(width / WIDTH_PER_KEY_HEAD))
        heads = 2 * n_key_heads, n_key_heads, HEAD_SIZE, N_ROTATED
        super().__init__(
            BlockShape(width, 2 * width, *heads, _ROPE_BASE, int(INNER_FACTOR * width), _EPSILON)
        )
        self._target, self._layers, self._kept = target, layers, lexicon.kept
        self.fc = nn.Linear(len(layers) * width, width, bias=False)
        self.attn_norm, self.attn_norm_2, self.output_norm = (self.new_norm() for _ in range(3))
        # The layers' sizes differ a thousandfold, and so do the values within a layer.
        self.register_buffer("row_scales", normalised(sample).square().mean(0).add(_EPSILON**2).rsqrt())
        # Softmax ignores the mean, and the block learns sooner to aim at rows that are spread evenly.
        output = torch.from_numpy(lexicon.output_matrix())
        centred = output - output.mean(0)
        output = centred @ _whitening(centred)
        self.register_buffer("output", output * _LOGIT_GAIN / width**0.5, persistent=False)
        self._start_by_copying(normalised(torch.from_numpy(lexicon.embeddings(lexicon.kept))), sample)

    def encode(self, rows: Tensor) -> Tensor:
        states: Tensor = self.fc(normalised(rows) * self.row_scales)
        return states

    def enter(self, embedded: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        normed = self.attn_norm_2(states.float())
        return normed, torch.cat([self.attn_norm(embedded), normed], -1)

    def logits(self, states: Tensor, places: Tensor | slice) -> Tensor:
        logits: Tensor = self.output_norm(states) @ self.output[places].T
        return logits.float()

    def write(self, path: Path) -> None:
        own, writer = self.arrays(), self._writer()
        queries, keys, values = np.split(own.pop("attn_qkv"), np.cumsum(self.qkv_widths[:2]))
        ends = {"enc.output_norm": self.row_scales.cpu().numpy(), "output": self.output.cpu().numpy()}
        add_tensors(writer, ends | {name: own.pop(name) for name in ("fc", "output_norm")})
        attention = {"attn_q": _in_pairs(queries), "attn_k": _in_pairs(keys), "attn_v": values}
        add_tensors(writer, own | attention, block=0)
        writer.add_tensor("d2t", self._kept.astype(np.int64))
        finish(writer, path)

    @torch.no_grad()
    def _start_by_copying(self, embeddings: Tensor, sample: Tensor) -> None:
        """Aims the attention at the two places that a short training is slow to find.

        In this layout a token reaches the block only as a value. So of each pair of heads, one looks at
        its own token. The other looks at what followed that token earlier in the text, which is copying.
        """
        width, n_matched = self.shape.width, min(HEAD_SIZE - N_ROTATED, self.shape.width // 2)
        whitening = _whitening(embeddings)

        def projection(n_values: int) -> Tensor:
            return nn.init.orthogonal_(torch.empty(n_values, width)) @ whitening

        # The first values of a state stand for the token before, which is in the target's layer 0.
        match, fc = projection(n_matched), self.fc.weight
        fc[:n_matched] = 0
        fc[:n_matched, :width] = match / self.row_scales[:width]
        fc /= self.encode(sample).square().mean(0).sqrt()[:, None]
        queries, keys, values = self.attn_qkv.weight.mul_(0.2).split(self.qkv_widths)
        matched = slice(N_ROTATED, N_ROTATED + n_matched)
        for pair, key in zip(queries.unflatten(0, (-1, 2, HEAD_SIZE)), keys.split(HEAD_SIZE), strict=True):
            pair[0, :N_ROTATED, :width] = key[:N_ROTATED, :width] = _MATCH_GAIN * projection(N_ROTATED)
            pair[1, matched, :width] = _MATCH_GAIN * match
            key[matched, width : width + n_matched] = _MATCH_GAIN * torch.eye(n_matched)
        values[:, :width] = projection(len(values))
        # What the copying heads find is mapped, by least squares, onto that token's row of the output matrix.
        found = embeddings @ values[:, :width].T
        onto_output = torch.linalg.pinv(found.T @ found, rtol=1e-4, hermitian=True) @ (found.T @ self.output)
        of_copying = self.attn_output.weight.unflatten(1, (-1, 2, HEAD_SIZE))[:, :, 1]
        of_copying.copy_(_COPY_GAIN * width**0.5 * onto_output.T.unflatten(1, (-1, HEAD_SIZE)))

    def _writer(self) -> gguf.GGUFWriter:
        shape, writer = self.shape, gguf.GGUFWriter(None, "eagle3", use_temp_file=True)
        writer.add_name(f"EAGLE-3 for {self._target.path.stem}")
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_block_count(1)
        writer.add_context_length(self._target.parameter("context_length"))
        writer.add_embedding_length(shape.width)
        writer.add_feed_forward_length(shape.inner_width)
        writer.add_head_count(shape.n_heads)
        writer.add_head_count_kv(shape.n_key_heads)
        writer.add_key_length(shape.head_size)
        writer.add_value_length(shape.head_size)
        writer.add_rope_dimension_count(shape.n_rotated)
        writer.add_rope_freq_base(shape.rope_base)
        writer.add_layer_norm_rms_eps(shape.epsilon)
        writer.add_array("eagle3.target_layers", list(self._layers))
        writer.add_uint32("eagle3.target_hidden_size", shape.width)
        writer.add_bool("eagle3.norm_before_fc", True)
        writer.add_bool("eagle3.norm_before_residual", True)
        for key, field in _MetadataReader(self._target.path).fields.items():
            if key.startswith("tokenizer.ggml."):
                writer.add_key_value(key, field.contents(), *field.types[:2])
        return writer


class _MetadataReader(gguf.GGUFReader):
    """It leaves out the tensors, some of whose formats the `gguf` package does not know."""

    def _build_tensors(self, *_: object) -> None:
        pass


def _whitening(rows: Tensor) -> Tensor:
    """Returns the symmetric matrix that gives the rows about the same size in every direction."""
    variances, directions = torch.linalg.eigh(rows.T @ rows / len(rows))
    whitening: Tensor = directions * (variances + _DAMPING * variances.mean()).rsqrt() @ directions.T
    return whitening


def _in_pairs(rows: np.ndarray) -> np.ndarray:
    """In this layout, libllama turns each rotated value together with its neighbour."""
    order = [*np.arange(N_ROTATED).reshape(2, -1).T.flatten(), *range(N_ROTATED, HEAD_SIZE)]
    return rows.reshape(-1, HEAD_SIZE, rows.shape[1])[:, order].reshape(rows.shape)
