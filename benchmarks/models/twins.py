"""Twins of the models that users run: Qwen3.5's shapes, Q4_K_M's formats, random weights and an MTP head.

A twin costs what the real model costs, and needs no download. Its text is nonsense.
The next token follows mostly from the last one. The blocks disturb that in a way that the head cannot know,
so the head is right about two times in three, as real heads are. Experts are routed at random, which is the
worst case.
"""

import random
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

from benchmarks.models.random_weights import RandomFile, Type
from benchmarks.models.vocabularies import COMMON_TOKENS, EOS, N_VOCAB, Vocabulary, made_up

STATE_SIZE = 128
WINDOW = 1024  # tokens, as in Gemma 3
DISTURBANCE = 0.21  # The size of all the blocks' outputs together, beside an embedding of size 1.
SHARPNESS = 12  # The scale of the logits, which sets the head's confidence.


class Family(StrEnum):
    """What a model keeps of its prompt. The values are llama.cpp's architectures."""

    HYBRID = "qwen35"
    NEXT = "qwen3next"
    FLASH_NEXT = "qwen4exp"  # flash_next.py writes it.
    DENSE = "qwen3"
    SLIDING = "gemma3"  # Every other layer sees only a window.


_NORMS = {
    Family.HYBRID: ("attn_norm", "post_attention_norm"),
    Family.NEXT: ("attn_norm", "post_attention_norm"),
    Family.DENSE: ("attn_norm", "ffn_norm"),
    Family.SLIDING: ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"),
}


class Shape(NamedTuple):
    layers: int
    width: int
    ffn: int
    heads: int
    kv_heads: int
    key_heads: int  # This and `value_heads` are the delta net's.
    value_heads: int
    experts: int = 0
    head_size: int = 256
    family: Family = Family.HYBRID  # Only a hybrid can have an MTP head.
    experts_used: int = 8

    @property
    def is_hybrid(self) -> bool:
        return bool(self.value_heads)

    @property
    def embedding_size(self) -> float:
        return float(np.sqrt(self.layers)) / DISTURBANCE

    def attends_in(self, layer: int) -> bool:
        return layer % 4 == 3 or layer == self.layers or not self.is_hybrid


SHAPES = {
    "tiny": Shape(4, 256, 256, 1, 1, 1, 2),  # Only its vocabulary has the real size.
    "4b": Shape(32, 2560, 9216, 16, 4, 16, 32),
    "27b": Shape(64, 5120, 17408, 24, 4, 16, 48),
    "35b-a3b-half": Shape(20, 2048, 512, 16, 2, 16, 32, experts=256),  # Two of them fit in 24 GiB.
    "35b-a3b": Shape(40, 2048, 512, 16, 2, 16, 32, experts=256),
}
# For counting what a prompt cache spares. They read an agent's whole session in seconds.
COUNTING_SHAPES = {
    "tiny-dense": Shape(1, 256, 256, 1, 1, 0, 0, head_size=64, family=Family.DENSE),
    "tiny-hybrid": Shape(4, 256, 256, 1, 1, 1, 2, head_size=64),
    "tiny-sliding": Shape(2, 256, 256, 1, 1, 0, 0, head_size=64, family=Family.SLIDING),
}


def is_twin(n_vocab: int, eos: int | None) -> bool:
    """Tells a twin by its vocabulary: a real model of that size ends its answers with another token."""
    return n_vocab >= N_VOCAB and eos == EOS


def twin_tokens(count: int, seed: int | str) -> list[int]:
    """Returns token ids for a twin's prompt. With the same seed, a longer list begins with a shorter one."""
    return random.Random(seed).choices(COMMON_TOKENS, k=count)


def write_twin(
    shape: Shape,
    path: Path,
    *,
    with_head: bool = True,
    vocabulary_of: Callable[[], Vocabulary] = made_up,
    mix: Sequence[int] = (),
) -> None:
    vocabulary, with_head = vocabulary_of(), with_head and shape.is_hybrid
    is_mixture = shape.experts and shape.family is Family.HYBRID
    file = RandomFile(path, "qwen35moe" if is_mixture else shape.family.value, vocabulary, mix)
    describe_layout(file.out, shape, n_heads=int(with_head))
    add_ends(file, shape, vocabulary)
    file.norm("output_norm", shape.width)
    for layer in range(shape.layers + with_head):
        for norm in _NORMS[shape.family]:
            file.norm(f"blk.{layer}.{norm}", shape.width)
        add_block(file, shape, layer)
    if with_head:
        add_head_input(file, shape, shape.width)
    file.write()


def describe_layout(out: gguf.GGUFWriter, shape: Shape, n_heads: int) -> None:
    out.add_block_count(shape.layers + n_heads)
    out.add_context_length(262_144)
    out.add_embedding_length(shape.width)
    out.add_feed_forward_length(shape.ffn)
    out.add_head_count(shape.heads)
    out.add_head_count_kv(shape.kv_heads)
    out.add_key_length(shape.head_size)
    out.add_value_length(shape.head_size)
    out.add_layer_norm_rms_eps(1e-6)
    out.add_rope_freq_base(1e7)
    out.add_rope_dimension_count(64 if shape.is_hybrid else shape.head_size)
    if shape.is_hybrid:
        _describe_hybrid(out, shape, n_heads)
    if shape.family is Family.SLIDING:
        out.add_sliding_window(WINDOW)
        out.add_sliding_window_pattern(2)


