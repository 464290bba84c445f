"""Writing a small Llama-like model from the hub as a GGUF file in Q8_0."""

import json
from collections.abc import Mapping
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from safetensors import safe_open

from paceline.core.paths import replacing
from paceline.core.settings import Source
from paceline.models.repositories import Repositories

Tensors = dict[str, np.ndarray]

_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
_Q8_0 = gguf.GGMLQuantizationType.Q8_0
_UNQUANTISED = ("ssm_conv1d", "ffn_gate_inp")


class HubModel:
    def __init__(self, repo: str, *, offline: bool = False, pretokenizer: str = "smollm") -> None:
        self._name, self._pretokenizer = repo.partition("/")[2], pretokenizer
        self._folder = Repositories(Source(offline=offline)).together(repo, _FILES)
        self.config = json.loads((self._folder / "config.json").read_bytes())
        self.n_layers: int = self.config["num_hidden_layers"]

    def __getitem__(self, name: str) -> np.ndarray:
        with safe_open(self._folder / "model.safetensors", "numpy") as file:
            return np.asarray(file.get_tensor(f"model.{name}.weight"), np.float32)

    def attention(self, layer: int) -> Tensors:
        """Returns a block's attention weights, and both of its norms."""
        return {
            "attn_norm": self[f"layers.{layer}.input_layernorm"],
            "attn_qkv": np.concatenate([self[f"layers.{layer}.self_attn.{part}_proj"] for part in "qkv"]),
            "attn_output": self[f"layers.{layer}.self_attn.o_proj"],
            "ffn_norm": self[f"layers.{layer}.post_attention_layernorm"],
        }

    def block(self, layer: int) -> Tensors:
        mlp = {f"ffn_{part}": self[f"layers.{layer}.mlp.{part}_proj"] for part in ("gate", "up", "down")}
        return self.attention(layer) | mlp

    def writer(self, architecture: str, n_blocks: int) -> gguf.GGUFWriter:
        """Returns a writer that already has the tokenizer, and the parameters that every layout has."""
        config, writer = self.config, gguf.GGUFWriter(None, architecture, use_temp_file=True)
        writer.add_name(self._name)
        writer.add_license("apache-2.0")
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_block_count(n_blocks)
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config["rope_theta"])
        self._add_tokenizer(writer)
        return writer

    def _add_tokenizer(self, writer: gguf.GGUFWriter) -> None:
        tokenizer = json.loads((self._folder / "tokenizer.json").read_bytes())
        special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
        ids = tokenizer["model"]["vocab"] | special
        texts = sorted(ids, key=ids.__getitem__)
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self._pretokenizer)
        writer.add_token_list(texts)
        writer.add_token_types(
            [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in texts]
        )
        gguf.SpecialVocab(self._folder, load_merges=True).add_to_gguf(writer, quiet=True)
        writer.add_add_bos_token(False)


def add_tensors(writer: gguf.GGUFWriter, tensors: Mapping[str, np.ndarray], block: int | None = None) -> None:
    prefix = "" if block is None else f"blk.{block}."
    for name, values in tensors.items():
        suffix = "" if name.endswith((".bias", "ssm_a")) else ".weight"
        add_tensor(writer, prefix + name + suffix, values, is_exact=name in _UNQUANTISED)


def add_tensor(writer: gguf.GGUFWriter, name: str, values: np.ndarray, *, is_exact: bool = False) -> None:
    values = np.ascontiguousarray(values, np.float32)
    if values.ndim == 1 or is_exact:
        writer.add_tensor(name, values)
    else:
        writer.add_tensor(name, gguf.quantize(values, _Q8_0), raw_dtype=_Q8_0)


def finish(writer: gguf.GGUFWriter, path: Path) -> None:
    """Writes the file. `path` appears only once it is complete."""
    with replacing(path) as unfinished:
        writer.write_header_to_file(unfinished)
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
