"""A twin of Qwen3.8-Flash-Next, with its head in a file of its own.

It is Qwen3.5's mixture of experts with four residual streams, sparse attention and embeddings of n-grams.
"""

from collections.abc import Callable
from pathlib import Path

from gguf import GGUFValueType

from benchmarks.models.random_weights import RandomFile, Type
from benchmarks.models.twins import Family, Shape, add_block, add_ends, add_head_input, describe_layout
from benchmarks.models.vocabularies import Vocabulary, made_up

# The real one has 48 layers, and a table of 320 million n-grams. So cut, it takes 14 GB.
CUT = Shape(8, 2560, 640, 24, 2, 16, 48, experts=512, family=Family.FLASH_NEXT, experts_used=10)

_N_STREAMS, _MIXER_RANK = 4, 320
_INDEXER_HEADS, _INDEXER_SIZE, _POOL = 4, 128, 4
_NGRAM_LAYER, _NGRAM_HEADS, _NGRAM_TAPS, _NGRAMS_OF_A_HEAD = 1, 16, 4, 1009


def write_flash_next(
    shape: Shape, path: Path, vocabulary_of: Callable[[], Vocabulary] = made_up, n_attended: int = 2048
) -> None:
    """Also writes the head, beside it. Each token attends to `n_attended` others at most."""
    vocabulary = vocabulary_of()
    trunk = _file(path, shape, vocabulary, n_attended, n_heads=0)
    _add_mixer(trunk, "output_hc", shape.width)
    _add_ngrams(trunk, shape.width, vocabulary.eos)
    for layer in range(shape.layers):
        _add_layer(trunk, shape, layer)
    trunk.write()
    head = _file(path.with_name(f"mtp-{path.name}"), shape, vocabulary, n_attended, n_heads=1)
    _add_layer(head, shape, shape.layers)
    add_head_input(head, shape, _N_STREAMS * shape.width)
    _add_mixer(head, f"blk.{shape.layers}.nextn.hc_head", shape.width)
    head.write()


def _file(path: Path, shape: Shape, vocabulary: Vocabulary, n_attended: int, n_heads: int) -> RandomFile:
    file = RandomFile(path, shape.family.value, vocabulary)
    describe_layout(file.out, shape, n_heads)
    for key, value in {
        "hyper_connection.count": _N_STREAMS,
        "hyper_connection.low_rank": _MIXER_RANK,
        "attention.indexer.head_count": _INDEXER_HEADS,
        "attention.indexer.key_length": _INDEXER_SIZE,
        "attention.indexer.top_k": n_attended,
    }.items():
        file.out.add_uint32(f"{shape.family}.{key}", value)
    pools = [_POOL * shape.attends_in(layer) for layer in range(shape.layers + n_heads)]
    file.out.add_array(f"{shape.family}.attention.compress_ratios", pools)
    add_ends(file, shape, vocabulary)
    return file


def _add_layer(file: RandomFile, shape: Shape, layer: int) -> None:
    block = f"blk.{layer}"
    for name in ("attn", "ffn"):
        _add_mixer(file, f"{block}.hc_{name}", shape.width)
        file.matrix(f"{block}.hc_{name}_inject", _N_STREAMS, _N_STREAMS * shape.width)
    add_block(file, shape, layer)
    if shape.attends_in(layer):
        for name, n_heads in (("q", _INDEXER_HEADS), ("k", 1)):
            file.matrix(f"{block}.indexer.{name}_proj", n_heads * _INDEXER_SIZE, shape.width)
            file.norm(f"{block}.indexer.{name}_norm", _INDEXER_SIZE)


def _add_mixer(file: RandomFile, name: str, width: int) -> None:
    """It gates the streams by about a half, and takes their mean."""
    file.norm(f"{name}_norm", _N_STREAMS * width, gain=2)
    file.matrix(f"{name}_down", _MIXER_RANK, _N_STREAMS * width)
    file.matrix(f"{name}_up", _N_STREAMS * width, _MIXER_RANK)


def _add_ngrams(file: RandomFile, width: int, eos: int) -> None:
    out, key, block = file.out, f"{Family.FLASH_NEXT}.ple", f"blk.{_NGRAM_LAYER}.ple"
    out.add_array(f"{key}.layers", [_NGRAM_LAYER])
    numbers = {"ngram_size": 3, "heads_per_ngram": _NGRAM_HEADS // 2, "conv_kernel": _NGRAM_TAPS}
    for name, value in (numbers | {"eos_token_id": eos}).items():
        out.add_uint32(f"{key}.{name}", value)
    for name, values in {
        "layer_multipliers": [2**33 + 17, 2**35 + 53, 2**37 + 9],
        "head_offsets": [head * _NGRAMS_OF_A_HEAD for head in range(_NGRAM_HEADS)],
        "head_vocab_sizes": [_NGRAMS_OF_A_HEAD] * _NGRAM_HEADS,
    }.items():
        out.add_key_value(f"{key}.{name}", values, GGUFValueType.ARRAY, GGUFValueType.UINT64)
    out.add_embedding_length_per_layer_input(width // _NGRAM_HEADS)
    file.random_floats("per_layer_token_embd", _NGRAM_HEADS * _NGRAMS_OF_A_HEAD, width // _NGRAM_HEADS)
    file.matrix(f"{block}_key", _N_STREAMS * width, width)
    file.matrix(f"{block}_value", width, width, kind=Type.Q6_K)
    for name in ("key", "query", "conv"):
        file.norm(f"{block}_norm_{name}", _N_STREAMS * width)
    file.random_floats(f"{block}_conv1d", _N_STREAMS * width, _NGRAM_TAPS)
