"""Twins of the models that users run: Qwen3.5's shapes, Q4_K_M's formats, random weights and an MTP head.

A twin costs what the real model costs, and needs no download. Its text is nonsense.
The next token follows mostly from the last one. The blocks disturb that in a way that the head cannot know,
so the head is right about two times in three, as real heads are. Experts are routed at random, which is the
worst case.
"""

import random
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from numpy.typing import ArrayLike, NDArray

from benchmarks.models.vocabularies import COMMON_TOKENS, EOS, N_VOCAB, Vocabulary, made_up

Type = gguf.GGMLQuantizationType

STATE_SIZE = 128
WINDOW = 1024  # tokens, as in Gemma 3
DISTURBANCE = 0.21  # The size of all the blocks' outputs together, beside an embedding of size 1.
SHARPNESS = 12  # The scale of the logits, which sets the head's confidence.
_BLOCK_SIZE = 256  # The number of weights in a block of Q4_K or Q6_K.
_Q4_DEVIATION, _Q6_DEVIATION = 4.61, 18.5  # The standard deviations of uniform 4-bit and 6-bit codes.


class Family(StrEnum):
    """What a model keeps of its prompt. The values are llama.cpp's architectures."""

    HYBRID = "qwen35"
    DENSE = "qwen3"
    SLIDING = "gemma3"  # Every other layer sees only a window.


