"""The demo model: SmolLM2-360M-Instruct from the hub, joined to the head that ships with Paceline.

libllama's `llama` layout has no head, so the same weights are written in `mimo2`, whose block
computes the same function.
"""

from pathlib import Path

import gguf
from rich.console import Console
from rich.progress import track

from paceline.models.conversion import HubModel, Tensors, add_tensors, finish

REPO = "HuggingFaceTB/SmolLM2-360M-Instruct"
HEAD = Path(__file__).parent / "demo_head" / "smollm2-360m-head.gguf"


def assemble_demo(path: Path, *, offline: bool, head: Path = HEAD) -> None:
    source = HubModel(REPO, offline=offline)
    writer = source.writer("mimo2", source.n_layers + 1)
    writer.add_nextn_predict_layers(1)
    writer.add_expert_feed_forward_length(0)
    # The layout must have a sliding-window layer. A window as long as the context changes nothing.
    writer.add_sliding_window(source.config["max_position_embeddings"])
    writer.add_sliding_window_pattern([True] + [False] * source.n_layers)
    writer.add_rope_freq_base_swa(source.config["rope_theta"])
    embeddings = source["embed_tokens"]
    add_tensors(writer, {"token_embd": embeddings, "output": embeddings, "output_norm": source["norm"]})
    for layer in track(range(source.n_layers), "Assembling the demo", console=Console(stderr=True)):
        add_tensors(writer, source.block(layer), layer)
    add_tensors(writer, read_head(head), source.n_layers)
    finish(writer, path)


def read_head(path: Path = HEAD) -> Tensors:
    return {one.name: gguf.dequantize(one.data, one.tensor_type) for one in gguf.GGUFReader(path).tensors}
