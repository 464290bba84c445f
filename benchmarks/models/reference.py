"""The reference models: real weights from the hub, written in Q8_0."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from paceline.models.conversion import HubModel, Tensors, add_tensors, finish
from paceline.models.demo import REPO, assemble_demo, read_head

HEAD_SIZE, PADDED_SIZE, PADDING_BIAS = 64, 96, 1e4
STATE_SIZE, KEY_HEADS, VALUE_HEADS, CONVOLUTION = 128, 4, 8, 4
RECURRENT_AFTER, RECURRENT_GAIN = (5, 11, 17, 23), 0.02


def write_headless(repo: str, path: Path) -> None:
    is_moe = "granite" in repo
    source = HubModel(repo, pretokenizer="refact" if is_moe else "smollm")
    writer = source.writer("granitemoe" if is_moe else "llama", source.n_layers)
    if is_moe:
        writer.add_expert_count(source.config["num_local_experts"])
        writer.add_expert_used_count(source.config["num_experts_per_tok"])
        writer.add_attention_scale(source.config["attention_multiplier"])
        writer.add_embedding_scale(source.config["embedding_multiplier"])
        writer.add_residual_scale(source.config["residual_multiplier"])
        writer.add_logit_scale(source.config["logits_scaling"])
    add_tensors(writer, {"token_embd": source["embed_tokens"], "output_norm": source["norm"]})
    for layer in range(source.n_layers):
        block = source.attention(layer) | experts(source, layer) if is_moe else source.block(layer)
        q, k, v = split(block.pop("attn_qkv"))
        add_tensors(writer, block | {"attn_q": in_pairs(q), "attn_k": in_pairs(k), "attn_v": v}, layer)
    finish(writer, path)


def experts(source: HubModel, layer: int) -> Tensors:
    at = f"layers.{layer}.block_sparse_moe"
    gate, up = np.split(source[f"{at}.input_linear"], 2, axis=1)
    router, down = source[f"{at}.router.layer"], source[f"{at}.output_linear"]
    return {"ffn_gate_inp": router, "ffn_gate_exps": gate, "ffn_up_exps": up, "ffn_down_exps": down}


def split(qkv: np.ndarray) -> list[np.ndarray]:
    return np.split(qkv, [qkv.shape[1], sum(qkv.shape) // 2])


def in_pairs(rows: np.ndarray) -> np.ndarray:
    """The checkpoint rotates a head's two halves together, and these layouts rotate neighbours."""
    return rows.reshape(-1, 2, HEAD_SIZE // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def write_hybrid(path: Path) -> None:
    source, chance, blocks = HubModel(REPO), np.random.default_rng(0), []
    width = source.config["hidden_size"]
    for layer in range(source.n_layers):
        blocks.append(gated(source.block(layer)))
        if layer in RECURRENT_AFTER:
            blocks.append(recurrent(width, source.config["intermediate_size"], chance))
    blocks.append(gated(read_head()))

    writer = source.writer("qwen35", len(blocks))
    writer.add_nextn_predict_layers(1)
    writer.add_array("qwen35.attention.recurrent_layers", ["ssm_a" in block for block in blocks])
    writer.add_key_length(PADDED_SIZE)
    writer.add_value_length(PADDED_SIZE)
    writer.add_rope_dimension_count(HEAD_SIZE)
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_ssm_conv_kernel(CONVOLUTION)
    writer.add_ssm_state_size(STATE_SIZE)
    writer.add_ssm_group_count(KEY_HEADS)
    writer.add_ssm_time_step_rank(VALUE_HEADS)
    writer.add_ssm_inner_size(STATE_SIZE * VALUE_HEADS)
    # Here the head gets its row after the final norm, so that norm's weight goes into the output matrix.
    embeddings = source["embed_tokens"]
    ends = {"token_embd": embeddings, "output": embeddings * source["norm"], "output_norm": np.ones(width)}
    add_tensors(writer, ends)
    for index, block in enumerate(blocks):
        add_tensors(writer, block, index)
    finish(writer, path)


def gated(block: Tensors) -> Tensors:
    """Rewrites a Llama block for a layout that norms queries and keys and gates the output.

    It computes the same function. A huge bias in each head's padding makes the norm divide by a constant,
    which its weight undoes. The gate is always one half.
    """
    q, k, v = split(block.pop("attn_qkv"))
    is_real = np.arange(PADDED_SIZE) < HEAD_SIZE
    bias = np.where(is_real, 0, PADDING_BIAS)
    undoing = is_real * np.sqrt(np.mean(bias**2))
    block["post_attention_norm"] = block.pop("ffn_norm")
    return block | {
        "attn_q": padded(q, 2 * PADDED_SIZE),
        "attn_k": padded(k),
        "attn_v": padded(v),
        "attn_q.bias": np.tile(np.pad(bias, (0, PADDED_SIZE)), len(q) // HEAD_SIZE),
        "attn_k.bias": np.tile(bias, len(k) // HEAD_SIZE),
        "attn_q_norm": undoing * np.sqrt(PADDED_SIZE / HEAD_SIZE),
        "attn_k_norm": undoing,
        "attn_output": 2 * padded(block["attn_output"].T).T,
    }


def padded(rows: np.ndarray, size: int = PADDED_SIZE) -> np.ndarray:
    heads = rows.reshape(-1, HEAD_SIZE, rows.shape[1])
    return np.pad(heads, [(0, 0), (0, size - HEAD_SIZE), (0, 0)]).reshape(-1, rows.shape[1])


def recurrent(width: int, inner_width: int, chance: np.random.Generator) -> Tensors:
    """Returns a random delta net that is strong enough to move the logits and too weak to spoil the text."""
    n_values, n_mixed = STATE_SIZE * VALUE_HEADS, STATE_SIZE * (2 * KEY_HEADS + VALUE_HEADS)
    shapes = {
        "attn_qkv": (n_mixed, width),
        "attn_gate": (n_values, width),
        "ssm_conv1d": (n_mixed, CONVOLUTION),
        "ssm_alpha": (VALUE_HEADS, width),
        "ssm_beta": (VALUE_HEADS, width),
        "ssm_out": (width, n_values),
    }
    drawn = {name: chance.normal(size=shape) / np.sqrt(shape[1]) for name, shape in shapes.items()}
    nothing = np.zeros((inner_width, width))
    return drawn | {
        "ssm_out": RECURRENT_GAIN * np.sqrt(n_values) * drawn["ssm_out"],
        "attn_norm": np.ones(width),
        "post_attention_norm": np.ones(width),
        "ssm_norm": np.ones(STATE_SIZE),
        "ssm_dt.bias": np.zeros(VALUE_HEADS),
        "ssm_a": -np.geomspace(0.005, 0.5, VALUE_HEADS),
        "ffn_gate": nothing,
        "ffn_up": nothing,
        "ffn_down": nothing.T,
    }


WRITERS: dict[str, Callable[[Path], None]] = {
    "dense": partial(assemble_demo, offline=False),
    "hybrid": write_hybrid,
    "headless-360m": partial(write_headless, REPO),
    "large": partial(write_headless, "HuggingFaceTB/SmolLM2-1.7B-Instruct"),
    "small": partial(write_headless, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "moe": partial(write_headless, "ibm-granite/granite-3.1-1b-a400m-instruct"),
}