_NORMS = {
    Family.HYBRID: ("attn_norm", "post_attention_norm"),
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
    """Tells a twin by its vocabulary: a real model of that size has its special tokens at the end."""
    return (n_vocab, eos) == (N_VOCAB, EOS)


def twin_tokens(count: int, seed: int | str) -> list[int]:
    """Returns token ids for a twin's prompt. With the same seed, a longer list begins with a shorter one."""
    return random.Random(seed).choices(COMMON_TOKENS, k=count)


def write_twin(
    shape: Shape, path: Path, *, with_head: bool = True, vocabulary_of: Callable[[], Vocabulary] = made_up
) -> None:
    vocabulary, with_head = vocabulary_of(), with_head and shape.family is Family.HYBRID
    out = gguf.GGUFWriter(path, "qwen35moe" if shape.experts else shape.family.value)
    _describe_vocabulary(out, vocabulary)
    _describe_layout(out, shape, n_heads=int(with_head))
    tensors = _Tensors(out)
    _add_weights(tensors, shape, vocabulary, with_head=with_head)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_ti_data_to_file()
    for make in tensors.makers:
        out.write_tensor_data(make())
    out.close()


def _describe_vocabulary(out: gguf.GGUFWriter, vocabulary: Vocabulary) -> None:
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("qwen35")
    out.add_token_list(vocabulary.tokens)
    out.add_token_types(vocabulary.types)
    out.add_token_merges(vocabulary.merges)
    out.add_eos_token_id(vocabulary.eos)
    if vocabulary.template:
        out.add_chat_template(vocabulary.template)


def _describe_layout(out: gguf.GGUFWriter, shape: Shape, n_heads: int) -> None:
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
    out.add_rope_dimension_count(64)
    if shape.family is Family.HYBRID:
        _describe_hybrid(out, shape, n_heads)
    if shape.family is Family.SLIDING:
        out.add_sliding_window(WINDOW)
        out.add_sliding_window_pattern(2)


def _describe_hybrid(out: gguf.GGUFWriter, shape: Shape, n_heads: int) -> None:
    out.add_nextn_predict_layers(n_heads)
    out.add_rope_dimension_sections([11, 11, 10, 0])
    out.add_ssm_conv_kernel(4)
    out.add_ssm_state_size(STATE_SIZE)
    out.add_ssm_group_count(shape.key_heads)
    out.add_ssm_time_step_rank(shape.value_heads)
    out.add_ssm_inner_size(STATE_SIZE * shape.value_heads)
    if shape.experts:
        out.add_expert_count(shape.experts)
        out.add_expert_used_count(8)
        out.add_expert_feed_forward_length(shape.ffn)
        out.add_expert_shared_feed_forward_length(shape.ffn)


class _Tensors:
    """Declares tensors to a writer. Their data is made one at a time as it is written, to save memory."""

    def __init__(self, out: gguf.GGUFWriter) -> None:
        self._out = out
        self.makers: list[Callable[[], NDArray[Any]]] = []

    def add(self, name: str, shape: tuple[int, ...], kind: Type, make: Callable[[], NDArray[Any]]) -> None:
        block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        n_bytes = int(np.prod(shape)) // block_size * block_bytes
        self._out.add_tensor_info(name, shape, np.dtype("f4"), n_bytes, kind)
        self.makers.append(make)

    def floats(self, name: str, values: NDArray[Any]) -> None:
        self.add(name, values.shape, Type.F32, lambda: values.astype(np.float32))

    def norm(self, name: str, size: int) -> None:
        self.floats(f"{name}.weight", np.ones(size))

    def random_floats(self, name: str, *shape: int) -> None:
        self.floats(f"{name}.weight", _generator(name).normal(size=shape) / np.sqrt(shape[-1]))

    def matrix(
        self,
        name: str,
        *shape: int,
        kind: Type = Type.Q4_K,
        deviation: ArrayLike | None = None,
        level_row: int | None = None,
    ) -> None:
        """The default deviation keeps the size of the matrix's input.

        All weights of `level_row` are equal. Such an output row wins after such an embedding, and only then.
        """
        by_row = shape[-1] ** -0.5 if deviation is None else deviation
        self.add(f"{name}.weight", shape, kind, lambda: _random_blocks(name, shape, kind, by_row, level_row))


def _generator(name: str) -> np.random.Generator:
    return np.random.default_rng(list(name.encode()))


def _random_blocks(
    name: str, shape: tuple[int, ...], kind: Type, deviation: ArrayLike, level_row: int | None
) -> NDArray[np.uint8]:
    """Returns random codes under one scale for each row, so that nothing has to be quantised."""
    n_rows, n_blocks = int(np.prod(shape[:-1])), shape[-1] // _BLOCK_SIZE
    n_bytes = n_rows * n_blocks * gguf.GGML_QUANT_SIZES[kind][1]
    words = _generator(name).integers(0, 2**64, -(-n_bytes // 8), np.uint64)
    blocks = words.view(np.uint8)[:n_bytes].reshape(n_rows, n_blocks, -1)
    deviations = np.broadcast_to(np.asarray(deviation, np.float64), n_rows)[:, None, None]
    if kind == Type.Q4_K:
        # A block begins with its scale and its offset, and then has those of its sub-blocks, which are all 1.
        scale = (deviations / _Q4_DEVIATION).astype(np.float16)
        blocks[..., 0:2], blocks[..., 2:4] = scale.view(np.uint8), (scale * np.float16(7.5)).view(np.uint8)
        blocks[..., 4:12], blocks[..., 12:16] = 1, 0x11
        if level_row is not None:
            blocks[level_row, :, 16:] = 0xCC  # Each weight is about one deviation.
    else:
        # A block ends with its sub-blocks' scales, which alternate between 1 and -1, and then its own.
        blocks[..., 192:208] = [1, 255] * 8
        blocks[..., 208:210] = (deviations / _Q6_DEVIATION).astype(np.float16).view(np.uint8)
        if level_row is not None:
            level = blocks[level_row]  # Its codes' low bits, high bits and scales make about one deviation.
            level[:, :128], level[:, 128:192], level[:, 192:208] = 0x22, 0xFF, 1
    return blocks.reshape(*shape[:-1], -1)


def _add_weights(tensors: _Tensors, shape: Shape, vocabulary: Vocabulary, *, with_head: bool) -> None:
    embedding_size = np.sqrt(shape.layers) / DISTURBANCE
    likelihood = np.where(np.isin(np.arange(N_VOCAB), vocabulary.likely), 1, 0.5)
    before, after = vocabulary.opening or (None, None)
    output_deviation = SHARPNESS * likelihood / shape.width**0.5
    scale = shape.width**0.5 if shape.family is Family.SLIDING else 1  # by which libllama multiplies it
    tensors.matrix("token_embd", N_VOCAB, shape.width, deviation=embedding_size / scale, level_row=before)
    tensors.matrix(
        "output", N_VOCAB, shape.width, kind=Type.Q6_K, deviation=output_deviation, level_row=after
    )
    tensors.norm("output_norm", shape.width)
    for layer in range(shape.layers + with_head):
        block = f"blk.{layer}"
        for norm in _NORMS[shape.family]:
            tensors.norm(f"{block}.{norm}", shape.width)
        if layer % 4 == 3 or layer == shape.layers or shape.family is not Family.HYBRID:
            _add_attention(tensors, shape, block)
        else:
            _add_delta_net(tensors, shape, block)
        _add_feed_forward(tensors, shape, block, down=Type.Q6_K if layer % 2 else Type.Q4_K)
    if with_head:
        _add_head_input(tensors, shape, embedding_size)


def _add_attention(tensors: _Tensors, shape: Shape, block: str) -> None:
    n_queries = shape.heads * shape.head_size
    n_gates = n_queries if shape.family is Family.HYBRID else 0
    tensors.matrix(f"{block}.attn_q", n_queries + n_gates, shape.width)
    tensors.matrix(f"{block}.attn_k", shape.kv_heads * shape.head_size, shape.width)
    tensors.matrix(f"{block}.attn_v", shape.kv_heads * shape.head_size, shape.width, kind=Type.Q6_K)
    add_output = tensors.random_floats if n_queries % _BLOCK_SIZE else tensors.matrix
    add_output(f"{block}.attn_output", shape.width, n_queries)
    tensors.norm(f"{block}.attn_q_norm", shape.head_size)
    tensors.norm(f"{block}.attn_k_norm", shape.head_size)


def _add_delta_net(tensors: _Tensors, shape: Shape, block: str) -> None:
    n_values, n_mixed = STATE_SIZE * shape.value_heads, STATE_SIZE * (2 * shape.key_heads + shape.value_heads)
    tensors.matrix(f"{block}.attn_qkv", n_mixed, shape.width)
    tensors.matrix(f"{block}.attn_gate", n_values, shape.width)
    tensors.matrix(f"{block}.ssm_out", shape.width, n_values)
    tensors.matrix(f"{block}.ssm_alpha", shape.value_heads, shape.width)
    tensors.matrix(f"{block}.ssm_beta", shape.value_heads, shape.width)
    tensors.random_floats(f"{block}.ssm_conv1d", n_mixed, 4)
    tensors.norm(f"{block}.ssm_norm", STATE_SIZE)
    tensors.floats(f"{block}.ssm_dt.bias", np.zeros(shape.value_heads))
    tensors.floats(f"{block}.ssm_a", -np.geomspace(0.01, 1, shape.value_heads))


def _add_feed_forward(tensors: _Tensors, shape: Shape, block: str, down: Type) -> None:
    stacks: dict[str, list[int]] = {"_exps": [shape.experts], "_shexp": []} if shape.experts else {"": []}
    for suffix, stack in stacks.items():
        tensors.matrix(f"{block}.ffn_gate{suffix}", *stack, shape.ffn, shape.width)
        tensors.matrix(f"{block}.ffn_up{suffix}", *stack, shape.ffn, shape.width)
        tensors.matrix(f"{block}.ffn_down{suffix}", *stack, shape.width, shape.ffn, kind=down)
    if shape.experts:
        tensors.random_floats(f"{block}.ffn_gate_inp", shape.experts, shape.width)
        tensors.random_floats(f"{block}.ffn_gate_inp_shexp", shape.width)


def _add_head_input(tensors: _Tensors, shape: Shape, embedding_size: float) -> None:
    """The head's projection passes the token's embedding through, and ignores the target's hidden row."""
    block = f"blk.{shape.layers}.nextn"
    tensors.norm(f"{block}.enorm", shape.width)
    tensors.norm(f"{block}.hnorm", shape.width)
    weights = embedding_size * np.eye(shape.width, 2 * shape.width, dtype=np.float32)
    tensors.add(
        f"{block}.eh_proj.weight", weights.shape, Type.Q8_0, lambda: gguf.quantize(weights, Type.Q8_0)
    )
