"""Tiny targets that count, and EAGLE-3, DFlash, DSpark and DFlash2 drafters that read their layers.

A token's embedding is a point on a few circles, so adding to its id is a linear map: `adding(n)`. The
target's next token is usually one more than the last, and is sometimes upset. Its first block adds `JUMP`, so
each layer has to be read in its own way. The drafters go by the layers, and hardly by the tokens.
"""

import numpy as np

from support import tiny
from support.tiny import HEAD_SIZE, N_VOCAB, WIDTH, noise

JUMP, BLOCK_SIZE = 50, 5
MASK = tiny.TOKENS.index("<|im_start|>")
_TURNS = 2 * np.pi / N_VOCAB * np.array([3, 7, 18, 23, 35, 41, 54, 61, 73, 86, 95, 101, 113, 122, 131])
_CONSTANT, _LEVEL = HEAD_SIZE - 1, 4.0  # the place and the size of a value that every embedding has
_ROPE_BASE, _UPSET = 30.0, 8


def adding(count):
    matrix = np.eye(WIDTH)
    for index, angle in enumerate(count * _TURNS):
        pair = slice(2 * index, 2 * index + 2)
        matrix[pair, pair] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    return matrix


def embeddings(shift=0):
    """Row t is the embedding of token t + shift. Its mean square is 1."""
    first = np.zeros(WIDTH)
    first[: 2 * len(_TURNS) : 2], first[_CONSTANT] = np.sqrt((WIDTH - _LEVEL**2) / len(_TURNS)), _LEVEL
    return np.array([adding(token + shift) @ first for token in range(N_VOCAB)])


def _constant(values):
    """A matrix that gives about these values for any embedding."""
    return np.outer(values, np.eye(WIDTH)[_CONSTANT]) / _LEVEL


def _add_linear_block(model, at, norm, matrix):
    """The block turns its input, whose mean square must be about 1, into `matrix` times that."""
    model.norms(at, norm)
    model.add(at + "ffn_gate", _constant(np.full(2 * WIDTH, 10.0)))
    model.add(at + "ffn_up", np.eye(2 * WIDTH, WIDTH))
    model.add(at + "ffn_down", (matrix - np.eye(WIDTH)) @ np.eye(WIDTH, 2 * WIDTH) / 10)


class _Counting(tiny.Builder):
    head = ""

    def ends(self):
        self.add("token_embd", embeddings())
        self.add("output", (embeddings(JUMP - 1) + _UPSET * noise("upset", N_VOCAB, WIDTH)) / 8)
        self.norms("", "output_norm")

    def feed_forward(self, at, norm="ffn_norm"):
        if at in ("blk.0.", self.head):
            _add_linear_block(self, at, norm, adding(JUMP))
        else:
            super().feed_forward(at, norm)


def dense(path, **options):
    builder = type("Dense", (_Counting,), {"head": "blk.2."})
    return tiny.dense(path, builder=builder, **options)


def hybrid(path, **options):
    builder = type("Hybrid", (_Counting,), {"head": "blk.4."})
    return tiny.hybrid(path, builder=builder, **options)


def _reader(path, architecture, layers, unjumps, **options):
    """`fc` takes so many jumps off each layer, after which they agree."""
    model = tiny.Builder(path, architecture, 1, **options)
    model.out.add_array(f"{architecture}.target_layers", list(layers))
    model.add("fc", np.hstack([adding(-JUMP * unjump) for unjump in unjumps]) / len(unjumps))
    model.norms("", "output_norm")
    return model


def eagle3(path, layers=(0, 1, 2), *, n_kept=None, **options):
    """Each step adds 1 to its row. With `n_kept`, it has an output matrix for that many tokens."""
    model = _reader(path, "eagle3", layers, (-1, 0, 0), **options)
    model.out.add_uint32("eagle3.target_hidden_size", WIDTH)
    model.norms("blk.0.", "attn_norm", "attn_norm_2")
    for name, n_out in (("q", WIDTH), ("k", HEAD_SIZE), ("v", HEAD_SIZE)):
        model.random(f"blk.0.attn_{name}", n_out, 2 * WIDTH)
    model.random("blk.0.attn_output", WIDTH, WIDTH, tiny.GAIN)
    _add_linear_block(model, "blk.0.", "ffn_norm", adding(1))
    if n_kept:
        kept = np.arange(n_kept)[::-1].astype(np.int64)
        model.out.add_tensor("d2t", np.ascontiguousarray(kept))
        model.add("output", embeddings(JUMP - 1)[kept] / 8)
    return model.finish()


def _block_drafter(path, layers, first_row, **options):
    """Each row attends to the position that is a block's size before it, and counts on from there."""
    model = _reader(path, "dflash", layers, (0, 1), **options)
    model.out.add_uint32("dflash.block_size", BLOCK_SIZE)
    model.out.add_mask_token_id(MASK)
    model.out.add_rope_freq_base(_ROPE_BASE)
    model.norms("", "enc.output_norm")
    model.norms(at := "blk.0.", "attn_norm")
    model.norms(at, "attn_q_norm", "attn_k_norm", size=HEAD_SIZE, gain=3)
    angles = -BLOCK_SIZE * _ROPE_BASE ** -np.linspace(0, 1, HEAD_SIZE // 2, endpoint=False)
    model.add(at + "attn_q", _constant(np.tile([*np.cos(angles), *np.sin(angles)], 2)))
    model.add(at + "attn_k", _constant(np.repeat([1.0, 0.0], HEAD_SIZE // 2)))
    model.add(at + "attn_v", np.eye(HEAD_SIZE, WIDTH))
    model.add(
        at + "attn_output", 4 * adding(JUMP + BLOCK_SIZE - first_row) @ np.diag(np.arange(WIDTH) < HEAD_SIZE)
    )
    model.feed_forward(at)
    return model


def dflash(path, layers=(0, 1), **options):
    return _block_drafter(path, layers, first_row=1, **options).finish()


def dspark(path, layers=(0, 1), *, from_anchor=True, **options):
    """Its Markov head favours the token after its last guess."""
    model = _block_drafter(path, layers, first_row=int(not from_anchor), **options)
    model.out.add_bool("dflash.sample_from_anchor", from_anchor)
    model.add("markov_w1", embeddings(1))
    model.add("markov_w2", embeddings() / 16)
    model.random("conf_proj", 1, 2 * WIDTH)
    return model.finish()


def dflash2(path, layers=(0, 1), **options):
    """Its selector does likewise, among each position's best four."""
    model = _block_drafter(path, layers, first_row=1, **options)
    sizes = {"conv_kernel_size": 2, "conv_group_size": 16, "selector_rank": WIDTH, "selector_top_k": 4}
    for name, size in sizes.items():
        model.out.add_uint32(f"dflash.{name}", size)
    for name in ("blk.0.attn_conv", "blk.0.ffn_conv"):
        taps = np.broadcast_to(np.array([1, 0.1], np.float32)[:, None], (2, 2, WIDTH))
        model.out.add_tensor(f"{name}_base", np.ascontiguousarray(taps))
        model.random(f"{name}_proj", 2 * 2 * WIDTH // 16, WIDTH, 0.03)
    model.add("selector_predecessor", embeddings(1))
    model.add("selector_successor", embeddings())
    model.add("selector_hidden", _constant(np.full(WIDTH, 1 / 8)))
    return model.finish()


DRAFTERS = {"eagle3": eagle3, "dflash": dflash, "dspark": dspark, "dflash2": dflash2}
