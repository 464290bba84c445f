"""A twin of Gemma 4 26B-A4B, with its assistant.

The real one ties its output matrix to its embeddings, which would make a twin repeat one token. The twin's is
its own, and reads only the part of a row that the assistant is given.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.models.random_weights import RandomFile, Type, random_blocks
from benchmarks.models.twins import DISTURBANCE, WINDOW, output_deviations
from benchmarks.models.vocabularies import Vocabulary, made_up

_BLOCK_GAIN = 0.5  # Each block's output is normalised, and this gives it about the size of a Qwen twin's.
_SOFT_CAP = 300  # It costs what the real 30 does, and leaves a twin's large logits apart.


class Attention(NamedTuple):
    head_size: int
    kv_heads: int


class Shape(NamedTuple):
    slides: Sequence[bool]  # whether each layer sees only a window
    width: int
    ffn: int
    heads: int = 16
    sliding: Attention = Attention(256, 8)
    full: Attention = Attention(512, 2)
    experts: int = 0
    expert_ffn: int = 0


A4B = Shape(5 * [*[True] * 5, False], 2816, 2112, experts=128, expert_ffn=704)
ASSISTANT = Shape([True, True, True, False], 1024, 8192)


def write_gemma(
    shape: Shape,
    assistant: Shape,
    path: Path,
    vocabulary_of: Callable[[], Vocabulary] = partial(made_up, 262_144),  # noqa: B008
) -> None:
    """Also writes the assistant, beside it."""
    vocabulary = vocabulary_of()
    n_vocab, embedding_size = len(vocabulary.tokens), len(shape.slides) ** 0.5 / DISTURBANCE

    def output_rows(width: int) -> NDArray[np.uint8]:
        deviations = output_deviations(vocabulary, assistant.width)
        rows = random_blocks("output", (n_vocab, assistant.width), Type.Q6_K, deviations)
        return np.pad(rows, [(0, 0), (0, rows.shape[1] * (width - assistant.width) // assistant.width)])

    trunk = _file(path, "gemma4", shape, vocabulary, has_cache=True)
    trunk.out.add_embedding_length_per_layer_input(0)
    trunk.out.add_final_logit_softcapping(_SOFT_CAP)
    trunk.matrix("token_embd", n_vocab, shape.width, deviation=embedding_size / shape.width**0.5)
    trunk.add("output.weight", (n_vocab, shape.width), Type.Q6_K, partial(output_rows, shape.width))
    trunk.write()
    head = _file(
        path.with_name(f"mtp-{path.name}"), "gemma4-assistant", assistant, vocabulary, has_cache=False
    )
    head.out.add_nextn_predict_layers(len(assistant.slides))
    head.out.add_embedding_length_out(shape.width)
    head.add(
        "token_embd.weight", (n_vocab, assistant.width), Type.Q6_K, partial(output_rows, assistant.width)
    )
    head.passing_on("nextn.pre_projection", assistant.width, 2 * shape.width, gain=1)
    head.passing_on("nextn.post_projection", shape.width, assistant.width, gain=1)
    head.write()


def _file(
    path: Path, architecture: str, shape: Shape, vocabulary: Vocabulary, *, has_cache: bool
) -> RandomFile:
    """Returns a file with all but its two ends."""
    file = RandomFile(path, architecture, vocabulary)
    out, attentions = file.out, [shape.sliding if slides else shape.full for slides in shape.slides]
    out.add_block_count(len(shape.slides))
    out.add_context_length(262_144)
    out.add_embedding_length(shape.width)
    out.add_feed_forward_length(shape.ffn)
    out.add_head_count(shape.heads)
    out.add_head_count_kv([attention.kv_heads for attention in attentions])
    out.add_key_length(shape.full.head_size)
    out.add_value_length(shape.full.head_size)
    out.add_key_length_swa(shape.sliding.head_size)
    out.add_value_length_swa(shape.sliding.head_size)
    out.add_layer_norm_rms_eps(1e-6)
    out.add_rope_dimension_count(shape.full.head_size)
    out.add_uint32(f"{architecture}.rope.dimension_count_swa", shape.sliding.head_size)
    out.add_sliding_window(WINDOW)
    out.add_sliding_window_pattern(list(shape.slides))
    if shape.experts:
        out.add_expert_count(shape.experts)
        out.add_expert_used_count(8)
        out.add_expert_feed_forward_length(shape.expert_ffn)
    file.norm("output_norm", shape.width)
    file.norm("rope_freqs", shape.full.head_size // 2)
    for layer, slides in enumerate(shape.slides):
        _add_attention(file, shape, f"blk.{layer}", slides=slides, has_cache=has_cache)
        _add_feed_forward(file, shape, f"blk.{layer}", down=Type.Q6_K if layer % 2 else Type.Q4_K)
        file.norm(f"blk.{layer}.layer_output_scale", 1)
    return file


def _add_attention(file: RandomFile, shape: Shape, block: str, *, slides: bool, has_cache: bool) -> None:
    """A full layer uses its keys as its values. The scores are not scaled, so the norms do that."""
    size, kv_heads = shape.sliding if slides else shape.full
    file.norm(f"{block}.attn_norm", shape.width)
    file.matrix(f"{block}.attn_q", shape.heads * size, shape.width)
    file.norm(f"{block}.attn_q_norm", size, size**-0.5)
    if has_cache:
        file.matrix(f"{block}.attn_k", kv_heads * size, shape.width)
        file.norm(f"{block}.attn_k_norm", size)
    if has_cache and slides:
        file.matrix(f"{block}.attn_v", kv_heads * size, shape.width, kind=Type.Q6_K)
    file.matrix(f"{block}.attn_output", shape.width, shape.heads * size)
    file.norm(f"{block}.post_attention_norm", shape.width, _BLOCK_GAIN)


def _add_feed_forward(file: RandomFile, shape: Shape, block: str, down: Type) -> None:
    file.norm(f"{block}.ffn_norm", shape.width)
    file.matrix(f"{block}.ffn_gate", shape.ffn, shape.width)
    file.matrix(f"{block}.ffn_up", shape.ffn, shape.width)
    file.matrix(f"{block}.ffn_down", shape.width, shape.ffn, kind=down)
    file.norm(f"{block}.post_ffw_norm", shape.width, _BLOCK_GAIN)
    if shape.experts:
        for name in ("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"):
            file.norm(f"{block}.{name}", shape.width)
        file.random_floats(f"{block}.ffn_gate_inp", shape.experts, shape.width)
        file.floats(f"{block}.ffn_gate_inp.scale", np.full(shape.width, shape.width**0.5))
        file.matrix(f"{block}.ffn_gate_up_exps", shape.experts, 2 * shape.expert_ffn, shape.width)
        file.matrix(f"{block}.ffn_down_exps", shape.experts, shape.width, shape.expert_ffn, kind=down)
