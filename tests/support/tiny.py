"""Tiny random-weight models in the layouts that libllama drafts with.

The blocks are weak, so the next token follows mostly from the last one and partly from the context.
A head passes its token through in the same way, so some of its drafts are accepted and some are not.
"""

import os

import gguf
import numpy as np
from gguf.vocab import bytes_to_unicode

WIDTH, HEAD_SIZE, N_HEADS, N_KEY_HEADS, CONTEXT = 64, 32, 2, 1, 2048
SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
MERGES = [f"{letter} {letter}" for letter in "abcdefghijklm"]
TOKENS = [*map(bytes_to_unicode().get, range(256)), *(merge.replace(" ", "") for merge in MERGES), *SPECIALS]
N_VOCAB, BOS, EOS = len(TOKENS), TOKENS.index("<|endoftext|>"), TOKENS.index("<|im_end|>")
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}]{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
Q8_0 = gguf.GGMLQuantizationType.Q8_0
GAIN = 0.25  # of a block's output, beside an embedding of size 1


class Builder:
    """A tensor's values depend on its name alone, so a head is the same in any file."""

    def __init__(
        self, path, architecture, n_blocks, *, width=WIDTH, n_vocab=N_VOCAB, quant=None, tensors_per_part=0
    ):
        tokens = [*TOKENS, *(f"w{index}" for index in range(N_VOCAB, n_vocab))]
        self.out = out = gguf.GGUFWriter(path, architecture, split_max_tensors=tensors_per_part)
        self.width, self._n_vocab, self._quant = width, n_vocab, quant
        out.add_block_count(n_blocks)
        out.add_context_length(CONTEXT)
        out.add_embedding_length(width)
        out.add_feed_forward_length(2 * width)
        out.add_head_count(N_HEADS)
        out.add_head_count_kv(N_KEY_HEADS)
        out.add_key_length(HEAD_SIZE)
        out.add_value_length(HEAD_SIZE)
        out.add_layer_norm_rms_eps(1e-6)
        out.add_tokenizer_model("gpt2")
        out.add_tokenizer_pre("gpt-2")
        out.add_token_list(tokens)
        out.add_token_types(
            [gguf.TokenType.CONTROL if t in SPECIALS else gguf.TokenType.NORMAL for t in tokens]
        )
        out.add_token_merges(MERGES)
        out.add_bos_token_id(BOS)
        out.add_eos_token_id(EOS)
        out.add_add_bos_token(True)
        out.add_chat_template(TEMPLATE)

    def add(self, name, values):
        name += "" if name.endswith((".bias", "ssm_a", "ssm_d")) else ".weight"
        values = np.ascontiguousarray(values, np.float32)
        if self._quant and values.ndim >= 2 and values.shape[-1] % 32 == 0:
            self.out.add_tensor(name, gguf.quantize(values, self._quant), raw_dtype=self._quant)
        else:
            self.out.add_tensor(name, values)

    def random(self, name, n_out, n_in, gain=1.0):
        self.add(name, gain * noise(name, n_out, n_in))

    def norms(self, prefix, *names, size=None, gain=1.0):
        for name in names:
            self.add(prefix + name, np.full(size or self.width, gain))

    def ends(self):
        self.random("token_embd", self._n_vocab, self.width, np.sqrt(self.width))
        self.random("output", self._n_vocab, self.width, 3)
        self.norms("", "output_norm")

    def attention(self, at, *, query_factor=1, keys=True, fused=False):
        self.norms(at, "attn_norm")
        n_queries, n_keys = query_factor * N_HEADS * HEAD_SIZE, N_KEY_HEADS * HEAD_SIZE
        if fused:
            self.random(at + "attn_qkv", n_queries + 2 * n_keys, self.width, 1.5)
        else:
            self.random(at + "attn_q", n_queries, self.width)
            for name in ("attn_k", "attn_v") if keys else ():
                self.random(at + name, n_keys, self.width)
        self.random(at + "attn_output", self.width, N_HEADS * HEAD_SIZE, GAIN)

    def feed_forward(self, at, norm="ffn_norm"):
        self.norms(at, norm)
        self.random(at + "ffn_gate", 2 * self.width, self.width)
        self.random(at + "ffn_up", 2 * self.width, self.width)
        self.random(at + "ffn_down", self.width, 2 * self.width, GAIN / 2)

    def head_input(self, at, gain=1):
        self.norms(at, "nextn.enorm", "nextn.hnorm")
        self.add(
            at + "nextn.eh_proj",
            np.hstack([gain * np.eye(self.width), GAIN * noise(at, self.width, self.width)]),
        )

    def finish(self):
        """Returns the first file."""
        return write(self.out)


def write(out):
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return out.format_shard_names(out.path)[0]


def retrain(path, tensor):
    """Changes a tensor's first rows in place, and leaves the file's size and time as they were."""
    before = path.stat()
    found = next(one for one in gguf.GGUFReader(path).tensors if one.name == tensor)
    values = np.array(found.data).reshape(-1, found.data.shape[-1])
    with path.open("r+b") as file:
        file.seek(found.data_offset)
        file.write((-2 * values[: min(40, len(values) // 3)]).tobytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def noise(name, n_out, n_in):
    return np.random.default_rng(list(name.encode())).normal(size=(n_out, n_in)) / np.sqrt(n_in)


def dense(path, *, n_heads=1, trunk=True, window=None, head_gain=1, builder=Builder, **options):
    """With several heads, they are chained. Without a trunk, it is a head's own file."""
    model = builder(path, "mimo2", 2 + n_heads, **options)
    model.out.add_nextn_predict_layers(n_heads)
    model.out.add_expert_feed_forward_length(0)
    model.out.add_sliding_window(window or CONTEXT)
    model.out.add_sliding_window_pattern([True] + [False] * (1 + n_heads))
    model.ends()
    for index in range(0 if trunk else 2, 2 + n_heads):
        model.attention(at := f"blk.{index}.", fused=True)
        model.feed_forward(at)
        if index >= 2:
            model.head_input(at, head_gain)
    return model.finish()


def one_layer(path):
    """Its keys and values depend on nothing but their own token and position."""
    model = Builder(path, "llama", 1)
    model.ends()
    model.attention("blk.0.")
    model.feed_forward("blk.0.")
    return model.finish()


def experts(path, **options):
    """Each token is routed to two of four, and there is a head."""
    model = Builder(path, "mimo2", 3, **options)
    model.out.add_nextn_predict_layers(1)
    model.out.add_expert_count(4)
    model.out.add_expert_used_count(2)
    model.out.add_expert_feed_forward_length(WIDTH)
    model.out.add_sliding_window(CONTEXT)
    model.out.add_sliding_window_pattern([True, False, False])
    model.ends()
    for at in ("blk.0.", "blk.1."):
        model.attention(at, fused=True)
        model.norms(at, "ffn_norm")
        model.random(at + "ffn_gate_inp", 4, WIDTH)
        for name, gain in (("ffn_gate_exps", 1), ("ffn_up_exps", 1), ("ffn_down_exps", GAIN / 2)):
            model.add(at + name, gain * noise(at + name, 4 * WIDTH, WIDTH).reshape(4, WIDTH, WIDTH))
    model.attention("blk.2.", fused=True)
    model.feed_forward("blk.2.")
    model.head_input("blk.2.")
    return model.finish()


def hybrid(path, *, builder=Builder, **options):
    """Three delta-net layers to one of attention, as in Qwen3.5, and a head."""
    state, n_key_heads, n_value_heads = 32, 1, 2
    inner, mixed = state * n_value_heads, state * (2 * n_key_heads + n_value_heads)
    model = builder(path, "qwen35", 5, **options)
    model.out.add_nextn_predict_layers(1)
    model.out.add_rope_dimension_count(HEAD_SIZE)
    model.out.add_rope_dimension_sections([6, 5, 5, 0])
    model.out.add_ssm_conv_kernel(4)
    model.out.add_ssm_state_size(state)
    model.out.add_ssm_group_count(n_key_heads)
    model.out.add_ssm_time_step_rank(n_value_heads)
    model.out.add_ssm_inner_size(inner)
    model.ends()
    for index in range(5):
        model.feed_forward(at := f"blk.{index}.", "post_attention_norm")
        if index >= 3:
            model.attention(at, query_factor=2)
            model.norms(at, "attn_q_norm", "attn_k_norm", size=HEAD_SIZE)
            continue
        model.norms(at, "attn_norm")
        model.norms(at, "ssm_norm", size=state)
        for name, n_out in (("attn_qkv", mixed), ("attn_gate", inner), ("ssm_alpha", 2), ("ssm_beta", 2)):
            model.random(at + name, n_out, WIDTH)
        model.random(at + "ssm_conv1d", mixed, 4)
        model.random(at + "ssm_out", WIDTH, inner, GAIN / 2)
        model.add(at + "ssm_dt.bias", np.zeros(n_value_heads))
        model.add(at + "ssm_a", [-0.01, -0.2])
    model.head_input("blk.4.")
    return model.finish()


def mamba(path):
    """All of its state is recurrent."""
    inner, state, rank = 2 * WIDTH, 16, 32
    model = Builder(path, "mamba", 2)
    model.out.add_ssm_conv_kernel(4)
    model.out.add_ssm_inner_size(inner)
    model.out.add_ssm_state_size(state)
    model.out.add_ssm_time_step_rank(rank)
    model.ends()
    for at in ("blk.0.", "blk.1."):
        model.norms(at, "attn_norm")
        for name, *shape in (
            ("in", 2 * inner, WIDTH),
            ("conv1d", inner, 4),
            ("x", rank + 2 * state, inner),
            ("dt", inner, rank),
        ):
            model.random(f"{at}ssm_{name}", *shape)
        model.random(at + "ssm_out", WIDTH, inner, 2 * GAIN)
        for name in ("ssm_conv1d.bias", "ssm_dt.bias", "ssm_d"):
            model.add(at + name, np.zeros(inner))
        model.add(at + "ssm_a", np.full((inner, state), -0.2))
    return model.finish()


def rwkv(path):
    """Its state is of a kind that cannot be rolled back."""
    model, rank = Builder(path, "rwkv6", 1), 8
    model.out.add_layer_norm_eps(1e-6)
    model.out.add_wkv_head_size(WIDTH)
    model.out.add_time_mix_extra_dim(rank)
    model.out.add_time_decay_extra_dim(rank)
    model.ends()
    norms = ["token_embd_norm", "blk.0.attn_norm", "blk.0.attn_norm_2", "blk.0.time_mix_ln"]
    model.norms("", *norms)
    for name in ("output_norm", *norms):
        model.add(f"{name}.bias", np.zeros(WIDTH))
    square, row = (WIDTH, WIDTH), (1, 1, WIDTH)
    shapes = {f"time_mix_{name}": square for name in ("key", "value", "receptance", "gate", "output")}
    shapes |= {"time_mix_w1": (5 * rank, WIDTH), "time_mix_w2": (5, WIDTH, rank), "time_mix_lerp_x": row}
    shapes |= {"time_mix_lerp_fused": (5, *row), "time_mix_first": (1, WIDTH), "time_mix_decay": (WIDTH,)}
    shapes |= {"time_mix_decay_w1": (rank, WIDTH), "time_mix_decay_w2": (WIDTH, rank)}
    shapes |= {"channel_mix_lerp_k": row, "channel_mix_lerp_r": row, "channel_mix_receptance": square}
    shapes |= {"channel_mix_key": (2 * WIDTH, WIDTH), "channel_mix_value": (WIDTH, 2 * WIDTH)}
    for name, shape in shapes.items():
        model.add(f"blk.0.{name}", noise(name, np.prod(shape[:-1], dtype=int), shape[-1]).reshape(shape))
    return model.finish()


def adapter(path):
    """A LoRA for `dense`."""
    out = gguf.GGUFWriter(path, "mimo2")
    out.add_type("adapter")
    out.add_string("adapter.type", "lora")
    for name, shape in (("lora_a", (32, 2 * WIDTH)), ("lora_b", (WIDTH, 32))):
        out.add_tensor(f"blk.1.ffn_down.weight.{name}", noise(name, *shape).astype(np.float32))
    return write(out)


def gemma(path):
    """No head of its own: see `assistant`."""
    model = _gemma_blocks(Builder(path, "gemma4", 2), keys=True)
    model.out.add_embedding_length_per_layer_input(0)
    model.random("token_embd", N_VOCAB, WIDTH)  # the layout scales it up
    model.random("output", N_VOCAB, WIDTH, 3)
    return model.finish()


def assistant(path):
    """A head that reads `gemma`'s cache. It is wider than its target, and the rest is zeros."""
    model = _gemma_blocks(Builder(path, "gemma4-assistant", 2, width=96), keys=False)
    model.out.add_nextn_predict_layers(2)
    model.out.add_embedding_length_out(WIDTH)
    widen = np.eye(96, WIDTH)
    model.add("token_embd", 3 * noise("output", N_VOCAB, WIDTH) @ widen.T)
    model.add("nextn.pre_projection", np.hstack([widen, GAIN * noise("pre", 96, WIDTH)]))
    model.add("nextn.post_projection", widen.T)
    return model.finish()


def _gemma_blocks(model, *, keys):
    model.out.add_sliding_window(32)
    model.out.add_sliding_window_pattern([True, False])
    model.out.add_key_length_swa(HEAD_SIZE)
    model.out.add_value_length_swa(HEAD_SIZE)
    model.norms("", "output_norm")
    model.norms("", "rope_freqs", size=HEAD_SIZE // 2)
    for at in ("blk.0.", "blk.1."):
        model.attention(at, keys=keys)
        model.feed_forward(at)
        model.norms(at, "attn_q_norm", *(["attn_k_norm"] if keys else []), size=HEAD_SIZE, gain=0.5)
        model.norms(at, "post_attention_norm", "post_ffw_norm", gain=GAIN / 2)
        model.norms(at, "layer_output_scale", size=1)
    return model


def encoder(path, *, pooling=gguf.PoolingType.MEAN, classifies=False, has_pooler=True, **options):
    """A BERT. One that `classifies` is a reranker."""
    model = Builder(path, "bert", 2, **options)
    model.out.add_causal_attention(False)
    model.out.add_layer_norm_eps(1e-6)
    model.out.add_token_type_count(2)
    model.out.add_add_eos_token(True)
    if classifies:
        model.random("cls.output", 1, WIDTH)
        if has_pooler:
            model.random("cls", WIDTH, WIDTH)
    else:
        model.out.add_pooling_type(pooling)
    model.random("token_embd", N_VOCAB, WIDTH, np.sqrt(WIDTH))
    model.out.add_tensor("position_embd.weight", 4 * noise("position", CONTEXT, WIDTH).astype(np.float32))
    norms, shapes = ["token_embd_norm"], dict.fromkeys(("attn_k", "attn_v"), (HEAD_SIZE, WIDTH))
    shapes |= {"ffn_up": (2 * WIDTH, WIDTH), "ffn_down": (WIDTH, 2 * WIDTH)}
    for at in ("blk.0.", "blk.1."):
        for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down"):
            model.random(at + name, *shapes.get(name, (WIDTH, WIDTH)))
        norms += at + "attn_output_norm", at + "layer_output_norm"
    for name in norms:
        model.norms("", name)
        model.add(f"{name}.bias", np.zeros(WIDTH))
    return model.finish()
