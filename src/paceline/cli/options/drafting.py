"""The flags for drafting."""

from paceline.cli.option import Option
from paceline.cli.values import FILE, Value, integer, number, text
from paceline.cli.weight_values import (
    ALL_EXPERTS_ON_CPU,
    CACHE_TYPE,
    DEVICES,
    EXPERTS_ON_CPU,
    LAYERS,
    TENSOR_OVERRIDES,
)
from paceline.core.drafter_names import SPEC_TYPES
from paceline.core.settings import DRAFTERS, MAX_DRAFT

_SPEC_TYPES = {
    "auto": DRAFTERS,
    "none": (),
    **{name: (source,) for source, name in SPEC_TYPES.items()},
    "mtp": ("head",),
    "draft-dflash2": ("dflash",),
    **{f"ngram-{kind}": ("copies",) for kind in ("map-k", "map-k4v", "mod")},
    "ngram-cache": ("copies", "phrases"),
}


def _drafters(text: str) -> tuple[str, ...]:
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name == "draft-lilicorr":
            raise ValueError("another type, such as draft-mtp, because Paceline has no LiLiCorr drafter")
        if name not in _SPEC_TYPES:
            raise ValueError(f"one or more of {', '.join(_SPEC_TYPES)}")
    return tuple(drafter for drafter in DRAFTERS if any(drafter in _SPEC_TYPES[name] for name in names))


def _both(earlier: tuple[str, ...], later: tuple[str, ...]) -> tuple[str, ...]:
    return later and tuple(drafter for drafter in DRAFTERS if drafter in earlier + later)


_LENGTH = integer(0, MAX_DRAFT)

# fmt: off
OPTIONS = {
    "Drafting": [
        Option("--spec-type $SPEC_TYPE", "drafting.sources", Value("TYPE,...", _drafters, _both),
               "What may draft: draft-mtp or mtp (a head), draft-simple (a draft model), draft-eagle3, "
               "draft-dflash or draft-dflash2 (any of the DFlash family), draft-dspark, any of "
               "llama-server's ngram types (copies; ngram-cache adds phrases), auto for all that the model "
               "allows, or none.", "auto"),
        Option("-md --spec-draft-model --model-draft $SPEC_DRAFT_MODEL", "drafting.path", FILE,
               "A head in a file of its own, an EAGLE-3, DFlash or DSpark drafter, or a smaller model with "
               "the same vocabulary.", "a built-in head, and drafters beside the model"),
        Option("-hfd -hfrd --spec-draft-hf --hf-repo-draft $SPEC_DRAFT_HF_REPO", "drafting.repo",
               text("REPO[:QUANT]"), "The same, from the Hugging Face hub."),
        Option("--spec-draft-n-max --draft --draft-n --draft-max $SPEC_DRAFT_N_MAX $DRAFT_MAX",
               "drafting.max_length", _LENGTH,
               "The longest draft, until --spec-draft-n-max-tail takes over.",
               "15, or less with over 8 slots; 3 when fixed"),
        Option("LAB_SPEC_DRAFT_N_MAX", "drafting.hard_max_length", _LENGTH,
               "A cap on every draft, whatever the flags say."),
        Option("--spec-draft-n-max-tail", "drafting.tail_max_length", _LENGTH,
               "The longest draft from --spec-draft-tail-depth on. It may exceed --spec-draft-n-max.",
               "as --spec-draft-n-max"),
        Option("--spec-draft-tail-depth", "drafting.tail_depth", integer(0),
               "The tokens of context at which --spec-draft-n-max-tail takes over."),
        Option("--spec-draft-n-min --draft-min --draft-n-min $SPEC_DRAFT_N_MIN $DRAFT_MIN",
               "drafting.min_length", _LENGTH, "Drop a draft shorter than this."),
        Option("--spec-draft-p-min --draft-p-min $SPEC_DRAFT_P_MIN", "drafting.min_confidence", number(0, 1),
               "End a draft before a token with less confidence than this."),
        Option("--spec-draft-fixed", "drafting.fixed", True,
               "Always draft the longest allowed, with no planner. "
               "Copies are used only if nothing else drafts."),
        Option("--spec-draft-window", "drafting.window", integer(0),
               "A drafter that reads the model's rows keeps this many of each slot's latest tokens; "
               "0 keeps all."),
        Option("--spec-draft-depth-max", "drafting.max_depth", integer(0),
               "Do not draft past this many tokens of context; 0 is no limit."),
        Option("--spec-draft-vocab", "drafting.vocabulary", integer(0, automatic=("auto",)),
               "A head scores only this many of the lowest token ids while the text keeps to them; "
               "0 scores all.",
               "three eighths"),
    ],
    "The drafter's memory and placement": [
        Option("-ctkd --spec-draft-type-k --cache-type-k-draft $SPEC_DRAFT_CACHE_TYPE_K", "drafting.key_type",
               CACHE_TYPE, "The type of its cached keys.", "as --cache-type-k"),
        Option("-ctvd --spec-draft-type-v --cache-type-v-draft $SPEC_DRAFT_CACHE_TYPE_V",
               "drafting.value_type", CACHE_TYPE, "The type of its cached values.", "as --cache-type-v"),
        Option("--spec-draft-n-ubatch $SPEC_DRAFT_N_UBATCH", "drafting.batch_size",
               integer(1, automatic=("0", "-1")),
               "The most tokens in one of its passes.",
               "128; 32 for EAGLE-3; --ubatch-size for a draft model"),
        Option("-ngld --spec-draft-ngl --gpu-layers-draft --n-gpu-layers-draft $N_GPU_LAYERS_DRAFT",
               "drafting.placement.gpu_layers", LAYERS,
               "Layers on the GPU, of a drafter in a file of its own.", "all"),
        Option("-devd --spec-draft-device --device-draft", "drafting.placement.devices", DEVICES,
               "The GPUs for those layers.", "as --device"),
        Option("-otd --spec-draft-override-tensor --override-tensor-draft",
               "drafting.placement.tensor_overrides", TENSOR_OVERRIDES, "As --override-tensor."),
        Option("-cmoed --spec-draft-cpu-moe --cpu-moe-draft $SPEC_DRAFT_CPU_MOE",
               "drafting.placement.tensor_overrides", ALL_EXPERTS_ON_CPU, "As --cpu-moe."),
        Option("-ncmoed --spec-draft-n-cpu-moe --spec-draft-ncmoe --n-cpu-moe-draft $SPEC_DRAFT_N_CPU_MOE",
               "drafting.placement.tensor_overrides", EXPERTS_ON_CPU, "As --n-cpu-moe."),
        Option("--spec-draft-backend-sampling $SPEC_DRAFT_BACKEND_SAMPLING "
               "/ --no-spec-draft-backend-sampling", "drafting.picks_on_gpu", True,
               "Find its likeliest tokens on the GPU, so that its logits stay there.", "on"),
    ],
}
# fmt: on