def _describe_hybrid(out: gguf.GGUFWriter, shape: Shape, n_heads: int) -> None:
    out.add_nextn_predict_layers(n_heads)
    if shape.family is not Family.NEXT:
        out.add_rope_dimension_sections([11, 11, 10, 0])
    out.add_ssm_conv_kernel(4)
    out.add_ssm_state_size(STATE_SIZE)
    out.add_ssm_group_count(shape.key_heads)
    out.add_ssm_time_step_rank(shape.value_heads)
    out.add_ssm_inner_size(STATE_SIZE * shape.value_heads)
    if shape.experts:
        out.add_expert_count(shape.experts)
        out.add_expert_used_count(shape.experts_used)
        out.add_expert_feed_forward_length(shape.ffn)
        out.add_expert_shared_feed_forward_length(shape.ffn)


def output_deviations(vocabulary: Vocabulary, width: int) -> NDArray[np.float64]:
    """Returns one for each row of the output matrix."""
    likelihood = np.where(np.isin(np.arange(len(vocabulary.tokens)), vocabulary.likely), 1, 0.5)
    return np.asarray(SHARPNESS * likelihood / width**0.5)


def add_ends(file: RandomFile, shape: Shape, vocabulary: Vocabulary) -> None:
    """Adds the embeddings and the output matrix."""
    size, (before, after) = (len(vocabulary.tokens), shape.width), vocabulary.opening or (None, None)
    scale = shape.width**0.5 if shape.family is Family.SLIDING else 1  # by which libllama multiplies it
    file.matrix("token_embd", *size, deviation=shape.embedding_size / scale, level_row=before)
    deviations = output_deviations(vocabulary, shape.width)
    file.matrix("output", *size, kind=Type.Q6_K, deviation=deviations, level_row=after)


def add_block(file: RandomFile, shape: Shape, layer: int) -> None:
    """Adds all of a layer but its norms."""
    (_add_attention if shape.attends_in(layer) else _add_delta_net)(file, shape, f"blk.{layer}")
    _add_feed_forward(file, shape, f"blk.{layer}", down=Type.Q6_K if layer % 2 else Type.Q4_K)


def _add_attention(file: RandomFile, shape: Shape, block: str) -> None:
    n_queries = shape.heads * shape.head_size
    n_gates = n_queries if shape.is_hybrid else 0
    file.matrix(f"{block}.attn_q", n_queries + n_gates, shape.width)
    file.matrix(f"{block}.attn_k", shape.kv_heads * shape.head_size, shape.width)
    file.matrix(f"{block}.attn_v", shape.kv_heads * shape.head_size, shape.width, kind=Type.Q6_K)
    add_output = file.random_floats if n_queries % 256 else file.matrix
    add_output(f"{block}.attn_output", shape.width, n_queries)
    file.norm(f"{block}.attn_q_norm", shape.head_size)
    file.norm(f"{block}.attn_k_norm", shape.head_size)


def _add_delta_net(file: RandomFile, shape: Shape, block: str) -> None:
    n_values, n_mixed = STATE_SIZE * shape.value_heads, STATE_SIZE * (2 * shape.key_heads + shape.value_heads)
    file.matrix(f"{block}.attn_qkv", n_mixed, shape.width)
    file.matrix(f"{block}.attn_gate", n_values, shape.width)
    file.matrix(f"{block}.ssm_out", shape.width, n_values)
    for name, count in {"ba": 2}.items() if shape.family is Family.NEXT else {"alpha": 1, "beta": 1}.items():
        file.matrix(f"{block}.ssm_{name}", count * shape.value_heads, shape.width)
    file.random_floats(f"{block}.ssm_conv1d", n_mixed, 4)
    file.norm(f"{block}.ssm_norm", STATE_SIZE)
    file.floats(f"{block}.ssm_dt.bias", np.zeros(shape.value_heads))
    file.floats(f"{block}.ssm_a", -np.geomspace(0.01, 1, shape.value_heads))


def _add_feed_forward(file: RandomFile, shape: Shape, block: str, down: Type) -> None:
    stacks: dict[str, list[int]] = {"_exps": [shape.experts], "_shexp": []} if shape.experts else {"": []}
    for suffix, stack in stacks.items():
        file.matrix(f"{block}.ffn_gate{suffix}", *stack, shape.ffn, shape.width)
        file.matrix(f"{block}.ffn_up{suffix}", *stack, shape.ffn, shape.width)
        file.matrix(f"{block}.ffn_down{suffix}", *stack, shape.width, shape.ffn, kind=down)
    if shape.experts:
        file.random_floats(f"{block}.ffn_gate_inp", shape.experts, shape.width)
        file.random_floats(f"{block}.ffn_gate_inp_shexp", shape.width)


def add_head_input(file: RandomFile, shape: Shape, hidden_width: int) -> None:
    """The head's projection passes the token's embedding through, and ignores the target's hidden row."""
    block = f"blk.{shape.layers}.nextn"
    file.norm(f"{block}.enorm", shape.width)
    file.norm(f"{block}.hnorm", hidden_width)
    file.passing_on(f"{block}.eh_proj", shape.width, 2 * shape.width, shape.embedding_size)
