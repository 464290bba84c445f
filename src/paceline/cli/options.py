"""The one table of the server's flags. The parser, the help and docs/flags.md all come from it."""

from dataclasses import dataclass

from paceline.cli.values import BIAS, DEVICES, FILE, SHARES, SPEC_TYPES, Value, choice, integer, number, text
from paceline.core.settings import CACHE_TYPES, FLASH_ATTENTION, LOAD_MODES, MAX_DRAFT, SPLIT_MODES

MAX_SLOTS = 256  # libllama's limit


@dataclass(frozen=True)
class Option:
    spellings: str  # separated by spaces
    field: str  # of Settings, or of Sampling
    value: Value | bool | int  # how to read the word after it; or, if it takes none, what it sets
    help: str
    default: str | None = None  # in words, where the field's default does not say it

    @property
    def flags(self) -> list[str]:
        return self.spellings.split()


_CACHE_TYPE = choice(CACHE_TYPES, "TYPE")
_LAYERS = integer(0, automatic=("auto", "all", "-1"))
_THREADS = integer(1, 512, automatic=("0", "-1"))

# fmt: off
OPTIONS = {
    "Model": [
        Option("-m --model", "model", FILE, "A GGUF file, or any part of a split one.", "the demo"),
        Option("-hf -hfr --hf-repo", "hf_repo", text("REPO[:QUANT]"),
               "A model on the Hugging Face hub. Without QUANT: Q4_K_M, else Q8_0, else its first file."),
        Option("-hff --hf-file", "hf_file", text("NAME"), "The file in that repository, in place of QUANT."),
        Option("--offline", "offline", True, "Use only what has been downloaded."),
        Option("-a --alias", "alias", text("NAME"), "The model's name in replies.", "the file or repository"),
        Option("-lm --load-mode", "load_mode", choice(LOAD_MODES, "MODE"),
               f"One of {', '.join(LOAD_MODES)}. Automatic maps the file unless the flat kernels repack it."),
    ],
    "Listener": [
        Option("--host", "host", text("HOST"), "The address to listen on."),
        Option("--port", "port", integer(0, 65535), "The port; 0 takes a free one."),
        Option("--metrics", "metrics", True, "Serve /metrics."),
        Option("--slots", "slots_route", True, "Serve /slots.", "on"),
        Option("--no-slots", "slots_route", False, "Do not serve /slots."),
        Option("-lv --log-verbosity --verbosity", "verbosity", integer(0),
               "1 errors, 2 warnings, 3 requests, 4 libllama's messages, 5 its debug messages."),
        Option("-v --verbose --log-verbose", "verbosity", 5, "Log everything."),
    ],
    "Compute": [
        Option("-t --threads", "threads", _THREADS, "Threads for a pass of one token.", "physical cores"),
        Option("-tb --threads-batch", "batch_threads", _THREADS,
               "Threads for wider passes: prompts, drafts and several slots.", "as --threads"),
        Option("--kernels", "kernels", text("NAME"),
               "ggml turns the flat kernels off; avx2, avxvnni, avx512, avx512vnni or neon names an "
               "instruction set. Automatic takes the best for the CPU, and ggml's beside a GPU."),
        Option("-b --batch-size", "batch_size", integer(1), "A second cap on --ubatch-size."),
        Option("-ub --ubatch-size", "micro_batch_size", integer(1), "The most tokens in one pass."),
        Option("-cb --cont-batching", "continuous_batching", True,
               "Start requests while others generate.", "on"),
        Option("-nocb --no-cont-batching", "continuous_batching", False,
               "Start requests only while none generates."),
        Option("-fa --flash-attn", "flash_attention",
               choice(FLASH_ATTENTION, **{"1": "on", "true": "on", "0": "off", "false": "off"}),
               "Flash attention."),
    ],
    "Context": [
        Option("-c --ctx-size", "context_size", integer(1, automatic=("0",)),
               "Tokens of context. With --parallel and separate caches, it is divided among the slots. "
               "A cache is rounded up to a multiple of 256, and stops at what the model was trained on.",
               "the model's, if memory allows"),
        Option("-np --parallel", "slots", integer(1, MAX_SLOTS, automatic=("-1",)),
               "Requests that run at once.",
               "up to 4"),
        Option("-kvu --kv-unified", "unified_cache", True, "Let all slots share one cache.",
               "on a GPU, with automatic slots"),
        Option("-no-kvu --no-kv-unified", "unified_cache", False, "Give each slot a cache of its own."),
        Option("-ctk --cache-type-k", "key_type", _CACHE_TYPE,
               f"The type of cached keys: {', '.join(CACHE_TYPES)}."),
        Option("-ctv --cache-type-v", "value_type", _CACHE_TYPE, "The type of cached values."),
    ],
    "GPU placement": [
        Option("-ngl --gpu-layers --n-gpu-layers", "gpu_layers", _LAYERS, "Layers on the GPU.", "all"),
        Option("-dev --device", "devices", DEVICES, "The GPUs to use.", "all"),
        Option("-sm --split-mode", "split_mode", choice(SPLIT_MODES), "How to divide the model among GPUs."),
        Option("-ts --tensor-split", "tensor_split", SHARES, "Each GPU's share.", "by free memory"),
        Option("-mg --main-gpu", "main_gpu", integer(0), "The GPU to use when the model is not split."),
        Option("-kvo --kv-offload", "cache_on_gpu", True, "Keep the cache on the GPU.", "on"),
        Option("-nkvo --no-kv-offload", "cache_on_gpu", False, "Keep the cache in main memory."),
    ],
    "Drafting": [
        Option("--spec-type", "drafters", SPEC_TYPES,
               "What may draft: draft-mtp (a head), draft-simple (a draft model), any of llama-server's "
               "ngram types (copies), auto for all that the model allows, or none.", "auto"),
        Option("-md --spec-draft-model --model-draft", "head", FILE,
               "A head in a file of its own, or a smaller model with the same vocabulary.",
               "a built-in head, or an mtp-*.gguf beside the model"),
        Option("--spec-draft-n-max", "draft_max", integer(0, MAX_DRAFT), "The longest draft.",
               "up to 15, as memory allows; 3 when fixed"),
        Option("--spec-draft-n-max-tail", "tail_max", integer(0, MAX_DRAFT),
               "The longest draft from --spec-draft-tail-depth on.", "as --spec-draft-n-max"),
        Option("--spec-draft-tail-depth", "tail_depth", integer(0),
               "The tokens of context at which --spec-draft-n-max-tail takes over."),
        Option("--spec-draft-n-min", "draft_min", integer(0, MAX_DRAFT), "Drop a draft shorter than this."),
        Option("--spec-draft-p-min --draft-p-min", "draft_min_confidence", number(0, 1),
               "End a draft before a token with less confidence than this."),
        Option("--spec-draft-fixed", "draft_fixed", True,
               "Always draft the longest allowed, with no planner. "
               "Copies are used only if nothing else drafts."),
        Option("--spec-draft-window", "draft_window", integer(0),
               "A head keeps this many of each slot's latest tokens; 0 keeps all."),
        Option("--spec-draft-depth-max", "draft_max_depth", integer(0),
               "Do not draft past this many tokens of context; 0 is no limit."),
        Option("--spec-draft-vocab", "draft_vocabulary", integer(0, automatic=("auto",)),
               "A head scores only this many of the lowest token ids while the text keeps to them; "
               "0 scores all.",
               "three eighths, if that is faster"),
        Option("-ctkd --spec-draft-type-k --cache-type-k-draft", "head_key_type", _CACHE_TYPE,
               "The type of the drafter's cached keys.", "as --cache-type-k"),
        Option("-ctvd --spec-draft-type-v --cache-type-v-draft", "head_value_type", _CACHE_TYPE,
               "The type of the drafter's cached values.", "as --cache-type-v"),
        Option("-ngld --spec-draft-ngl --gpu-layers-draft --n-gpu-layers-draft", "head_gpu_layers", _LAYERS,
               "Layers of a draft model or a separate head on the GPU.", "all"),
    ],
    "Defaults for requests": [
        Option("-n --n-predict --predict", "max_tokens", integer(0, automatic=("-1",)), "The longest answer.",
               "until the context is full"),
        Option("--temp --temperature", "temperature", number(), "0 always picks the likeliest token."),
        Option("--top-k", "top_k", integer(), "Keep this many tokens; 0 keeps all."),
        Option("--top-p", "top_p", number(0), "Keep the likeliest tokens that add up to this."),
        Option("--min-p", "min_p", number(),
               "Keep tokens with at least this share of the best one's chance."),
        Option("--repeat-last-n", "repeat_last_n", integer(-1),
               "How far back penalties look; -1 is all the way."),
        Option("--repeat-penalty", "repeat_penalty", number(1e-6),
               "Scales down the logit of a token seen before."),
        Option("--presence-penalty", "presence_penalty", number(),
               "Taken from the logit of a token seen before."),
        Option("--frequency-penalty", "frequency_penalty", number(),
               "Taken from it for each time it was seen."),
        Option("-s --seed", "seed", integer(-1, 2**63), "-1 gives each request a random one."),
        Option("--ignore-eos", "ignore_eos", True, "Never pick a token that ends the answer."),
        Option("-l --logit-bias", "logit_bias", BIAS, "Add to a token's logit. Repeat it for more tokens."),
    ],
}
# fmt: on
