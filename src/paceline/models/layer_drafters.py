"""Finding and checking the drafters that read a target's layers: EAGLE-3, DFlash, DFlash2 and DSpark."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from paceline.core.drafter_names import SPEC_TYPES, TITLES
from paceline.core.errors import ModelError
from paceline.models.files import ModelFile, open_model
from paceline.models.names import name_similarity, source_in

log = logging.getLogger(__name__)

# libllama aborts if it is asked for the layers of any other architecture.
GIVE_LAYERS = frozenset({
    "bailingmoe3", "clover_moe", "deepseek4", "deepseek41", "flint", "gemma4", "gpt-oss", "granite",
    "granite_swa", "granitehybrid", "granitemoe", "graniteswitch", "hunyuan-dense", "hunyuan_vl",
    "k2-horizon", "lfm2", "lfm2moe", "lfm3", "llama", "maion-coder", "mimo2", "minicpm", "minimax-01",
    "minimax-m2", "minimax-m3", "mistral-large4", "muse-glimmer", "muse-spark", "nanbeige", "nemotron_h",
    "nemotron_h_moe", "qwen3", "qwen35", "qwen35moe", "qwen3moe", "qwen3next", "qwen3vl", "qwen4exp",
    "ricursive", "sensenova_u1", "zaya1",
})  # fmt: skip
# These also give the last layer's output, as the input of one more.
_GIVE_LAST_OUTPUT = frozenset(
    {"deepseek4", "mimo2", "minimax-m3", "mistral-large4", "nemotron_h", "nemotron_h_moe"}
)
# These give the hidden row of an MTP head, which EAGLE-3 reads in place of that.
_GIVE_HIDDEN_ROW = frozenset({
    "bailingmoe3", "deepseek4", "gemma4", "gpt-oss", "mimo2", "nemotron_h", "nemotron_h_moe", "qwen35",
    "qwen35moe", "qwen3next", "qwen4exp",
})  # fmt: skip
_SOURCES = {"eagle3": {"eagle3"}, "dflash": {"dflash"}, "dflash2": {"dflash"}, "dspark": {"dflash", "dspark"}}
_USUAL_BLOCK_SIZE = 16


class BlockLayout(NamedTuple):
    """What a file of the DFlash family says about its block."""

    kind: str
    layers: tuple[int, ...]
    size: int  # the most tokens in a block
    first_row: int  # the row of the block that guesses the next token
    mask_token: int
    is_causal: bool
    n_offered: int  # DFlash2's tokens for each position

    @classmethod
    def of(cls, file: ModelFile) -> "BlockLayout":
        kind = kind_of(file)
        return cls(
            kind,
            layers_of(file),
            size=file.parameter("block_size") or _USUAL_BLOCK_SIZE,
            first_row=int(kind != "dspark" or file.parameter("sample_from_anchor") is False),
            mask_token=file.values.get("tokenizer.ggml.mask_token_id", -1),
            is_causal=bool(file.parameter("attention.causal")),
            n_offered=file.parameter("selector_top_k") or 0,
        )


def kind_of(file: ModelFile) -> str:
    """The file must be one that `reads_layers`."""
    if "markov_w1.weight" in file.tensors:
        return "dspark"
    if "selector_hidden.weight" in file.tensors:
        return "dflash2"
    if any(".lilicorr" in key for key in file.values):
        raise ModelError(f"{file.path} is a LiLiCorr drafter, which Paceline does not run")
    return file.architecture


def layers_of(file: ModelFile) -> tuple[int, ...]:
    layers = file.parameter("target_layers")
    return layers if isinstance(layers, tuple) else ()


def checked_layer_drafter(file: ModelFile, target: ModelFile, sources: Collection[str]) -> ModelFile:
    kind = kind_of(file)
    title = TITLES[kind]
    if _SOURCES[kind].isdisjoint(sources):
        wanted = SPEC_TYPES[max(_SOURCES[kind])]
        raise ModelError(f"{file.path} is {title}, so --spec-type must be auto or include {wanted}")
    if misfit := _misfit(file, target):
        raise ModelError(f"{file.path} is {title} that does not fit {target.path.name}: {misfit}")
    return file


def find_layer_drafter(
    target: ModelFile, sources: Collection[str], downloaded: Path | None
) -> ModelFile | None:
    """Of `downloaded` and the files beside the model that are named as drafters, returns the best fit."""
    wanted = {kind for kind, allowing in _SOURCES.items() if not allowing.isdisjoint(sources)}
    paths = {*target.path.parent.glob("*.gguf"), *filter(None, [downloaded])} - {target.path}
    named = sorted(path for path in paths if source_in(path.name) in wanted)
    for path in sorted(named, key=lambda path: -name_similarity(path.name, target.path.name)):
        try:
            file = open_model(path)
            if file.reads_layers:
                return checked_layer_drafter(file, target, sources)
        except ModelError as error:
            log.warning("Not using a drafter: %s", error)
    return None


def _misfit(file: ModelFile, target: ModelFile) -> str | None:
    if target.architecture not in GIVE_LAYERS:
        return f"libllama does not give the layers of a {target.architecture} model"
    if not (layers := layers_of(file)) or "fc.weight" not in file.tensors:
        return "it names no layers to read"
    is_eagle, width = file.architecture == "eagle3", target.parameter("embedding_length")
    last = target.n_layers - (
        target.architecture not in (_GIVE_HIDDEN_ROW if is_eagle else _GIVE_LAST_OUTPUT)
    )
    if min(layers) < 0 or max(layers) > last:
        return f"it reads layers {', '.join(map(str, layers))}, and the model gives 0 to {last}"
    must_match = {
        "vocabulary size": (file.values.get("tokenizer.ggml.tokens"), target.n_vocab),
        "layer width": (file.tensors["fc.weight"].shape[0] // len(layers), width),
    }
    if not (is_eagle and {"token_embd.weight", "output.weight"} <= file.tensors.keys()):
        must_match["own width"] = file.parameter("embedding_length"), width
    for what, (its, wanted) in must_match.items():
        if its != wanted:
            return f"its {what} is {its}, not {wanted}"
    return None if is_eagle else _block_fault(file, target)


def _block_fault(file: ModelFile, target: ModelFile) -> str | None:
    layout = BlockLayout.of(file)
    if not 0 <= layout.mask_token < target.n_vocab:
        return "it has no mask token"
    if layout.size <= layout.first_row or (layout.kind != "dflash" and not file.parameter("block_size")):
        return "it has no usable block size"
    return None
