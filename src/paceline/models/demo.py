"""The demo model: SmolLM2-360M-Instruct from the hub, joined to the head that ships with Paceline.

libllama's `llama` layout has no head, so the same weights are written in `mimo2`, whose block
computes the same function.
"""

import json
from collections.abc import Callable, Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from rich.console import Console
from rich.progress import track
from safetensors import safe_open

from paceline.core.paths import replacing
from paceline.models.hub import download

REPO = "HuggingFaceTB/SmolLM2-360M-Instruct"
_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
_Q8_0 = gguf.GGMLQuantizationType.Q8_0

# Each tensor of a block, and the checkpoint's tensors that are stacked to make it.
_BLOCK = {
    "attn_norm": ["input_layernorm"],
    "attn_qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attn_output": ["self_attn.o_proj"],
    "ffn_norm": ["post_attention_layernorm"],
    "ffn_gate": ["mlp.gate_proj"],
    "ffn_up": ["mlp.up_proj"],
    "ffn_down": ["mlp.down_proj"],
}


def assemble_demo(path: Path, *, offline: bool) -> None:
    """Write the demo to `path`, which appears only once it is whole."""
    folder = download(REPO, _FILES, offline=offline)[0].parent
    config = json.loads((folder / "config.json").read_bytes())
    n_layers = config["num_hidden_layers"]
    writer = gguf.GGUFWriter(None, "mimo2", use_temp_file=True)
    _add_parameters(writer, config)
    _add_tokenizer(writer, folder)
    with safe_open(folder / "model.safetensors", "numpy") as checkpoint:
        for name, values in _trunk(checkpoint.get_tensor, n_layers):
            _add_tensor(writer, name, values)
    for tensor in gguf.GGUFReader(str(files(__package__) / "demo_head" / "smollm2-360m-head.gguf")).tensors:
        _add_tensor(writer, f"blk.{n_layers}.{tensor.name}", gguf.dequantize(tensor.data, tensor.tensor_type))
    with replacing(path) as unfinished:
        writer.write_header_to_file(unfinished)
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def _trunk(read: Callable[[str], np.ndarray], n_layers: int) -> Iterator[tuple[str, np.ndarray]]:
    for name, source in (("token_embd", "embed_tokens"), ("output", "embed_tokens"), ("output_norm", "norm")):
        yield name, read(f"model.{source}.weight")
    for layer in track(range(n_layers), "Assembling the demo", console=Console(stderr=True)):
        for name, sources in _BLOCK.items():
            yield (
                f"blk.{layer}.{name}",
                np.concatenate([read(f"model.layers.{layer}.{s}.weight") for s in sources]),
            )


def _add_tensor(writer: gguf.GGUFWriter, name: str, values: np.ndarray) -> None:
    values = values.astype(np.float32)
    if values.ndim == 1:
        writer.add_tensor(f"{name}.weight", values)
    else:
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, _Q8_0), raw_dtype=_Q8_0)


def _add_parameters(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    n_layers, context = config["num_hidden_layers"], config["max_position_embeddings"]
    writer.add_name(REPO.partition("/")[2])
    writer.add_license("apache-2.0")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(n_layers + 1)
    writer.add_nextn_predict_layers(1)
    writer.add_context_length(context)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_expert_feed_forward_length(0)
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    # The layout must have a sliding-window layer. A window as long as the context changes nothing.
    writer.add_sliding_window(context)
    writer.add_sliding_window_pattern([True] + [False] * n_layers)
    writer.add_rope_freq_base_swa(config["rope_theta"])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | special
    texts = sorted(ids, key=ids.__getitem__)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(texts)
    writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in texts])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
    writer.add_add_bos_token(False)
